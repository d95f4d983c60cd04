"""How much arithmetic each layer does."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from narrowgauge.backends.session import run_on_zeros
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graphs import MULTIPLYING, activations, constant, name_of
from narrowgauge.models.shapes import input_shapes


def node_cost(
    node: ir.Node, first: Sequence[int], second: Sequence[int], output: Sequence[int]
) -> int:
    """The multiply-accumulates of a convolution or matrix product with these shapes."""
    if node.op_type.startswith("Conv"):
        return math.prod(output if node.op_type == "Conv" else first) * math.prod(second[1:])
    return math.prod(output) * first[0 if node.attributes.get_int("transA", 0) else -1]


def multiply_accumulates(model: ir.Model) -> dict[str, int]:
    """The cost of each convolution and matrix product of an imported model, for one sample."""
    data = set(activations(model.graph))
    nodes = [n for n in model.graph if n.op_type in MULTIPLYING and n.outputs[0] in data]
    values = {value for node in nodes for value in (*node.inputs[:2], node.outputs[0]) if value}
    if not values:
        return {}
    computed = [value for value in values if constant(value) is None]
    # One pass shows the shapes.
    found = run_on_zeros(model, computed, input_shapes(model, batch=1))
    tensors = dict(zip(map(name_of, computed), found, strict=True))

    def shape(value: ir.Value | None) -> tuple[int, ...]:
        assert value is not None
        stored = constant(value)
        return (tensors[name_of(value)] if stored is None else stored).shape

    costs = {}
    for node in nodes:
        first = shape(node.inputs[0])
        second = shape(node.inputs[1])
        output = shape(node.outputs[0])
        count = node_cost(node, first, second, output)
        costs[name_of(node)] = count // (fixed_batch(model.graph) or 1)
    return costs
