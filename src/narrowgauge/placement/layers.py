"""The layers of a graph: the nodes that multiply an activation by constant weights."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import (
    activations,
    channel_axis,
    constant,
    dimensions,
    name_of,
    operand,
    producer,
)


@dataclass(frozen=True, eq=False)
class Layer:
    """A node that multiplies an activation by constant weights."""

    node: ir.Node
    activation: ir.Value
    weights: np.ndarray
    channel_axis: int  # the axis of the weights that runs over output channels
    has_class_token: bool = False  # whether the graph later picks the first of its rows alone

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

    @property
    def is_padded(self) -> bool:
        pads = self.pads()
        return pads is None or any(pads)

    @property
    def is_regular(self) -> bool:
        """Whether it is a plain product of a matrix and patches of its input."""
        node = self.node
        if node.op_type == "Conv":
            return self.pads() is not None
        is_transposed = node.attributes.get_int("transA", 0)
        is_scaled = node.attributes.get_float("alpha", 1) != 1
        is_matrix = node.op_type != "ConvTranspose" and self.weights.ndim == 2
        return is_matrix and not is_transposed and not is_scaled

    def per_input_channel(self, values: np.ndarray) -> np.ndarray:
        """A regular layer's value for each input channel, shaped to multiply its weights."""
        if self.node.op_type != "Conv":
            return np.expand_dims(values.reshape(-1), self.channel_axis)
        groups = self.node.attributes.get_int("group", 1)
        outputs, inputs = self.weights.shape[:2]
        by_group = np.broadcast_to(values.reshape(-1), groups * inputs).reshape(groups, inputs)
        by_output = by_group.repeat(outputs // groups, axis=0) if groups > 1 else by_group
        return by_output.reshape(*by_output.shape, *(1,) * self.spatial_rank)

    def per_output_channel(self, values: np.ndarray) -> np.ndarray:
        """A value for each output channel, shaped to multiply its weights."""
        shape = [1] * self.weights.ndim
        shape[self.channel_axis] = -1
        return values.reshape(shape)

    def summed_by_output(self, weights: np.ndarray) -> np.ndarray:
        others = tuple(axis for axis in range(weights.ndim) if axis != self.channel_axis)
        return np.asarray(weights.sum(axis=others, dtype=float))


def _picks_first_token(node: ir.Node) -> bool:
    source = node.inputs[0] if node.op_type in ("Gather", "Slice") else None
    if source is None or len(dimensions(source)) != 3:
        return False
    numbers = [np.ravel(operand(node, index)).tolist() for index in (1, 2, 3)]  # type: ignore[arg-type]
    if node.op_type == "Slice":
        return numbers == [[0], [1], [1]]
    return numbers[0] == [0] and node.attributes.get_int("axis", 0) == 1


def weighted_layers(graph: ir.Graph) -> list[Layer]:
    layers = []
    data = set(activations(graph))
    has_class_token = any(map(_picks_first_token, graph))
    for node in (node for node in graph if len(node.inputs) >= 2):
        activation = node.inputs[0]
        weights = constant(node.inputs[1])
        if activation is None or activation not in data or weights is None:
            continue
        axis = channel_axis(node, weights.ndim)
        if axis is not None and weights.dtype == np.float32:
            layers.append(
                Layer(node, activation, weights, axis, has_class_token and node.op_type == "MatMul")
            )
    return layers


def decodes_boxes(node: ir.Node) -> bool:
    """Whether a layer belongs to a detector's box decoding.

    YOLOv8's last convolution and D-FINE's last product turn a Softmax into distances.
    """
    source = producer(node, 0)
    while source and source.op_type in ("Transpose", "Reshape"):
        source = producer(source, 0)
    return source is not None and source.op_type == "Softmax"
