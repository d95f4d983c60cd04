"""Norms that are spelt out in small nodes, which stay FP32 in an FP16 graph."""

from collections.abc import Iterator

import onnx_ir as ir

from narrowgauge.common.graphs import constant, operand

# The steps between a norm and the division by it, and those that a norm starts with.
_ON_THE_WAY = {"Add", "Clip", "Max", "Sqrt", "ReduceMean", "ReduceSum"}
_ON_THE_WAY |= {"Expand", "Reshape", "Squeeze", "Tile", "Unsqueeze"}
_STARTING = {"Abs", "Mul", "Pow", "ReduceL1", "ReduceL2", "ReduceSumSquare"}


def divisor_of(node: ir.Node) -> ir.Value | None:
    """The input that must not become zero."""
    if node.op_type == "Div":
        return node.inputs[1]
    exponent = operand(node, 1) if node.op_type == "Pow" else None
    is_inverse = exponent is not None and (exponent < 0).any()
    return node.inputs[0] if is_inverse or node.op_type in ("Log", "Reciprocal") else None


def steps_to(value: ir.Value | None) -> Iterator[ir.Node]:
    """The nodes that make a divisor, back to where it stops being one tensor's norm."""
    while value is not None and (node := value.producer()):
        if node.op_type not in _ON_THE_WAY | _STARTING:
            return
        yield node
        floats = (each for each in node.inputs if each and each.dtype == ir.DataType.FLOAT)
        data = [each for each in floats if constant(each) is None]
        value = data[0] if len(data) == 1 and node.op_type in _ON_THE_WAY else None


def norm_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The nodes of each LayerNorm or the like that is spelt out, from its square to its division.

    The sum of the squares overflows FP16 long before the values do. TensorRT's own
    LayerNormalization sums in FP32.
    """
    found: set[ir.Node] = set()
    for node in graph:
        steps = list(steps_to(divisor_of(node)))
        types = [step.op_type for step in steps]
        if types[-1:] in (["Pow"], ["Mul"]) and {"ReduceMean", "ReduceSum"} & set(types):
            found.update([node, *steps])
    return found
