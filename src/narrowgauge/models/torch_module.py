"""A `torch.nn.Module` as an ONNX model. PyTorch is imported only by those who have a module."""

import copy
import inspect
import io
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import onnx

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, part_of, repeated_to

_OPSET = 17


def is_module(given: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(given, torch.nn.Module)


def input_names(module: Any) -> list[str]:
    """The arguments that its `forward` needs, or else the first that it takes."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # which TorchScript's has not
        parameters = []
    ordered = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    needed = [each for each in ordered if each.default is each.empty]
    return [each.name for each in needed or ordered[:1]] or ["input"]


def _output_names(outputs: Any) -> list[str]:
    """The exporter numbers those that get no name here."""
    if hasattr(outputs, "shape"):
        return ["output"]
    is_named = isinstance(outputs, Mapping)
    named = dict(outputs) if is_named else {f"output{i}": each for i, each in enumerate(outputs)}
    return list(map(str, named)) if all(hasattr(each, "shape") for each in named.values()) else []


def exported(module: Any, example: Feed, name: str) -> onnx.ModelProto:
    """The module in FP32 and in evaluation mode, for batches like `example`. A copy is traced."""
    import torch

    file = io.BytesIO()
    # With a batch of one, a trace may take that size for a constant.
    tensors = map(torch.tensor, repeated_to(part_of(example, 0, 2), 2).values())
    arguments = tuple(each.float() if each.is_floating_point() else each for each in tensors)
    try:
        own = copy.deepcopy(module).cpu().float().eval()
        if not isinstance(own, torch.jit.ScriptModule):
            # The exporter would make an input of each further argument's default.
            forward = own.forward
            own.forward = lambda *inputs: forward(*inputs)
        with torch.no_grad():
            outputs = _output_names(own(*arguments))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            torch.onnx.export(
                own,
                arguments,
                file,
                input_names=list(example),
                output_names=outputs,
                dynamic_axes={key: {0: "batch"} for key in example},
                opset_version=_OPSET,
                dynamo=False,
            )
    except Exception as error:  # the module's own code may raise anything
        shapes = ", ".join(str(tuple(each.shape)) for each in arguments)
        raise NarrowgaugeError(
            f"{name} cannot be exported with inputs of {shapes}: {error}\nCheck the samples, or "
            "export it yourself and give the ONNX file."
        ) from error
    return onnx.load_from_string(file.getvalue())
