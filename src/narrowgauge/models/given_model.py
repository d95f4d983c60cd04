"""The models that a program hands to the Python API, and the file that it names for the result."""

import copy
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import onnx
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed
from narrowgauge.common.files import existing, typed_path
from narrowgauge.common.seal import SEAL_KEY, free_target
from narrowgauge.common.setting_types import Location
from narrowgauge.models.external_data import external_tensors
from narrowgauge.models.onnx_file import OnnxFile, read_onnx
from narrowgauge.models.tensorrt_pairs import with_standard_pairs
from narrowgauge.models.torch_module import exported, input_names, is_module


class _TorchModule(Protocol):
    training: bool


GivenModel = str | os.PathLike[str] | onnx.ModelProto | _TorchModule


def _path(given: object, argument: str, wanted: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise NarrowgaugeError(f"{argument} is a {type(given).__name__}. Give {wanted}.")
    return typed_path(os.fsdecode(given))


def read_given(
    given: GivenModel, argument: str, example: Callable[[Sequence[str], str], Feed]
) -> tuple[ir.Model, str]:
    """A model that may be edited, and what messages call it.

    A PyTorch module is traced on `example`, which takes its inputs' names and its own.
    """
    name = f"the {argument}"
    if is_module(given):
        name = type(given).__name__
        given = exported(given, example(input_names(given), name), name)
    if not isinstance(given, onnx.ModelProto):
        wanted = "the path of an ONNX file, an onnx.ModelProto or a torch.nn.Module"
        path = _path(given, argument, wanted)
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
    return with_standard_pairs(model), name


def given_files(given: object, argument: str) -> list[Path]:
    """One path, or a list of them."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [_path(each, argument, "a list of paths") for each in listed]


def given_target(target: object, source: GivenModel, *, force: bool) -> Path:
    files: list[Path] = []
    if isinstance(source, str | os.PathLike):
        files += OnnxFile(Location(str(typed_path(os.fsdecode(source))))).local_files()
    path = _path(target, "target", "the path of the file to write")
    return free_target(path, files, force=force, to_force="force=True")
