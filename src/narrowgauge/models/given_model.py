"""The models that a program hands to the Python API, and the file that it names for the result."""

import copy
import os
from pathlib import Path

import onnx
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, typed_path
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.seal import SEAL_KEY, is_sealed
from narrowgauge.common.setting_types import Location
from narrowgauge.models.external_data import external_tensors
from narrowgauge.models.onnx_file import OnnxFile, read_onnx
from narrowgauge.models.tensorrt_pairs import with_standard_pairs

GivenModel = str | os.PathLike[str] | onnx.ModelProto


def _path(given: object, argument: str, wanted: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise NarrowgaugeError(f"{argument} is a {type(given).__name__}. Give {wanted}.")
    return typed_path(os.fsdecode(given))


def read_given(given: GivenModel, argument: str) -> tuple[ir.Model, str]:
    """A model that may be edited, and what messages call it."""
    if not isinstance(given, onnx.ModelProto):
        path = _path(given, argument, "the path of an ONNX file, or an onnx.ModelProto")
        return read_onnx(existing(path, argument)), str(path)
    # Renaming a tensor would otherwise reach the caller's own message.
    model = ir.from_proto(copy.deepcopy(given))
    if not model.graph.outputs:
        raise NarrowgaugeError(f"{argument} holds no ONNX graph with outputs. Export it again.")
    if any(True for _ in external_tensors(model)):
        raise NarrowgaugeError(
            f"{argument} was loaded without its external weights. Give the path of its file."
        )
    model.metadata_props.pop(SEAL_KEY, None)
    return with_standard_pairs(model), f"the {argument}"


def _is_ours(path: Path) -> bool:
    """Whether we wrote it. A graph from before there were seals is known by its nodes' names."""
    if SEAL_KEY.encode() in path.read_bytes():
        return is_sealed(path)
    try:
        pairs = [node for node in load_graph(path).graph if node.op_type == "DequantizeLinear"]
    except NarrowgaugeError:
        return False
    return bool(pairs) and all((node.name or "").endswith("_dq_node") for node in pairs)


def free_target(target: object, source: GivenModel, *, force: bool) -> Path:
    """The path to write to, if nothing of the user's would be lost there."""
    path = _path(target, "target", "the path of the file to write")
    if not path.exists():
        return path
    if not path.is_file():
        raise NarrowgaugeError(f"The target {path} is a folder or a device. Name a file.")
    if not isinstance(source, onnx.ModelProto):
        own_files = OnnxFile(Location(str(typed_path(os.fsdecode(source))))).local_files()
        if any(map(path.samefile, own_files)):
            raise NarrowgaugeError(f"{path} is the float model's own file. Give another target.")
    # An empty file, as `tempfile` makes, has nothing to lose.
    if path.stat().st_size and not force and not _is_ours(path):
        raise NarrowgaugeError(
            f"{path} exists, and narrowgauge did not write it as it is. Give another target, or "
            "force=True to replace it."
        )
    return path
