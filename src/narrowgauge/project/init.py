"""`narrowgauge init`: a new git and DVC project."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from omegaconf import OmegaConf

from narrowgauge.errors import NarrowgaugeError
from narrowgauge.files import read_text
from narrowgauge.project import paths
from narrowgauge.project.compose import compose, read_params
from narrowgauge.project.overrides import apply_overrides
from narrowgauge.project.schema import Settings, location_fields
from narrowgauge.settings import is_url

_COPIED = ("dvc.yaml", "conf", "stages", ".dvc/config", ".dvc/.gitignore")
_OWNED = ("dvc.yaml", "params.yaml", "conf", "stages", ".dvc")
_GENERATED = ("artifacts", "metrics", "report", "dvc.lock")
_IGNORED = "/.narrowgauge/\n/artifacts/\n/report/\n/dvc_plots/\n__pycache__/\n"


def template_folder() -> Path:
    """The wheel's copy of the repository's project files, or in a checkout the files themselves."""
    package = Path(__file__).parents[1]
    return package / "template" if (package / "template").is_dir() else package.parents[1]


def _checked_params(folder: Path, overrides: Sequence[str]) -> Settings:
    """The new project's settings, with paths typed here made to start from there."""
    template = template_folder()
    params = apply_overrides(template / paths.CONF, read_params(template / paths.PARAMS), overrides)
    sections = compose(template / paths.CONF, params, Path()).sections
    list(sections["model"].target.local_files())
    list(sections["calibration"].target.local_files())
    for split in sections["dataset"].target.splits():
        list(sections["dataset"].target.local_files(split))
    for name, section in sections.items():
        for key in location_fields(type(section.target)) if section.target else ():
            typed = params.get(name, {}).get(key)
            if typed and not is_url(typed) and not Path(typed).expanduser().is_absolute():
                here = Path(typed).parent.resolve() / Path(typed).name
                params[name][key] = Path(os.path.relpath(here, folder.resolve())).as_posix()
    return params


def _git(folder: Path, *arguments: str, check: bool = True) -> bool:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise NarrowgaugeError(f"git failed in {folder}: {done.stderr.strip()}")
    return done.returncode == 0


def _write_files(folder: Path, params: Settings) -> None:
    template = template_folder()
    (folder / ".dvc").mkdir(parents=True)
    for name in _COPIED:
        if (template / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(template / name, folder / name, ignore=ignore)
        else:
            shutil.copyfile(template / name, folder / name)
    lines = read_text(template / paths.PARAMS).splitlines(keepends=True)
    comment = "".join(takewhile(lambda line: line.startswith("#"), lines))
    (folder / paths.PARAMS).write_text(comment + OmegaConf.to_yaml(params), encoding="utf-8")
    with (folder / ".gitignore").open("a", encoding="utf-8") as file:
        file.write(("\n" if file.tell() else "") + _IGNORED)


def _first_commit(folder: Path) -> None:
    """DVC's experiments need a commit to start from."""
    _git(folder, "init", "--initial-branch=main")
    _git(folder, "add", "--force", "--", ".gitignore", *_OWNED)
    known_author = _git(folder, "var", "GIT_AUTHOR_IDENT", check=False)
    identity = [] if known_author else ["-c", "user.name=narrowgauge", "-c", "user.email="]
    _git(folder, *identity, "commit", "--message", "Start a narrowgauge project")


def init_project(folder: Path, overrides: Sequence[str]) -> bool:
    """Make the project, and say whether it was committed: a user's own repository never is."""
    if shutil.which("git") is None:
        raise NarrowgaugeError("git is not installed, and DVC needs it. Install git.")
    if taken := [name for name in (*_OWNED, *_GENERATED) if (folder / name).exists()]:
        raise NarrowgaugeError(f"{folder} has {', '.join(taken)} already. Choose a new folder.")
    params = _checked_params(folder, overrides)
    before = set(folder.iterdir()) if folder.exists() else None
    is_new_repository = not (folder / ".git").exists()
    try:
        _write_files(folder, params)
        if is_new_repository:
            _first_commit(folder)
    except BaseException:
        for path in [folder] if before is None else set(folder.iterdir()) - before:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.exists():
                path.unlink()
        raise
    return is_new_repository
