"""Loading the libraries of `backend.plugins`. What is loaded holds for the whole process."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable, Sequence

from .errors import NarrowgaugeError
from .files import digest, json_hash
from .library import Library, load_library
from .machine import Machine
from .sessions import use_operator_libraries

# What the parser of every TensorRT says.
NOT_FOUND = "Plugin not found"


class PluginError(NarrowgaugeError):
    """This TensorRT lacks a plugin, or cannot load its library."""


def is_operator_library(path: Path) -> bool:
    """Whether it is for ONNX Runtime. It is not loaded, since it may be for another processor."""
    return b"RegisterCustomOps" in path.read_bytes()


def is_loaded_by_registry(path: Path) -> bool:
    """Whether it hands its plugins to TensorRT when asked. Most register them as they load."""
    return b"setLoggerFinder" in path.read_bytes()


def naming_plugins(machine: Machine, paths: Iterable[Path]) -> Machine:
    """Its runtime then tells one library from another, so no engine or figure outlives a change."""
    hashes = []
    for path in paths:
        if not path.is_file():
            raise NarrowgaugeError(
                f"backend.plugins: {path} does not exist. Correct the path, or put the library "
                "there."
            )
        hashes.append(digest(path))
    named = f"{machine.runtime}, with plugins {json_hash(hashes)[:8]}"
    return replace(machine, runtime=named) if hashes else machine


@lru_cache(maxsize=None)
def _load(library: Library, path: Path) -> Any:
    try:
        handle = ctypes.CDLL(str(path))
    except OSError as error:
        raise PluginError(
            f"backend.plugins: {library.name} cannot load a library: {error}. Build it for this "
            "processor and this TensorRT, and list any library that it needs before it."
        ) from error
    if is_loaded_by_registry(path):
        # This fails, and does no harm, for one that has also registered them itself.
        library.trt.get_plugin_registry().load_library(str(path))
    return handle


def load_plugins(machine: Machine, paths: Sequence[Path], stand_ins: Sequence[Path] = ()) -> None:
    """Each runtime takes the libraries that are for it.

    If none is for ONNX Runtime, it takes the `stand_ins` that calibration ran with.
    """
    for_graphs = list(filter(is_operator_library, paths))
    if not machine.builds_engines:
        use_operator_libraries(for_graphs or stand_ins)
        return
    for path in paths:
        if path not in for_graphs:
            _load(load_library(machine.library), path.resolve())
