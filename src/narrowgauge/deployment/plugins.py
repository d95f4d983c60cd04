"""The part of an exported folder that a model with plugins needs."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest, write_bytes, write_json
from narrowgauge.common.plugins import plugin_nodes
from narrowgauge.deployment.version import TensorRTVersion
from narrowgauge.devices.site import for_onnx_runtime
from narrowgauge.runner.exported.plugins import PLUGIN_LIST, STAND_INS
from narrowgauge.runner.plugins import is_loaded_by_registry, is_operator_library
from narrowgauge.runner.sessions import operator_libraries

_PLUGINS = "plugins"


def _places(paths: Iterable[Path], folder: str) -> dict[str, Path]:
    """Each library by where the target has it: in that folder, or at a path of its own."""
    places: dict[str, Path] = {}
    for path in paths:
        place = f"{folder}/{path.name}" if path.is_file() else path.as_posix()
        if places.setdefault(place, path) != path:
            raise NarrowgaugeError(f"{places[place]} and {path} have one name. Rename one.")
    return places


def _for_tensorrt(plugins: Sequence[str]) -> dict[str, Path]:
    places = _places(map(Path, plugins), _PLUGINS).items()
    return {place: p for place, p in places if not (p.is_file() and is_operator_library(p))}


def trtexec_plugin_flags(plugins: Sequence[str], version: TensorRTVersion) -> Iterator[str]:
    for place, path in _for_tensorrt(plugins).items():
        if not version.is_at_least(8, 6):
            yield f"--plugins={place}"
        elif path.is_file() and is_loaded_by_registry(path):
            yield f"--dynamicPlugins={place}"
        else:
            yield f"--staticPlugins={place}"


def shell_paths(plugins: Sequence[str]) -> list[str]:
    """TensorRT's libraries as words of a shell that is in the exported folder."""
    places = _for_tensorrt(plugins)
    return [('"$PWD"/' if places[each].is_file() else "") + shlex.quote(each) for each in places]


def _copied(folder: Path, places: Mapping[str, Path]) -> dict[str, str | None]:
    here = {place: path for place, path in places.items() if path.is_file()}
    for place, path in here.items():
        write_bytes(folder / place, path.read_bytes())
    return {place: digest(here[place]) if place in here else None for place in places}


def write_plugins(folder: Path, plugins: Sequence[str], graphs: Mapping[str, ir.Model]) -> None:
    """`graphs` has each engine's, by its name."""
    for name, model in graphs.items():
        if plugin_nodes(model.graph):
            write_bytes(folder / STAND_INS / f"{name}.onnx", for_onnx_runtime(model))
    libraries = {_PLUGINS: list(map(Path, plugins)), STAND_INS: operator_libraries()}
    if any(libraries.values()):
        listed = {key: _copied(folder, _places(paths, key)) for key, paths in libraries.items()}
        write_json(folder / PLUGIN_LIST, listed)
