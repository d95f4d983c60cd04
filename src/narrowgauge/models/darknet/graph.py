"""Darknet's layers as ONNX nodes, with batch norm folded and a dynamic batch."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor
from narrowgauge.models.darknet.builder import Builder
from narrowgauge.models.darknet.heads import decoded
from narrowgauge.models.darknet.network import HEADS, DarknetLayer, window
from narrowgauge.models.darknet.weights import LayerWeights


def _gain_and_bias(parts: LayerWeights, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    if "scale" not in parts:
        return np.ones_like(parts["bias"]), parts["bias"]
    gain = parts["scale"] / np.sqrt(parts["variance"] + epsilon)
    return gain, parts["bias"] - gain * parts["mean"]


def _weighted(
    builder: Builder, x: ir.Value, layer: DarknetLayer, parts: LayerWeights, epsilon: float
) -> ir.Value:
    op = builder.op
    section = layer.section
    gain, bias = _gain_and_bias(parts, epsilon)
    if section.kind == "batchnorm":
        return op("Add", op("Mul", x, gain[:, None, None]), bias[:, None, None])
    weights = (parts["weights"].T * gain).T
    if section.kind == "connected":
        x = op(
            "Reshape", op("Gemm", op("Flatten", x), weights, bias, transB=1), [-1, *layer.output]
        )
    else:
        _, strides, dilation, (padding, _) = window(section)
        geometry = {"strides": strides, "dilations": [dilation] * 2, "pads": [padding] * 4}
        x = op("Conv", x, weights, bias, group=section.whole("groups", 1), **geometry)
    return builder.activated(x, section, "logistic")


def _shortcut(
    builder: Builder, layer: DarknetLayer, inputs: list[tuple[ir.Value, int]]
) -> ir.Value:
    (total, channels), *others = inputs
    for other, count in others:  # only the channels that both have are added
        if count > channels:
            other = builder.part(other, 1, 0, channels)
        elif count < channels:
            other = builder.op("Pad", other, [0, 0, 0, 0, 0, channels - count, 0, 0])
        total = builder.op("Add", total, other)
    return builder.activated(total, layer.section, "linear")


def _route(builder: Builder, layer: DarknetLayer, inputs: list[tuple[ir.Value, int]]) -> ir.Value:
    groups = layer.section.whole("groups", 1)
    chosen = layer.section.whole("group_id", 0, least=0)
    parts = []
    for x, channels in inputs:
        size = channels // groups
        parts.append(x if groups == 1 else builder.part(x, 1, size * chosen, size * (chosen + 1)))
    return parts[0] if len(parts) == 1 else builder.op("Concat", *parts, axis=1)


def _unweighted(
    builder: Builder, layer: DarknetLayer, inputs: list[tuple[ir.Value, int]]
) -> ir.Value:
    op = builder.op
    section = layer.section
    x = inputs[0][0]
    channels, height, width = layer.input
    match section.kind:
        case "shortcut":
            return _shortcut(builder, layer, inputs)
        case "route":
            return _route(builder, layer, inputs)
        case "maxpool":
            size, strides, _, (before, after) = window(section)
            pads = [before, before, after, after]
            return op("MaxPool", x, kernel_shape=[size] * 2, strides=strides, pads=pads)
        case "avgpool":
            return op("GlobalAveragePool", x)
        case "upsample":
            stride = section.whole("stride", 2)
            scale = section.number("scale", 1)
            rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            x = op("Resize", x, None, np.array([1, 1, stride, stride]), mode="nearest", **rule)
            return x if scale == 1 else op("Mul", x, scale)
        case "softmax":
            groups = section.whole("groups", 1)
            temperature = section.number("temperature", 1)
            x = x if temperature == 1 else op("Div", x, temperature)
            x = op("Reshape", x, [-1, groups, channels * height * width // groups])
            return op("Reshape", op("Softmax", x, axis=2), [-1, *layer.output])
        case "reorg":  # Darknet's own shuffle, which is not SpaceToDepth
            stride = section.whole("stride", 1)
            x = op("Reshape", x, [-1, channels // stride**2, height, stride, width, stride])
            return op("Reshape", op("Transpose", x, perm=[0, 3, 5, 1, 2, 4]), [-1, *layer.output])
    return x  # dropout and cost, and a head for any layer after it


def to_onnx(
    layers: Sequence[DarknetLayer], weights: Sequence[LayerWeights], epsilon: float
) -> ir.Model:
    """The network as an ONNX model.

    The input is `images`. The output is `detections`, or without heads `scores`.
    """
    image_shape = layers[0].input
    image = ir.val("images", ir.DataType.FLOAT, ["batch", *image_shape])
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": 17}, name="darknet")
    editor = Editor(ir.Model(graph, ir_version=8))
    outputs = {-1: (image, image_shape[0])}
    heads = []
    for layer, parts in zip(layers, weights, strict=True):
        builder = Builder(editor, layer.name)
        inputs = [outputs[each] for each in layer.sources]
        if layer.section.kind in HEADS:
            heads.append((layer, decoded(builder, inputs[0][0], layer, image_shape)))
            if len({each.section.whole("classes", 20) for each, _ in heads}) > 1:
                raise layer.section.error(
                    "differs from the other heads. Make them agree.", "classes"
                )
        if parts:
            result = _weighted(builder, inputs[0][0], layer, parts, epsilon)
        else:
            result = _unweighted(builder, layer, inputs)
        outputs[layer.index] = (result, layer.output[0])

    op = Builder(editor, "output").op
    shape = layers[-1].output
    if heads:
        output = op("Concat", *(rows for _, rows in heads), axis=1)
    else:
        output = op("Reshape", result, [-1, *(shape[:1] if math.prod(shape[1:]) == 1 else shape)])
    output.name = "detections" if heads else "scores"
    graph.outputs.append(output)
    editor.finish()
    return editor.model
