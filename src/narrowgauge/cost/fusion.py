"""Which nodes of a graph run as one kernel."""

from collections.abc import Container
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import MULTIPLYING, Use, data_uses, dimensions, name_of, producer
from narrowgauge.common.operators import (
    POINTWISE,
    copied_inputs,
    is_average_pool,
    only_copies,
    pads_with_zeros,
)
from narrowgauge.cost.attention import Attention, attentions
from narrowgauge.cost.kernels import Role, precision_of
from narrowgauge.cost.tails import fused_tail


@dataclass
class Group:
    nodes: list[ir.Node]  # the last one makes what the kernel writes
    residual: Use | None = None
    is_attention: bool = False


def role_of(node: ir.Node, data: Container[ir.Value]) -> Role:
    if node.op_type in MULTIPLYING:
        return Role.LAYER
    if node.op_type in POINTWISE:
        return Role.POINTWISE
    is_copy = only_copies(node) or node.op_type in ("Dropout", "Pad")
    if is_copy and all(node.inputs[index] in data for index in copied_inputs(node)):
        return Role.CONCAT if node.op_type == "Concat" else Role.COPY
    return Role.POOL if is_average_pool(node) or node.op_type == "Resize" else Role.FLOAT_ONLY


def fold_pads(graph: ir.Graph) -> set[str]:
    """Let convolutions read past the Pads directly before them, and name those Pads."""
    folded = set()
    for pad in [node for node in graph if _is_convolution_padding(node)]:
        for reader, index in data_uses(pad.outputs[0]):
            if reader.op_type == "Conv" and index == 0:
                reader.replace_input_with(0, pad.inputs[0])
                folded.add(name_of(pad))
        if not pad.outputs[0].uses() and not pad.outputs[0].is_graph_output():
            graph.remove(pad, safe=True)
    return folded


def _is_convolution_padding(node: ir.Node) -> bool:
    if node.op_type != "Pad" or node.inputs[0] is None:
        return False
    is_spatial = dimensions(node.inputs[0])[:2] == dimensions(node.outputs[0])[:2]
    is_constant = node.attributes.get_string("mode", "constant") == "constant"
    return is_spatial and is_constant and pads_with_zeros(node)


def is_fused(attention: Attention) -> bool:
    """Whether all four operands are floats, or all are in one precision that has the kernel."""
    precision, *others = {precision_of(producer(*use)) for use in attention.operands}
    return not others and (precision is None or attention.has_kernel_in(precision))


def attention_groups(graph: ir.Graph) -> dict[ir.Node, Group]:
    groups: dict[ir.Node, Group] = {}
    for attention in filter(is_fused, attentions(graph)):
        groups |= dict.fromkeys(attention.nodes, Group(list(attention.nodes), is_attention=True))
    return groups


def layer_groups(
    graph: ir.Graph, data: Container[ir.Value], taken: Container[ir.Node]
) -> dict[ir.Node, Group]:
    """Each layer's group, by its nodes. Of two layers that meet in an Add, the later has it."""
    groups: dict[ir.Node, Group] = {}
    for layer in reversed(graph):
        if layer.op_type in MULTIPLYING and layer.outputs[0] in data and layer not in taken:
            tail = fused_tail(layer, data, groups)
            group = Group([layer, *tail.nodes], tail.residual)
            groups.update(dict.fromkeys(group.nodes, group))
    return groups


def pointwise_groups(
    graph: ir.Graph, data: Container[ir.Value], taken: Container[ir.Node]
) -> dict[ir.Node, Group]:
    """The pointwise nodes, grouped by the kernel that they become.

    Adjacent pointwise nodes are one kernel, as long as it has only one tensor to write.
    """
    groups: dict[ir.Node, Group] = {}
    for node in reversed(graph):
        output = node.outputs[0]
        if node.op_type not in POINTWISE or node in taken or output not in data:
            continue
        after = [groups.get(use.node) for use in data_uses(output)]
        group = after[0] if after else None
        if group is None or output.is_graph_output() or any(each is not group for each in after):
            group = Group([])
        group.nodes.insert(0, node)
        groups[node] = group
    return groups
