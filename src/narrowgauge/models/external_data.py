"""Weights that an ONNX model keeps in files beside it."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from narrowgauge.common.graphs import name_of, stored_tensors


def external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    return (tensor for tensor in stored_tensors(model) if isinstance(tensor, ir.ExternalTensor))


def _is_hard_link_in_folder(tensor: ir.ExternalTensor) -> bool:
    location = Path(tensor.location)
    if location.is_absolute() or ".." in location.parts:
        return False
    path = Path(tensor.base_dir).resolve() / location
    return path.resolve() == path and path.is_file() and path.stat().st_nlink > 1


def load_external_data(model: ir.Model) -> ir.Model:
    """The model, with its external weights read into memory.

    onnx-ir refuses a relative path to a file with several hard links, as backups and DVC's
    hardlink cache make them. Paths that lead out of the model's folder are left to it to judge.
    """
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        tensor = value.const_value
        if isinstance(tensor, ir.ExternalTensor) and _is_hard_link_in_folder(tensor):
            place = (Path(tensor.path).absolute(), tensor.offset, tensor.length, tensor.dtype)
            value.const_value = ir.ExternalTensor(*place, shape=tensor.shape, name=name_of(value))
    return ir.external_data.load_to_model(model)
