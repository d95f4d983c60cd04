"""Which layers run in INT8, and which tensors get a Q/DQ pair for them."""

from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.graphs import activations, constant


@dataclass(frozen=True)
class Layer:
    """A node that multiplies an activation by constant weights."""

    node: ir.Node
    activation: ir.Value
    weights: ir.Value
    channel_axis: int  # the axis of the weights that runs over output channels


def _channel_axis(node: ir.Node, rank: int) -> int | None:
    match node.op_type:
        case "Conv":
            return 0
        case "ConvTranspose":
            return 1
        case "Gemm":
            return 0 if node.attributes.get_int("transB", 0) else 1
        case "MatMul" if rank >= 2:
            return rank - 1
    return None


def weighted_layers(graph: ir.Graph) -> list[Layer]:
    floats = {value for value in activations(graph) if value.dtype == ir.DataType.FLOAT}
    layers = []
    for node in (node for node in graph if len(node.inputs) >= 2):
        activation, weights = node.inputs[:2]
        array = constant(weights)
        if activation is None or activation not in floats or weights is None or array is None:
            continue
        axis = _channel_axis(node, array.ndim)
        if axis is not None:
            layers.append(Layer(node, activation, weights, axis))
    return layers


def skip_branches(value: ir.Value) -> list[tuple[ir.Node, int]]:
    """The residual additions that read `value`, and at which input."""
    return [
        (node, index)
        for node, index in value.uses()
        if node.op_type == "Add" and all(constant(operand) is None for operand in node.inputs)
    ]
