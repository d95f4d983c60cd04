"""The project in the current folder, for the commands that work inside one."""

import os
import subprocess
import sys
from pathlib import Path

from narrowgauge.errors import NarrowgaugeError
from narrowgauge.project import paths
from narrowgauge.project.compose import Configuration, compose, read_params


def configuration() -> Configuration:
    if not (paths.PARAMS.is_file() and paths.CONF.is_dir()):
        raise NarrowgaugeError(
            f"{Path.cwd()} is not a narrowgauge project. Change to one, or make one with "
            "`narrowgauge init`."
        )
    sys.path.append(str(Path.cwd()))  # for the user's own classes
    return compose(paths.CONF, read_params(paths.PARAMS), Path())


def bring_up_to_date(*stages: str) -> None:
    """So that a command never uses what older settings or data left behind."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = [sys.executable, "-m", "dvc", "repro", *stages]
    done = subprocess.run(command, stdout=sys.__stderr__, env={**os.environ, "PATH": search})
    if done.returncode:
        raise NarrowgaugeError(f"`dvc repro {' '.join(stages)}` failed. Mend the fault above.")
