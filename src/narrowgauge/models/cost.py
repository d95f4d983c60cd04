"""How much arithmetic each layer does."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from narrowgauge.backends.session import NodeCall, calls_on_zeros
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graphs import MULTIPLYING, activations, name_of
from narrowgauge.models.shapes import input_shapes

_OTHER_MULTIPLYING = ("Attention", "DeformConv", "Einsum", "GRU", "LSTM", "RNN")


def node_cost(
    node: ir.Node, first: Sequence[int], second: Sequence[int], output: Sequence[int]
) -> int:
    """The multiply-accumulates of a convolution or matrix product with these shapes."""
    if node.op_type.startswith("Conv"):
        return math.prod(output if node.op_type == "Conv" else first) * math.prod(second[1:])
    return math.prod(output) * first[0 if node.attributes.get_int("transA", 0) else -1]


def _einsum_cost(node: ir.Node, shapes: Sequence[Sequence[int]]) -> int:
    """One for each combination of the indices. With one operand, nothing is multiplied."""
    terms = (node.attributes.get_string("equation") or "").replace(" ", "").partition("->")[0]
    sizes: dict[str | int, int] = {}
    for term, shape in zip(terms.split(","), shapes, strict=True):
        before, _, after = term.partition("...")
        unnamed = range(len(before) + len(after) - len(shape), 0)
        indices: list[str | int] = [*before, *unnamed, *after]
        for index, size in zip(indices, shape, strict=True):
            sizes[index] = max(size, sizes.get(index, 0))
    return math.prod(sizes.values()) if len(shapes) > 1 else 0


def _call_cost(node: ir.Node, call: NodeCall) -> int:
    shapes = call.input_shapes
    if node.op_type in MULTIPLYING:
        return node_cost(node, shapes[0], shapes[1], call.output_shapes[0])
    if node.op_type == "Einsum":
        return _einsum_cost(node, shapes)
    if node.op_type == "Attention":
        # Each query meets each key, and each result is made from each value.
        return (math.prod(shapes[0]) + math.prod(call.output_shapes[0])) * shapes[1][-2]
    if node.op_type == "DeformConv":
        return math.prod(call.output_shapes[0]) * math.prod(shapes[1][1:])
    # A recurrent layer uses each of its weights once at each step of each sample.
    return math.prod(shapes[0][:2]) * (math.prod(shapes[1]) + math.prod(shapes[2]))


def multiply_accumulates(model: ir.Model) -> dict[str, int]:
    """The cost of each node that multiplies, for one sample. A loop has that of all within it."""
    data = set(activations(model.graph))
    counted = {
        name_of(inner): (inner, name_of(node))
        for node in model.graph
        if not data.isdisjoint(node.outputs)
        for inner in ir.traversal.RecursiveGraphIterator([node])  # type: ignore[arg-type]
        if inner.op_type in (*MULTIPLYING, *_OTHER_MULTIPLYING)
    }
    costs = {outer: 0 for _, outer in counted.values()}
    for call in calls_on_zeros(model, input_shapes(model, batch=1)) if counted else ():
        if call.node in counted:
            node, outer = counted[call.node]
            costs[outer] += _call_cost(node, call)
    return {name: cost // (fixed_batch(model.graph) or 1) for name, cost in costs.items()}
