"""The pointwise nodes that run inside the kernel of the layer before them."""

from collections.abc import Collection, Container
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import Use, data_uses, sole_reader
from narrowgauge.common.operators import ARITHMETIC, CLAMPS, POINTWISE, is_depthwise


@dataclass(frozen=True)
class Tail:
    nodes: tuple[ir.Node, ...]
    output: ir.Value  # what the kernel writes
    residual: Use | None = None  # the input of its Add that is not the layer's result


def data_inputs(node: ir.Node, data: Container[ir.Value]) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and value in data]


def _with_constants(start: ir.Value, data: Container[ir.Value]) -> list[ir.Node]:
    """The nodes after a layer that only scale and shift it, as a bias or a batch norm does."""
    nodes = []
    while (node := sole_reader(start)) and len(data_inputs(node, data)) == 1:
        if node.op_type not in ARITHMETIC | {"BatchNormalization"}:
            break
        nodes.append(node)
        start = node.outputs[0]
    return nodes


def activation_after(
    start: ir.Value, data: Container[ir.Value], allowed: Collection[str] = POINTWISE
) -> list[ir.Node]:
    """The most nodes that make one tensor from `start` alone, as SiLU's Sigmoid and Mul do."""
    values = [start]
    nodes: list[ir.Node] = []
    whole = 0
    for value in values:  # which grows
        for node, _ in data_uses(value):
            is_fed = all(each in values for each in data_inputs(node, data))
            if node in nodes or node.op_type not in allowed or not is_fed:
                continue
            nodes.append(node)
            values.append(node.outputs[0])
            if not any(_is_needed_outside(inner, nodes) for inner in values[:-1]):
                whole = len(nodes)
    return nodes[:whole]


def _is_needed_outside(value: ir.Value, nodes: Container[ir.Node]) -> bool:
    return value.is_graph_output() or any(node not in nodes for node, _ in data_uses(value))


def fused_tail(layer: ir.Node, data: Container[ir.Value], taken: Container[ir.Node]) -> Tail:
    """What classic TensorRT fuses: a bias, a residual Add that is not `taken`, an activation.

    A depthwise kernel takes no Add, and no activation but ReLU or Clip.
    """
    nodes = _with_constants(layer.outputs[0], data)
    end = (nodes[-1] if nodes else layer).outputs[0]
    residual = None
    addition = sole_reader(end)
    if addition and addition.op_type == "Add" and addition not in taken and not is_depthwise(layer):
        other = 1 - addition.inputs.index(end)
        if addition.inputs[other] is not end:
            residual = Use(addition, other)
            nodes.append(addition)
            end = addition.outputs[0]
    nodes += activation_after(end, data, CLAMPS | {"Cast"} if is_depthwise(layer) else POINTWISE)
    return Tail(tuple(nodes), (nodes[-1] if nodes else layer).outputs[0], residual)


def fused_tails(
    graph: ir.Graph, layers: Collection[ir.Node], data: Container[ir.Value]
) -> dict[ir.Node, Tail]:
    """Each layer's tail. Of two layers that meet in an Add, the one on the longer branch has it."""
    depths: dict[ir.Node | None, int] = {None: 0}
    for node in graph:
        before = (depths[value.producer()] for value in data_inputs(node, data))
        depths[node] = 1 + max(before, default=0)
    tails: dict[ir.Node, Tail] = {}
    taken: set[ir.Node] = set()
    for layer in sorted(layers, key=depths.__getitem__, reverse=True):
        tails[layer] = fused_tail(layer, data, taken)
        taken.update(tails[layer].nodes)
    return tails
