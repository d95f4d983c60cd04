"""The precision that each ONNX node really got, from TensorRT's account of an engine's layers."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .log_layers import (
    EngineLayer,
    LoggedTensor,
    layers_from_inspector,
    layers_from_log,
)

# As in `sm80_xmma_gemm_i8f32_…` and `turing_fp16_i8816cudnn_int8_…`, which both write floats.
_TACTICS = {"int8": re.compile(r"_(i8|int8)"), "fp8": re.compile(r"_(e4m3|fp8)")}
_PRECISIONS = {name: name for name in ("fp32", "fp16", *_TACTICS)}
_PRECISIONS.update(half="fp16", float="fp32")


def _type_of(tensor: LoggedTensor) -> str:
    words = re.findall(r"\w+", tensor.datatype.lower())
    return next((_PRECISIONS[word] for word in words if word in _PRECISIONS), "unknown")


def precision_of(layer: EngineLayer) -> str:
    inputs = [_type_of(tensor) for tensor in layer.inputs] or ["unknown"]
    low = next((each for each in inputs if each in _TACTICS), None)
    if low is None:
        return inputs[0]
    has_low_weights = low in map(_type_of, layer.constants)
    if not layer.multiplies:
        # Such a kernel may read 8 bits only to turn them into floats.
        return "unknown" if inputs[0] == low and not has_low_weights else inputs[0]
    # A residual of any type may come before the operands, so the inputs' order says nothing.
    if has_low_weights or _TACTICS[low].search(layer.tactic) or inputs.count(low) > 1:
        return low
    others = (each for each in inputs if each != low)
    # What is not a convolution or a product by its type may dequantise before it multiplies.
    return next(others, "unknown" if layer.is_fusion else low)


def _precisions(layers: Iterable[EngineLayer]) -> dict[str, str]:
    found: dict[str, str] = {}
    # A node shows in the kernels around it too, so the layer that multiplies has the last word.
    for layer in sorted(layers, key=lambda each: each.multiplies):
        found.update(dict.fromkeys(layer.nodes, precision_of(layer)))
    return found


def precisions_from_log(log: str) -> dict[str, str]:
    return _precisions(layers_from_log(log))


def precisions_from_inspector(information: str) -> dict[str, str]:
    return _precisions(layers_from_inspector(information))
