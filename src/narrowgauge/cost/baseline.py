"""The same network in FP16, as far as its cost goes: the constants' values are left as they are."""

from collections.abc import Container

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from narrowgauge.common.graphs import Editor, activations, data_uses, sole_reader
from narrowgauge.common.operators import ARITHMETIC
from narrowgauge.cost.kernels import DQ, Q
from narrowgauge.cost.norms import norm_nodes
from narrowgauge.cost.tails import data_inputs

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def in_fp16(model: ir.Model) -> ir.Model:
    """A copy with no pairs, with casts at its FP32 edges, and with spelt-out norms in FP32."""
    model = model.clone()
    graph = model.graph
    data = set(activations(graph))
    edges = [value.dtype for value in graph.outputs]
    _unshift_pads(graph)
    dropped = _rescalings(graph, data)
    dropped |= {node for node in graph if node.op_type in (Q, DQ) or _is_float_cast(node)}
    for node in graph:
        if node in dropped and node.outputs[0] in data:
            source = data_inputs(node, data)[0]
            node.outputs[0].replace_all_uses_with(source, replace_graph_outputs=True)
    RemoveUnusedNodesPass()(model)
    in_norms = {value for node in norm_nodes(graph) for value in node.inputs}
    for value in (*graph.initializers.values(), *(v for node in graph for v in node.outputs)):
        if value.dtype in (HALF, SINGLE):
            value.type = ir.TensorType(SINGLE if value in in_norms else HALF)
    editor = Editor(model)
    for value in [each for each in graph.inputs if each.dtype == SINGLE]:
        readers = data_uses(value)
        half = editor.cast(value, HALF)
        for node, index in readers:
            node.replace_input_with(index, half)
    for index, dtype in enumerate(edges):
        if dtype == SINGLE:
            graph.outputs[index] = editor.cast(graph.outputs[index], SINGLE)
    graph.sort()
    return model


def _is_float_cast(node: ir.Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return node.op_type == "Cast" and all(v and v.dtype in (HALF, SINGLE) for v in values)


def _unshift_pads(graph: ir.Graph) -> None:
    """Make each Pad before a Q fill with zero again.

    A Pad before a Q fills with the shifted value of zero, where the network has zero itself.
    """
    for node in graph:
        reader = sole_reader(node.outputs[0])
        if node.op_type == "Pad" and len(node.inputs) > 2 and reader and reader.op_type == Q:
            node.replace_input_with(2, None)


def _rescalings(graph: ir.Graph, data: Container[ir.Value]) -> set[ir.Node]:
    """Arithmetic with constants just before a Q or after a DQ, which a quantiser may have added.

    The network's own, such as a bias, would be fused in FP16, so leaving it out costs nothing.
    """
    candidates = [
        node
        for node in graph
        if node.op_type in ARITHMETIC
        and [value.shape for value in data_inputs(node, data)] == [node.outputs[0].shape]
    ]
    found: set[ir.Node] = set()
    for node in candidates:
        maker = data_inputs(node, data)[0].producer()
        if maker and (maker.op_type == DQ or maker in found):
            found.add(node)
    for node in reversed(candidates):
        reader = sole_reader(node.outputs[0])
        if reader and (reader.op_type == Q or reader in found):
            found.add(node)
    return found
