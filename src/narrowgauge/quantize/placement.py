"""Which layers run in INT8, and which other nodes read the Q/DQ pairs that they need.

Only a weighted layer's input gets a pair. TensorRT fuses what lies between two layers (activation,
addition, concatenation, pooling, a squeeze-excite product) with the next Q, so a pair there would
add error and save nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from narrowgauge.errors import NarrowgaugeError
from narrowgauge.graphs import activations, channel_axis, constant, dimensions, name_of
from narrowgauge.quantize.options import Int8Options


@dataclass(frozen=True, eq=False)
class Layer:
    """A node that multiplies an activation by constant weights."""

    node: ir.Node
    activation: ir.Value
    weights: np.ndarray
    channel_axis: int  # the axis of the weights that runs over output channels

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def spatial_rank(self) -> int:
        """How many axes follow the channels, in its input and in its output."""
        return self.weights.ndim - 2 if self.node.op_type.startswith("Conv") else 0

    def per_axis(self, attribute: str) -> tuple[int, ...]:
        """A convolution's strides or dilations."""
        return tuple(self.node.attributes.get_ints(attribute) or (1,) * self.spatial_rank)

    def pads(self) -> tuple[int, ...] | None:
        """The padding before each spatial axis and then after each, if that is known."""
        mode = self.node.attributes.get_string("auto_pad") or "NOTSET"
        if not mode.startswith("SAME"):
            return tuple(self.node.attributes.get_ints("pads") or (0,) * 2 * self.spatial_rank)
        sizes = np.array([size or 0 for size in dimensions(self.activation)[2:]])
        if len(sizes) != self.spatial_rank or not sizes.all():
            return None
        strides = np.array(self.per_axis("strides"))
        reach = (np.array(self.weights.shape[2:]) - 1) * self.per_axis("dilations") + 1
        total = np.maximum((-(-sizes // strides) - 1) * strides + reach - sizes, 0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return (*before.tolist(), *(total - before).tolist())


def weighted_layers(graph: ir.Graph) -> list[Layer]:
    layers = []
    data = set(activations(graph))
    for node in (node for node in graph if len(node.inputs) >= 2):
        activation, weights = node.inputs[0], constant(node.inputs[1])
        if activation is None or activation not in data or weights is None:
            continue
        axis = channel_axis(node, weights.ndim)
        if axis is not None and weights.dtype == np.float32:
            layers.append(Layer(node, activation, weights, axis))
    return layers


def _decodes_boxes(layer: Layer) -> bool:
    """YOLOv8's last convolution turns a Softmax into distances, and is part of the decoding."""
    source = layer.activation.producer()
    while source and source.op_type in ("Transpose", "Reshape") and source.inputs[0]:
        source = source.inputs[0].producer()
    return layer.node.op_type == "Conv" and source is not None and source.op_type == "Softmax"


def chosen_layers(graph: ir.Graph, options: Int8Options) -> list[Layer]:
    layers = weighted_layers(graph)
    if not layers:
        raise NarrowgaugeError(
            "The model has no Conv, ConvTranspose, Gemm or MatMul with constant float32 weights, "
            "so there is nothing to quantise. Export it in FP32, with its weights as constants."
        )
    excluded = {layer for layer in layers if layer.node.op_type in options.exclude_types}
    excluded.update(filter(_decodes_boxes, layers))
    for pattern in options.exclude:
        matches = [
            each for each in layers if each.name == pattern or fnmatchcase(each.name, pattern)
        ]
        if not matches:
            raise NarrowgaugeError(
                f"calibration.exclude: {pattern!r} matches no layer. Use * for any text, with "
                f"these names: {', '.join(layer.name for layer in layers)}."
            )
        excluded.update(matches)
    if len(excluded) == len(layers):
        raise NarrowgaugeError(
            "calibration.exclude and exclude_types leave no layer to quantise. Exclude fewer."
        )
    return [layer for layer in layers if layer not in excluded]


def by_input(layers: Sequence[Layer]) -> dict[str, list[Layer]]:
    """The layers that read each tensor, in the order in which the graph first does so."""
    readers: dict[str, list[Layer]] = {}
    for layer in layers:
        readers.setdefault(name_of(layer.activation), []).append(layer)
    return readers


def skip_branches(value: ir.Value) -> list[tuple[ir.Node, int]]:
    """The residual additions that read `value`, and at which input."""
    return [
        (node, index)
        for node, index in value.uses()
        if node.op_type == "Add"
        and node.graph is value.graph
        and all(constant(operand) is None for operand in node.inputs)
    ]
