"""Running one point, in a private clone of the project.

`dvc exp run --temp -S` would also make a copy, but it edits and stashes the user's own files on the
way, and its override syntax cannot say all that ours can.
"""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.config import Config, merge

from narrowgauge.commands import git
from narrowgauge.commands.current import dvc
from narrowgauge.commands.sweep.points import Point, sources_hash
from narrowgauge.commands.sweep.scratch import node_scratch, point_folder
from narrowgauge.common.console import redacted
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import write_text
from narrowgauge.common.secrets import hide_variables, refuse_secrets
from narrowgauge.configuration import paths

_SETTINGS_FILES = (paths.PARAMS, paths.CONF, ".dvc/config")
_ADDED_SETTING = re.compile(r"^\+[ -]*(?:([\w.]+) *[:=] +)?(.*)", re.MULTILINE)


def dvc_settings(project: Path) -> dict[str, Any]:
    """The project's own DVC settings, with absolute paths."""
    config = Config(str(project / ".dvc"))
    settings: dict[str, Any] = config.load_one("repo")
    merge(settings, config.load_one("local"))
    hide_variables([], settings)
    return settings


def _refuse_new_secrets(commit: str, index: dict[str, str]) -> None:
    """An experiment is a commit of the workspace, with the edits that its owner held back."""
    git.git("add", "--intent-to-add", *_SETTINGS_FILES, env=index)
    diff = ("diff", "--no-color", "--no-ext-diff", "--relative", commit)
    names = git.git(*diff, "--name-only", "-z", "--", *_SETTINGS_FILES, env=index)
    for name in filter(None, names.split("\0")):
        for key, value in _ADDED_SETTING.findall(git.git(*diff, "--", name, env=index)):
            refuse_secrets({key or "A line": value.strip("'\"\r")}, name)


@dataclass(frozen=True)
class Workspace:
    """The user's project as it stood when the sweep began."""

    folder: Path
    commit: str
    tree: str

    @classmethod
    def snapshot(cls) -> "Workspace":
        if (commit := git.commit_of("HEAD")) is None:
            raise NarrowgaugeError("DVC's experiments start from a commit. Commit the project.")
        if git.is_shallow():
            raise NarrowgaugeError(
                "DVC records no experiment in a shallow clone. Run `git fetch --unshallow`, or in "
                "GitHub Actions set `fetch-depth: 0`."
            )
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            git.git("read-tree", commit, env=index)
            _refuse_new_secrets(commit, index)
            git.git("add", "--update", env=index)
            git.git("add", paths.PIPELINE, paths.STAGES, *_SETTINGS_FILES, env=index)
            if paths.TUNED.exists():
                git.git("add", "--force", paths.TUNED, env=index)
            return cls(Path.cwd(), commit, git.git("write-tree", env=index))

    def clone(self, target: Path, *, shares_cache: bool) -> Path:
        """Make the clone, and return the project's folder in it."""
        top = git.git("rev-parse", "--show-toplevel", folder=self.folder)
        git.git("clone", "--shared", "--no-checkout", "--origin=origin", top, target)
        git.git("update-ref", "--no-deref", "HEAD", self.commit, folder=target)
        git.git("read-tree", "-u", "--reset", self.tree, folder=target)
        project = target / git.git("rev-parse", "--show-prefix", folder=self.folder)
        # With these gone, no figure of the baseline's can pass for the point's.
        for folder in (paths.METRICS, paths.MEASUREMENTS):
            shutil.rmtree(project / folder, ignore_errors=True)
        (project / paths.LOCK).unlink(missing_ok=True)
        settings = dvc_settings(self.folder)
        cache = settings["cache"].get("dir", self.folder / ".dvc/cache")
        settings["cache"]["dir"] = str(cache if shares_cache else project / ".dvc/cache")
        with Config(str(project / ".dvc")).edit("local") as local:
            merge(local, settings)
        return project


def _require_same_sources(project: Path, point: Point) -> None:
    used = {path.stem: json.loads(path.read_bytes()) for path in (project / paths.CONFIG).iterdir()}
    if sources_hash(used) != point.sources:
        raise NarrowgaugeError(
            "The data, the model or the code changed after the sweep began, so this point is not "
            "recorded. Run the sweep again."
        )


def run_point(workspace: Workspace, point: Point, log: Path, through_remote: bool) -> None:
    """Record the point as an experiment of the user's repository, or leave the reason in `log`."""
    # A cluster's node works on its own disk.
    parent = node_scratch() if through_remote else workspace.folder / paths.SCRATCH
    with point_folder(parent) as scratch, log.open("a") as plain, redacted(plain) as file:
        try:
            project = workspace.clone(scratch / "clone", shares_cache=not through_remote)
            write_text(project / paths.PARAMS, point.params)
            environment = git.identity(project) | {
                paths.ROOT_VARIABLE: str(workspace.folder),
                "DVC_SITE_CACHE_DIR": str(scratch / "state"),
            }
            commands = [["exp", "run", "--name", point.name]]
            if through_remote:
                commands = [[*commands[0], "--pull"], ["push", "--run-cache", str(paths.PIPELINE)]]
            for command in commands:
                if status := dvc(*command, env=environment, shown_in=file, cwd=project).returncode:
                    raise NarrowgaugeError(f"`dvc {' '.join(command)}` ended with status {status}.")
            _require_same_sources(project, point)
            start = workspace.commit
            reference = f"refs/exps/{start[:2]}/{start[2:]}/{point.name}"
            git.git("push", "--no-verify", "origin", f"{reference}:{reference}", folder=project)
        except (NarrowgaugeError, OSError) as error:
            print(f"error: {error}", file=file)
