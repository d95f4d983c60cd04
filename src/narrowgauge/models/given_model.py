"""The models that a program hands to the Python API, and the file that it names for the result."""

import copy
import os
from pathlib import Path

import onnx
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, typed_path
from narrowgauge.common.seal import SEAL_KEY, free_target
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


def given_files(given: object, argument: str) -> list[Path]:
    """One path, or a list of them."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [_path(each, argument, "a list of paths") for each in listed]


def given_target(target: object, source: GivenModel, *, force: bool) -> Path:
    files: list[Path] = []
    if not isinstance(source, onnx.ModelProto):
        files += OnnxFile(Location(str(typed_path(os.fsdecode(source))))).local_files()
    path = _path(target, "target", "the path of the file to write")
    return free_target(path, files, force=force, to_force="force=True")
