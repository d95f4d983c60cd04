"""A layer with its residual Add and its activation, which is the unit of reconstruction."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import activations, name_of
from narrowgauge.common.operators import ARITHMETIC
from narrowgauge.cost.tails import activation_after, fused_tails
from narrowgauge.placement.layers import Layer
from narrowgauge.quantize.biases import bias_of
from narrowgauge.quantize.channel_map import clip_bounds
from narrowgauge.quantize.plan import Plan

_SATURATING = {"HardSigmoid", "Sigmoid", "Tanh"}
_SATURATION = 3.0


@dataclass(frozen=True)
class Block:
    """Its output is taken as the layer's plus the addends, clamped to the bounds."""

    layer: Layer
    nodes: tuple[ir.Node, ...]  # the layer's, and the Adds
    addends: tuple[ir.Value, ...]
    bounds: tuple[float, float]
    output: ir.Value

    @property
    def is_reconstructable(self) -> bool:
        node = self.layer.node
        return self.layer.is_regular and (node.op_type == "MatMul" or bias_of(node) is not None)


def _bounds_like(activation: Sequence[ir.Node]) -> tuple[float, float]:
    """The bounds within which an activation roughly passes a change on.

    SiLU, GELU and the like are treated as a ReLU.
    """
    types = {node.op_type for node in activation}
    if types <= ARITHMETIC | {"BatchNormalization", "Cast"}:
        return -np.inf, np.inf
    return (-_SATURATION, _SATURATION) if types <= _SATURATING else (0.0, np.inf)


def _block(layer: Layer, tail: Sequence[ir.Node], plan: Plan, data: Container[ir.Value]) -> Block:
    nodes = [layer.node]
    end = layer.node.outputs[0]
    addends: list[ir.Value] = []
    shapes = plan.channels.shapes
    for node in tail:
        if len(end.uses()) != 1 or shapes[name_of(node.outputs[0])] != shapes[name_of(end)]:
            break
        if bounds := clip_bounds(node):
            return Block(layer, tuple(nodes), tuple(addends), bounds, node.outputs[0])
        if node.op_type != "Add":
            break
        nodes.append(node)
        addends += [value for value in node.inputs if value is not None and value is not end]
        end = node.outputs[0]
    return Block(
        layer, tuple(nodes), tuple(addends), _bounds_like(activation_after(end, data)), end
    )


def blocks_of(plan: Plan) -> dict[ir.Node, Block]:
    graph = plan.model.graph
    data = set(activations(graph))
    tails = fused_tails(graph, [layer.node for layer in plan.layers], data)
    return {layer.node: _block(layer, tails[layer.node].nodes, plan, data) for layer in plan.layers}


def fitting_order(graph: ir.Graph, blocks: Sequence[Block]) -> list[ir.Node]:
    """The graph's nodes, with each layer held back until its skip branch has run."""
    ending_in = {block.nodes[-1]: block.nodes for block in blocks}
    held_back = {node for block in blocks for node in block.nodes[:-1]}
    last_nodes = (node for node in graph if node not in held_back)
    return [node for last in last_nodes for node in ending_in.get(last, [last])]
