"""Which channels of a graph cross-layer equalisation can rescale, by changing constants alone.

A positive factor on a channel passes through ReLU, pooling and copies. The layer that writes the
channel can multiply by it, and each layer that reads it can divide. So every channel gets a number,
which it keeps as far as a factor would travel. An Add gives both its operands the same numbers, and
so one set of them runs through a whole residual stream. A number is pinned if it reaches anything
that a factor would change, such as a Sigmoid or an output.
"""

from collections.abc import Collection, Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import activations, data_uses, name_of, operand, reads
from narrowgauge.common.model_input import guess_layout
from narrowgauge.common.operators import POINTWISE, is_average_pool, pads_with_zeros
from narrowgauge.models.shapes import Shape, input_shapes, with_shapes
from narrowgauge.placement.layers import Layer, weighted_layers
from narrowgauge.placement.regions import Region
from narrowgauge.quantize.biases import bias_of
from narrowgauge.quantize.channel_moves import moved_numbers

# Each has f(a * x) = a * f(x) for a positive a.
_PROPORTIONAL = ("Relu", "LeakyRelu", "PRelu", "Abs", "Neg")
_POOLS = ("MaxPool", "GlobalMaxPool")
# More than one, so that a Reshape that mixes samples with channels shows.
_TRACED_BATCH = 2


@dataclass(frozen=True)
class ChannelMap:
    # By tensor: an array of its rank, whose size is 1 along every axis but the channels'.
    numbers: dict[str, np.ndarray]
    pinned: np.ndarray  # by number
    shapes: dict[str, Shape]
    starts: set[str]  # the tensors whose factors need a Mul to begin

    def of(self, value: ir.Value) -> np.ndarray:
        return self.numbers[name_of(value)]

    def axis(self, value: ir.Value) -> int | None:
        """The one axis along which a tensor's numbers differ, if there is just one."""
        return _only_axis(self.of(value))


def _only_axis(numbers: np.ndarray) -> int | None:
    axes = [axis for axis, size in enumerate(numbers.shape) if size > 1]
    return axes[0] if len(axes) == 1 and axes[0] > 0 else None


def clip_bounds(node: ir.Node) -> tuple[float, float] | None:
    """What a ReLU, or a Clip with constant bounds, lets through."""
    if node.op_type == "Relu":
        return 0.0, np.inf
    if node.op_type != "Clip":
        return None
    bounds = []
    for index, default in ((1, -np.inf), (2, np.inf)):
        is_given = index < len(node.inputs) and node.inputs[index] is not None
        bound = operand(node, index) if is_given else np.array(default)
        if bound is None:
            return None
        bounds.append(float(bound.item()))
    return bounds[0], bounds[1]


def per_channel_operand(node: ir.Node) -> int | None:
    """Which input of a Mul is a constant with several values, if one is."""
    constants = (index for index in (0, 1) if np.size(operand(node, index)) > 1)  # type: ignore[arg-type]
    return next(constants, None) if node.op_type == "Mul" else None


def trace_channels(
    model: ir.Model, regions: Collection[Region], starts: Container[str | None]
) -> ChannelMap:
    """Which channels of which tensors must share a factor.

    A Mul may follow the tensors named in `starts`, if no factor can reach them without one.
    """
    shaped = with_shapes(model, input_shapes(model, _TRACED_BATCH))
    return _Tracer(shaped, regions).trace(starts)


class _Tracer:
    def __init__(self, model: ir.Model, regions: Collection[Region]) -> None:
        self._graph = model.graph
        self._shapes = {v: v.shape.numpy() for v in activations(model.graph) if v.shape is not None}
        self._layers = {layer.node: layer for layer in weighted_layers(model.graph)}
        self._paired = {name for region in regions for name in region.names}
        # Q's saturation can stand in for the ceiling of a Clip that makes one of these.
        self._saturated = {
            source.name
            for region in regions
            for source in region.sources
            if region.is_only_int8(source)
        }
        self._numbers: dict[ir.Value, np.ndarray] = {}
        self._starts: set[str] = set()
        self._count = 0
        self._pins: list[np.ndarray] = []
        self._ties: list[tuple[np.ndarray, np.ndarray]] = []

    def trace(self, starts: Container[str | None]) -> ChannelMap:
        for value in self._graph.inputs:
            shape = self._shapes[value]
            is_channels_last = len(shape) != 4 or guess_layout(shape[1:]) == "hwc"
            self._pins.append(self._number(value, -1 if is_channels_last else 1))
        for node in self._graph:
            outputs = [value for value in node.outputs if value in self._shapes]
            if outputs and not self._follow(node):
                self._stop_at(node, outputs)
                if outputs[0].name in starts and (axis := _only_axis(self._numbers[outputs[0]])):
                    self._number(outputs[0], axis)
                    self._starts.add(name_of(outputs[0]))
        for value, numbers in self._numbers.items():
            if value.is_graph_output() or (value.name in self._paired and not _only_axis(numbers)):
                self._pins.append(numbers)
        return self._with_ties_joined()

    def _with_ties_joined(self) -> ChannelMap:
        least = np.arange(self._count)
        while any((least[first] != least[second]).any() for first, second in self._ties):
            for first, second in self._ties:
                np.minimum.at(least, first, least[second])
                np.minimum.at(least, second, least[first])
        pinned = np.zeros(self._count, bool)
        for numbers in self._pins:
            pinned[least[numbers]] = True
        return ChannelMap(
            {name_of(value): least[numbers] for value, numbers in self._numbers.items()},
            pinned,
            {name_of(value): shape for value, shape in self._shapes.items()},
            self._starts,
        )

    def _number(self, value: ir.Value, axis: int) -> np.ndarray:
        """Give a tensor new numbers along an axis. The batch's axis has no channels."""
        shape = [1] * len(self._shapes[value])
        if len(shape) > 1:
            shape[axis] = self._shapes[value][axis]
        numbers = self._count + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self._count += numbers.size
        self._numbers[value] = numbers
        return numbers

    def _stop_at(self, node: ir.Node, outputs: list[ir.Value]) -> None:
        """Pin all around a node that no factor passes."""
        inputs = [value for value in reads(node) if value in self._numbers]
        self._pins += [self._numbers[value] for value in inputs]
        for output in outputs:
            alike = [value for value in inputs if self._shapes[value] == self._shapes[output]]
            if node.op_type in POINTWISE and alike:  # they are still the same channels
                self._numbers[output] = self._numbers[alike[0]]
                continue
            is_matrix = any(use.node.op_type == "MatMul" for use in data_uses(output))
            is_image = len(self._shapes[output]) >= 4 and not is_matrix
            self._pins.append(self._number(output, 1 if is_image else -1))

    def _follow(self, node: ir.Node) -> bool:
        """Number a node's outputs, if factors can pass it or end in it."""
        inputs = [value for value in node.inputs if value is not None and value in self._numbers]
        output = node.outputs[0]
        if node in self._layers:
            return self._follow_layer(self._layers[node])
        if (moved := moved_numbers(node, self._numbers, self._shapes)) is not None:
            self._numbers.update(zip(node.outputs, moved, strict=True))
            return True
        if len(inputs) == 2:
            return self._follow_two(node, *inputs)
        if len(inputs) != 1 or len(node.outputs) != 1:
            return False
        if self._passes(node, inputs[0]):
            self._numbers[output] = self._numbers[inputs[0]]
            return True
        if is_average_pool(node) and _only_axis(self._numbers[inputs[0]]) == 1:
            rest = (1,) * (len(self._shapes[output]) - 2)
            self._numbers[output] = self._numbers[inputs[0]].reshape(1, -1, *rest)
            return True
        return self._follow_scaling(node, inputs[0])

    def _follow_layer(self, layer: Layer) -> bool:
        node = layer.node
        if not layer.is_regular or (node.op_type != "MatMul" and bias_of(node) is None):
            return False
        axis = 1 if layer.spatial_rank else len(self._shapes[layer.activation]) - 1
        if _only_axis(self._numbers[layer.activation]) != axis:
            self._pins.append(self._numbers[layer.activation])
        numbers = self._number(node.outputs[0], axis)
        if _only_axis(numbers) is None:
            self._pins.append(numbers)
        return True

    def _passes(self, node: ir.Node, value: ir.Value) -> bool:
        """Whether a node with one activation gives its channels' factors to its output."""
        numbers = self._numbers[value]
        before = self._shapes[value]
        after = self._shapes[node.outputs[0]]
        axis = _only_axis(numbers)
        if axis is None or len(before) != len(after) or before[axis] != after[axis]:
            return False
        if node.op_type in ("Add", "Sub", "Mul"):
            is_constant = any(operand(node, index) is not None for index in (0, 1))
            return is_constant and per_channel_operand(node) is None
        if node.inputs[0] is not value:
            return False
        if node.op_type == "Clip":
            low, high = clip_bounds(node) or (None, None)
            return low == 0 and (high == np.inf or node.outputs[0].name in self._saturated)
        if node.op_type == "Pad":
            return pads_with_zeros(node)
        return node.op_type in (*_PROPORTIONAL, "Div", "Resize") or (
            node.op_type in _POOLS and axis == 1
        )

    def _follow_scaling(self, node: ir.Node, value: ir.Value) -> bool:
        """A node with a constant scale for each channel can start a factor, as a layer can."""
        output = node.outputs[0]
        axis = _only_axis(self._numbers[value])
        if self._shapes[output] != self._shapes[value]:
            return False
        is_constant = operand(node, 1) is not None and bias_of(node) is not None
        if node.op_type == "LayerNormalization" and is_constant:
            if np.ndim(operand(node, 1)) != 1:  # type: ignore[arg-type]
                return False
            self._pins.append(self._numbers[value])
            axis = -1
        elif node.op_type == "BatchNormalization" and is_constant:
            if axis != 1 or operand(node, 3) is None:
                return False
        elif per_channel_operand(node) is None or axis is None:
            return False
        self._number(output, axis)
        return True

    def _follow_two(self, node: ir.Node, first: ir.Value, second: ir.Value) -> bool:
        output = node.outputs[0]
        ours = self._numbers[first]
        theirs = self._numbers[second]
        if node.op_type in ("Add", "Sub") and ours.shape == theirs.shape:
            self._ties.append((ours.ravel(), theirs.ravel()))
            self._numbers[output] = ours
        elif node.op_type == "Mul" and self._shapes[output] in map(
            self._shapes.get, (first, second)
        ):
            # The gate keeps its values, and the factors of what it gates go on.
            gate, gated = (ours, theirs) if self._is_gate(first, second) else (theirs, ours)
            if np.array_equal(gate, gated):  # an activation such as SiLU
                return False
            self._pins.append(gate)
            self._numbers[output] = gated
        elif node.op_type == "MatMul" and theirs.shape[-2:-1] == (1,):
            # Attention mixes the rows of its values, and leaves their columns apart.
            if theirs.ndim != len(self._shapes[output]):
                return False
            self._pins.append(ours)
            self._numbers[output] = theirs
        else:
            return False
        return True

    def _is_gate(self, value: ir.Value, other: ir.Value) -> bool:
        product = np.broadcast_shapes(self._shapes[value], self._shapes[other])
        return self._shapes[other] == product and self._shapes[value] != product
