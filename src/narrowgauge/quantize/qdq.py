"""The INT8 graph, under TensorRT's rules: symmetric int8, per-channel weights, float bias."""

import logging

import numpy as np
import onnx_ir as ir

from narrowgauge.errors import NarrowgaugeError
from narrowgauge.graphs import Editor, constant, name_of
from narrowgauge.quantize.placement import Layer, skip_branches, weighted_layers
from narrowgauge.quantize.ranges import LEVELS, RangeMethod
from narrowgauge.quantize.statistics import Statistics

log = logging.getLogger(__name__)
# TensorRT multiplies scales together, and the product of two of these is still a normal float.
LEAST_SCALE = 1e-18


def _activation_scale(name: str, statistics: Statistics, method: RangeMethod) -> np.ndarray:
    if name not in statistics.tensors:
        raise NarrowgaugeError(f"The statistics lack the tensor {name!r}. Calibrate this model.")
    tensor = statistics.tensors[name]
    if tensor.peak < LEAST_SCALE * LEVELS:
        log.warning(
            "The tensor %r is zero for every calibration sample, so its range is set to 1. Check "
            "the calibration images and the recipe.",
            name,
        )
        return np.array(1 / LEVELS, np.float32)
    threshold = method.threshold(tensor)
    if not 0 < threshold < np.inf:
        raise NarrowgaugeError(
            f"{type(method).__name__} chose the range {threshold} for the tensor {name!r}. A range "
            "must be positive and finite."
        )
    return np.array(max(threshold / LEVELS, LEAST_SCALE), np.float32)


def _parameters(editor: Editor, name: str, scale: np.ndarray) -> list[ir.Value]:
    # The zero point is spelt out, since leaving it off means uint8 in ONNX.
    return [
        editor.constant(f"{name}_scale", scale),
        editor.constant(f"{name}_zero", np.zeros(scale.shape, np.int8)),
    ]


def _quantised_activation(editor: Editor, value: ir.Value, scale: np.ndarray) -> ir.Value:
    name = name_of(value)
    parameters = _parameters(editor, name, scale)
    integers = editor.node("QuantizeLinear", f"{name}_q", [value, *parameters], ir.DataType.INT8)
    return editor.node("DequantizeLinear", f"{name}_dq", [integers, *parameters], value.dtype)


def _quantised_weights(editor: Editor, layer: Layer) -> ir.Value:
    name, weights = name_of(layer.weights), constant(layer.weights)
    assert weights is not None
    others = tuple(axis for axis in range(weights.ndim) if axis != layer.channel_axis)
    peaks = np.abs(weights).max(axis=others, keepdims=True)
    scales = np.maximum(peaks / LEVELS, LEAST_SCALE).astype(np.float32)
    integers = editor.constant(f"{name}_int8", np.rint(weights / scales).astype(np.int8))
    inputs = [integers, *_parameters(editor, name, scales.reshape(-1))]
    attributes = {"axis": layer.channel_axis}
    return editor.node("DequantizeLinear", f"{name}_dq", inputs, ir.DataType.FLOAT, attributes)


def to_int8(model: ir.Model, statistics: Statistics, method: RangeMethod) -> ir.Model:
    model = model.clone()
    editor = Editor(model)
    layers = weighted_layers(model.graph)
    if not layers:
        raise NarrowgaugeError(
            "The model has no Conv, ConvTranspose, Gemm or MatMul with constant float32 weights, "
            "so there is nothing to quantise. Export it in FP32, with its weights as constants."
        )
    pairs: dict[ir.Value, ir.Value] = {}
    for layer in layers:
        value = layer.activation
        if value not in pairs:
            scale = _activation_scale(name_of(value), statistics, method)
            pairs[value] = _quantised_activation(editor, value, scale)
            # Sharing the pair spares the engine a float copy of the block's input.
            for addition, index in skip_branches(value):
                addition.replace_input_with(index, pairs[value])
        layer.node.replace_input_with(0, pairs[value])
        layer.node.replace_input_with(1, _quantised_weights(editor, layer))
    editor.finish()
    return model
