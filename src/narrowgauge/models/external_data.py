"""Weights that an ONNX model keeps in files beside it."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from narrowgauge.common.graphs import stored_tensors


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

    onnx-ir refuses a file with several hard links, as backups and DVC's hardlink cache make them.
    Such a file is read from a copy. Paths that lead out of the model's folder are left to onnx-ir
    to judge.
    """
    linked = list(filter(_is_hard_link_in_folder, external_tensors(model)))
    folders = [tensor.base_dir for tensor in linked]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for tensor in linked:
                copy = Path(scratch, tensor.location)
                if not copy.exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(tensor.path, copy)
                tensor.base_dir = scratch
            return ir.external_data.load_to_model(model)
        finally:
            # A model that this one was cloned from shares these tensors.
            for tensor, folder in zip(linked, folders, strict=True):
                tensor.base_dir = folder
