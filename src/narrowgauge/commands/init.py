"""`narrowgauge init`: a new git and DVC project."""

import logging
import os
import shutil
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from omegaconf import OmegaConf

from narrowgauge.commands import git
from narrowgauge.commands.workflow import Workflow, requirements_text
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text, write_text
from narrowgauge.common.secrets import without_secrets
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import compose
from narrowgauge.configuration.conf_folder import group_options, packaged_conf
from narrowgauge.configuration.overrides import apply_overrides, split_override, typed_paths
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.schema import Settings
from narrowgauge.configuration.template import template_folder
from narrowgauge.data.selection import Draw
from narrowgauge.pipeline.sources import dataset_files

log = logging.getLogger(__name__)
_COPIED = ("dvc.yaml", "conf", "stages", ".dvc/config", ".dvc/.gitignore")
_OWNED = (
    "dvc.yaml",
    "params.yaml",
    "conf",
    "stages",
    ".dvc",
    str(paths.WORKFLOW),
    str(paths.REQUIREMENTS),
)
_GENERATED = ("artifacts", "metrics", "report", "dvc.lock")
_IGNORED = "/.narrowgauge/\n/artifacts/\n/report/\n/sweeps/\n/dvc_plots/\n__pycache__/\n"


def _checked_params(folder: Path, overrides: Sequence[str]) -> tuple[Settings, list[str]]:
    """The settings, with paths typed here made to start from there, and the keys of those paths."""
    template = template_folder()
    params = apply_overrides(template / paths.CONF, read_params(template / paths.PARAMS), overrides)
    configuration = compose(template / paths.CONF, params, Path())
    sections = configuration.sections
    for override in overrides:
        key, value = split_override(override)
        if "${" not in value and without_secrets(value, key) != value:
            log.warning(
                "%s may hold a credential, and %s is kept in git. Put that part in an environment "
                "variable, and write ${oc.env:NAME} in its place.",
                key,
                paths.PARAMS,
            )
    list(sections["model"].target.local_files())
    list(sections["calibration"].target.local_files())
    for split in sections["dataset"].target.splits():
        list(dataset_files(sections["dataset"].target, split, Draw(samples=1, seed=0)))
    local = []
    for name, key in typed_paths(params, configuration):
        local.append(f"{name}.{key}")
        typed = params[name][key]
        if not (typed.startswith("${") or Path(typed).expanduser().is_absolute()):
            here = Path(typed).parent.resolve() / Path(typed).name
            params[name][key] = Path(os.path.relpath(here, folder.resolve())).as_posix()
    return params, local


def _write_files(folder: Path, params: Settings, requirements: str, workflow: Workflow) -> None:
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
    write_text(workflow.path, workflow.text(read_text(template / paths.WORKFLOW)))
    write_text(folder / paths.REQUIREMENTS, requirements)
    with (folder / ".gitignore").open("a", encoding="utf-8") as file:
        file.write(("\n" if file.tell() else "") + _IGNORED)


def _first_commit(folder: Path) -> None:
    """DVC's experiments need a commit to start from."""
    git.git("init", "--initial-branch=main", folder=folder)
    git.git("add", "--force", "--", ".gitignore", *_OWNED, folder=folder)
    git.git("commit", "-m", "Start a narrowgauge project", folder=folder, env=git.identity(folder))


def _say_tuned_for(chosen: str) -> None:
    others = " or ".join(
        name for name in group_options(packaged_conf(), "tuned_for") if name != chosen
    )
    log.info(
        "tuned_for=%s: the INT8 graph is shaped for that runtime, whatever this machine has. To "
        "deploy on %s, change it in %s.",
        chosen,
        others,
        paths.PARAMS,
    )


def init_project(folder: Path, overrides: Sequence[str]) -> bool:
    """Make the project, and say whether it was committed: a user's own repository never is."""
    if taken := [name for name in (*_OWNED, *_GENERATED) if (folder / name).exists()]:
        raise NarrowgaugeError(f"{folder} has {', '.join(taken)} already. Choose a new folder.")
    workflow = Workflow.of(folder)
    if workflow.path.exists():
        raise NarrowgaugeError(
            f"{workflow.path} exists already. Remove it, or choose a new folder."
        )
    params, local = _checked_params(folder, overrides)
    requirements = requirements_text()
    before = set(folder.iterdir()) if folder.exists() else None
    is_new_repository = not (workflow.prefix or (folder / ".git").exists())
    try:
        _write_files(folder, params, requirements, workflow)
        if is_new_repository:
            _first_commit(folder)
    except BaseException:
        made = {folder} if before is None else set(folder.iterdir()) - before
        for path in {*made, workflow.path}:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.exists():
                path.unlink()
        raise
    _say_tuned_for(params["tuned_for"])
    if workflow.prefix:
        log.info(
            "The project joins the repository above it, and its workflow is %s.", workflow.path
        )
    if local:
        log.info("For CI, %s must be a URL, or in the project under `dvc add`.", ", ".join(local))
    if "file://" in requirements:
        log.info(
            "For CI, %s must name a narrowgauge that is not on this machine.", paths.REQUIREMENTS
        )
    return is_new_repository
