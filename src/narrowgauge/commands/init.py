"""`narrowgauge init`: a new git and DVC project."""

import logging
import os
import shutil
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from omegaconf import OmegaConf

from narrowgauge.commands import git
from narrowgauge.commands.file_changes import FileChanges
from narrowgauge.commands.workflow import Workflow, requirements_text
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text, typed_path
from narrowgauge.common.secrets import refuse_secrets
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import compose
from narrowgauge.configuration.conf_folder import group_options, packaged_conf
from narrowgauge.configuration.credentials import CREDENTIALS, split_credentials
from narrowgauge.configuration.overrides import apply_overrides, change_typed_paths
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.schema import Settings
from narrowgauge.configuration.template import (
    PRIMARY,
    PRIMARY_TEXT,
    generated_files,
    template_folder,
)
from narrowgauge.data.selection import Draw
from narrowgauge.pipeline.freshness.sources import dataset_files

log = logging.getLogger(__name__)
_COPIED = (paths.PIPELINE, Path(".dvc/config"), Path(".dvc/.gitignore"))
_IGNORE_FILE = Path(".gitignore")
# What `init` or the pipeline writes, so that a folder which has any of it is refused.
_OURS = (
    *(paths.PIPELINE, paths.PARAMS, paths.CONF, paths.STAGES, paths.REQUIREMENTS, CREDENTIALS),
    *(paths.ARTIFACTS, paths.METRICS, paths.REPORT, paths.LOCK, Path(".dvc")),
)
_IGNORED_FOLDERS = (paths.SCRATCH, paths.ARTIFACTS, paths.REPORT, paths.SWEEPS, "dvc_plots")


def _checked_params(folder: Path, overrides: Sequence[str]) -> tuple[Settings, list[str]]:
    """The settings, with paths typed here made to start from there, and the keys of those paths."""
    defaults = read_params(template_folder() / paths.PARAMS)
    params = apply_overrides(packaged_conf(), defaults, overrides)
    configuration = compose(packaged_conf(), params, Path(), may_download=False)
    sections = configuration.sections
    list(sections["model"].target.local_files())
    list(sections["calibration"].target.local_files())
    for split in sections["dataset"].target.splits():
        list(dataset_files(sections["dataset"].target, split, Draw(samples=1, seed=0)))
    configuration.require_plugins()

    def from_there(typed: str, _found: str) -> str:
        if typed.startswith("${") or typed_path(typed).is_absolute():
            return typed
        here = Path(typed).parent.resolve() / Path(typed).name
        return Path(os.path.relpath(here, folder.resolve())).as_posix()

    return params, change_typed_paths(params, configuration, from_there)


def plan_own_folders(project: Path, changes: FileChanges) -> None:
    """A folder for the user's files of each group, and what git is to ignore."""
    for group in sorted({path.parent.name for path in packaged_conf().glob("*/*.yaml")}):
        if not (project / paths.CONF / group).is_symlink():
            changes.write(project / paths.CONF / group / ".gitkeep", "")
    ignored = [*(f"/{name}/" for name in _IGNORED_FOLDERS), f"/{CREDENTIALS}", "__pycache__/"]
    changes.add_lines(project / _IGNORE_FILE, ignored)


def _planned_files(folder: Path, params: Settings, workflow: Workflow) -> FileChanges:
    template = template_folder()
    changes = FileChanges()
    for name in (*_COPIED, *generated_files(template)):
        changes.write(folder / name, read_text(template / name))
    changes.write(folder / PRIMARY, PRIMARY_TEXT)
    plan_own_folders(folder, changes)
    lines = read_text(template / paths.PARAMS).splitlines(keepends=True)
    comment = "".join(takewhile(lambda line: line.startswith("#"), lines))
    changes.write(folder / paths.PARAMS, comment + OmegaConf.to_yaml(params))
    changes.write(workflow.path, workflow.text(read_text(template / paths.WORKFLOW)))
    changes.write(folder / paths.REQUIREMENTS, requirements_text())
    return changes


def _first_commit(folder: Path, files: Sequence[Path]) -> None:
    """DVC's experiments need a commit to start from."""
    try:
        git.git("init", "--initial-branch=main", folder=folder)
        git.git("add", "--force", "--", *(os.path.relpath(f, folder) for f in files), folder=folder)
        message = "Start a narrowgauge project"
        git.git("commit", "--message", message, folder=folder, env=git.identity(folder))
    except BaseException:
        shutil.rmtree(folder / ".git", ignore_errors=True)
        raise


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
    if taken := [str(name) for name in _OURS if os.path.lexists(folder / name)]:
        raise NarrowgaugeError(f"{folder} has {', '.join(taken)} already. Choose a new folder.")
    workflow = Workflow.of(folder)
    if os.path.lexists(workflow.path):
        raise NarrowgaugeError(
            f"{workflow.path} exists already. Remove it, or choose a new folder."
        )
    typed, local = _checked_params(folder, overrides)
    params, credentials = split_credentials(typed)
    refuse_secrets(params, paths.PARAMS)
    changes = _planned_files(folder, params, workflow)
    # A .gitignore that was there is the user's to commit.
    to_commit = [path for path in changes.contents if not path.exists()]
    if credentials:
        changes.write(folder / CREDENTIALS, OmegaConf.to_yaml(credentials))
    is_new_repository = not (workflow.prefix or os.path.lexists(folder / ".git"))
    with changes.made():
        if credentials:
            (folder / CREDENTIALS).chmod(0o600)
        if is_new_repository:
            _first_commit(folder, to_commit)
    if credentials:
        log.info(
            "The credentials of %s are kept in %s, which git ignores. Another clone, and CI, needs "
            "a copy of that file.",
            ", ".join(credentials),
            CREDENTIALS,
        )
    _say_tuned_for(params["tuned_for"])
    if workflow.prefix:
        log.info(
            "The project joins the repository above it, and its workflow is %s.", workflow.path
        )
    if local:
        log.info("For CI, %s must be a URL, or in the project under `dvc add`.", ", ".join(local))
    if "file://" in read_text(folder / paths.REQUIREMENTS):
        log.info(
            "For CI, %s must name a narrowgauge that is not on this machine.", paths.REQUIREMENTS
        )
    return is_new_repository
