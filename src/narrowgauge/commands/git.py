"""The few things that we ask of git."""

import os
import shutil
import subprocess
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError

# For commits on a machine where nobody has told git their name.
_NOBODY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "narrowgauge"), ("EMAIL", "narrowgauge@localhost"))
}


def _run(
    arguments: tuple[object, ...], folder: Path, environment: dict[str, str]
) -> subprocess.CompletedProcess[bytes]:
    if shutil.which("git") is None:
        raise NarrowgaugeError("git is not installed, and DVC needs it. Install git.")
    command = ["git", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, env=os.environ | environment)


def git(*arguments: object, folder: Path = Path(), env: dict[str, str] | None = None) -> str:
    done = _run(arguments, folder, env or {})
    if done.returncode:
        reason = os.fsdecode(done.stderr).strip()
        raise NarrowgaugeError(f"git {arguments[0]} failed in {folder.absolute()}: {reason}")
    return os.fsdecode(done.stdout).rstrip("\n")


def ask(*arguments: object, folder: Path = Path()) -> str | None:
    """git's answer, or `None` if it has none."""
    done = _run(arguments, folder, {})
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")


def identity(folder: Path) -> dict[str, str]:
    """The environment that a commit needs."""
    return {} if ask("var", "GIT_AUTHOR_IDENT", folder=folder) else _NOBODY


def commit_of(revision: str) -> str | None:
    """The commit that a git revision, or the name of a DVC experiment, stands for."""
    if commit := ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"):
        return commit
    return experiments().get(revision)


def experiments(folder: Path = Path()) -> dict[str, str]:
    """Each DVC experiment's commit. Of several with one name, the newest's."""
    listing = "--format=%(refname:lstrip=4) %(objectname)"
    lines = ask("for-each-ref", listing, "--sort=committerdate", "refs/exps/??/*/*", folder=folder)
    return dict(line.split() for line in (lines or "").splitlines())


def file_at(commit: str, path: Path) -> bytes | None:
    done = _run(("cat-file", "blob", f"{commit}:./{path.as_posix()}"), Path(), {})
    return None if done.returncode else done.stdout


def is_shallow() -> bool:
    return ask("rev-parse", "--is-shallow-repository") == "true"


def root_above(folder: Path) -> Path | None:
    """The root of the repository that would track a folder, if that is a folder above it."""
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.is_dir())
    root = ask("rev-parse", "--show-toplevel", folder=nearest)
    if root is None or Path(root) == folder:
        return None
    is_ignored = ask("check-ignore", "--", folder / "dvc.yaml", folder=nearest) is not None
    return None if is_ignored else Path(root)
