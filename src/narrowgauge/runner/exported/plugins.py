"""`plugins.json`: the libraries that an exported folder's models need."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Mapping

from ..files import digest
from ..machine import Machine
from ..plugins import load_plugins, naming_plugins
from .plan import COPY_AGAIN, DamagedFolderError

PLUGIN_LIST = "plugins.json"
STAND_INS = "stand_ins"  # the folder of what ONNX Runtime needs in the plugins' place


def _libraries(folder: Path, hashes: Mapping[str, str | None]) -> list[Path]:
    """One with no hash is a path on the target, and was never copied."""
    for name, wanted in hashes.items():
        path = folder / name
        if wanted and not (path.is_file() and digest(path) == wanted):
            raise DamagedFolderError(f"{path} is missing, cut or edited. {COPY_AGAIN}")
    return [folder / name for name in hashes]


def with_folder_plugins(machine: Machine, folder: Path) -> Machine:
    """Load them, and return the machine under the name that it then has."""
    if not (folder / PLUGIN_LIST).is_file():
        return machine
    listed = json.loads((folder / PLUGIN_LIST).read_bytes())
    plugins, stand_ins = (_libraries(folder, listed[key]) for key in ("plugins", STAND_INS))
    if not machine.builds_engines:  # graphs may be checked far from the target
        plugins = [path for path in plugins if path.is_file()]
    machine = naming_plugins(machine, plugins)
    load_plugins(machine, plugins, stand_ins)
    return machine


def runnable_file(path: Path) -> Path:
    """ONNX Runtime needs another form of a graph that has plugins."""
    other = path.parent / STAND_INS / path.name
    return other if other.is_file() else path
