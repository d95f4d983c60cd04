"""The project in the current folder, for the commands that work inside one."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from narrowgauge.common.console import run_relayed
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose
from narrowgauge.configuration.overrides import apply_overrides
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.template import template_folder
from narrowgauge.devices.device import SshDevice
from narrowgauge.devices.site import Site
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.freshness.stamps import differing, trace
from narrowgauge.pipeline.results.record import Record
from narrowgauge.pipeline.settings.resolve import stage_files
from narrowgauge.pipeline.stages.configure import memo_key
from narrowgauge.pipeline.table import CONFIGURE, settings_files, steps, steps_behind
from narrowgauge.runner.sessions import use_operator_libraries


def require_project() -> None:
    if not (paths.PARAMS.is_file() and paths.CONF.is_dir()):
        raise NarrowgaugeError(
            f"{Path.cwd()} is not a narrowgauge project. Change to one, or make one with "
            "`narrowgauge init`."
        )
    paths.allow_own_classes()


def configuration() -> Configuration:
    require_project()
    current = compose(paths.CONF, read_params(paths.PARAMS), Path())
    use_operator_libraries(current.operator_libraries())
    return current


def configuration_with(settings: Sequence[str]) -> Configuration:
    """The project's configuration, or outside one the defaults, with these settings on top."""
    folder = Path() if paths.PARAMS.is_file() and paths.CONF.is_dir() else template_folder()
    paths.allow_own_classes()
    conf = folder / paths.CONF
    return compose(
        conf, apply_overrides(conf, read_params(folder / paths.PARAMS), settings), Path()
    )


def site_of(current: Configuration, scratch: Path = paths.SCRATCH) -> Site:
    current.require_plugins()
    device = current.sections["device"].target
    remote = device if isinstance(device, SshDevice) else None
    return Site(current.sections["backend"].target, remote, scratch)


def dvc(
    *arguments: str,
    env: dict[str, str] | None = None,
    shown_in: TextIO | None = None,
    **options: Any,
) -> Any:
    """Run DVC so that its stages get this Python, whether or not its environment is active."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = {**os.environ, "PATH": search, **(env or {})}
    command = [sys.executable, "-m", "dvc", *arguments]
    if shown_in:
        status = run_relayed(command, shown_in, env=environment, **options)
        return subprocess.CompletedProcess(command, status)
    return subprocess.run(command, env=environment, **options)


def bring_up_to_date(*stages: str) -> None:
    """Run these stages, so that a command never uses what older settings or data left behind."""
    if dvc("repro", *stages, shown_in=sys.stderr).returncode:
        raise NarrowgaugeError(f"`dvc repro {' '.join(stages)}` failed. Mend the fault above.")
    asked = [(stage, item) for stage, item in steps() if stage.address(item) in stages]
    trace(dict.fromkeys(step for each in asked for step in steps_behind(*each))).require_whole()


def _deciding_part(stage_file: bytes | str) -> dict[str, Any]:
    """A stage's settings, without those that change only how figures are shown or judged."""
    try:
        return {k: v for k, v in json.loads(stage_file).items() if k != "presentation"}
    except (ValueError, AttributeError):
        return {}  # a damaged file is stale


def _changed_for_dvc() -> set[str]:
    """The stages behind the report, the user's own too, that `dvc status` finds out of date."""
    # Imported late, since it takes a while and few commands need it.
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo() as repository:
            return set(repository.status(["report"], with_deps=True))
    except DvcException as error:
        raise NarrowgaugeError(f"`dvc status` failed: {error}") from error


def require_fresh_stages(current: Configuration) -> None:
    """Refuse if any stage's stored result is not that of the present inputs. It runs none."""
    memo = Memo(paths.MEMO)
    files = memo.recall(memo_key()) or stage_files(current, memo)
    stale = []
    for stage, item in settings_files():
        path = stage.settings_path(item)
        wanted = _deciding_part(json.dumps(files[stage.settings_name(item)]))
        if not path.is_file() or _deciding_part(path.read_bytes()) != wanted:
            stale.append(stage.address(item))
    reasons = []
    if not stale:
        in_order = [stage.address(item) for stage, item in steps()]
        changed = _changed_for_dvc() - {CONFIGURE.name}
        stale = [*(name for name in in_order if name in changed), *sorted(changed - set(in_order))]
        reasons = trace(steps(current.precisions)).breaks
    if stale:
        at = ", ".join(stale)
        reasons.insert(
            0, f"The metrics are stale for the current inputs, at: {at}. Run `dvc repro`."
        )
    if reasons:
        raise NarrowgaugeError("\n".join(reasons))


def workspace_record() -> Record:
    def read(path: Path) -> bytes | None:
        return path.read_bytes() if path.is_file() else None

    return Record.load("the workspace", read, "Run `dvc repro`.")


def unmeasured(record: Record) -> list[str]:
    """The files and folders that are no longer those which a record's figures came from."""
    return differing(record.made_from, Memo(paths.ARTIFACT_HASHES))
