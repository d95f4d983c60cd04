"""The project in the current folder, for the commands that work inside one."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose
from narrowgauge.configuration.params import read_params
from narrowgauge.pipeline.memo import Memo
from narrowgauge.pipeline.resolve import stage_files
from narrowgauge.pipeline.table import settings_files


def require_project() -> None:
    if not (paths.PARAMS.is_file() and paths.CONF.is_dir()):
        raise NarrowgaugeError(
            f"{Path.cwd()} is not a narrowgauge project. Change to one, or make one with "
            "`narrowgauge init`."
        )
    paths.allow_own_classes()


def configuration() -> Configuration:
    require_project()
    return compose(paths.CONF, read_params(paths.PARAMS), Path())


def dvc(*arguments: str, env: dict[str, str] | None = None, **options: Any) -> Any:
    """Run DVC so that its stages get this Python, whether or not its environment is active."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = {**os.environ, "PATH": search, **(env or {})}
    return subprocess.run([sys.executable, "-m", "dvc", *arguments], env=environment, **options)


def bring_up_to_date(*stages: str) -> None:
    """Run these stages, so that a command never uses what older settings or data left behind."""
    if dvc("repro", *stages, stdout=sys.__stderr__).returncode:
        raise NarrowgaugeError(f"`dvc repro {' '.join(stages)}` failed. Mend the fault above.")


def _deciding_part(stage_file: bytes | str) -> dict[str, Any]:
    """A stage's settings, without those that change only how figures are shown or judged."""
    return {key: value for key, value in json.loads(stage_file).items() if key != "presentation"}


def stale_stages(current: Configuration) -> list[str]:
    """The stages whose stored results are not those of the present inputs. It runs none."""
    files = stage_files(current, Memo(paths.MEMO))
    stale = []
    for stage, item in settings_files():
        path = stage.settings_path(item)
        wanted = _deciding_part(json.dumps(files[stage.settings_name(item)]))
        if not path.is_file() or _deciding_part(path.read_bytes()) != wanted:
            stale.append(stage.address(item))
    if stale:
        return stale
    status = dvc("status", "--json", "--with-deps", "report", capture_output=True, text=True)
    if status.returncode:
        raise NarrowgaugeError(f"`dvc status` failed: {status.stderr.strip()}")
    return [stage for stage in json.loads(status.stdout) if stage != "configure"]
