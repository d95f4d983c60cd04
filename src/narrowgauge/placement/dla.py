"""`tuned_for=dla`: a pair on every tensor that a Jetson's DLA holds in int8, and no other node.

DLA reads no Q/DQ. It takes a float graph and a scale for each tensor, and rounds them all. So the
Q/DQ graph rounds them all too, and its accuracy is then that of what DLA is given.
"""

from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, data_uses
from narrowgauge.common.operators import is_inside_kernel
from narrowgauge.placement.dla_support import DLA_OPERATORS
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region, int8_copies, regions_of

# DLA has Softmax only in FP16. A layer is in INT8 only if the plan says so.
_IN_INT8 = DLA_OPERATORS - {"Softmax", "Conv", "ConvTranspose", "Gemm", "MatMul"}


def _reached(nodes: Iterable[ir.Node], starts: Container[ir.Node], forward: bool) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in nodes:
        if node in starts or not found.isdisjoint(
            node.predecessors() if forward else node.successors()
        ):
            found.add(node)
    return found


def _held_in_int8(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors around the layers, and around DLA's other nodes between them."""
    between = _reached(graph, layers, forward=True) & _reached(
        reversed(graph), layers, forward=False
    )
    held: set[ir.Value] = set()
    inner: set[ir.Value | None] = set()
    data = {value for value in activations(graph) if value.dtype == ir.DataType.FLOAT}
    for node in graph:
        goes_on = not inner.isdisjoint(node.inputs)
        if node in layers or goes_on or (node in between and node.op_type in _IN_INT8):
            inner.update(value for value in node.outputs if is_inside_kernel(value))
            held.update(data.intersection([*node.inputs, *node.outputs]))
    return held - inner


@dataclass(frozen=True)
class ForDla(Placement):
    linted_as = "dla"
    is_implicit = True

    def eligible(self, layers: Sequence[Layer]) -> list[Layer]:
        """All of them. A thin layer in FP16 would have its tensors converted there and back."""
        return list(layers)

    def readers(self, graph: ir.Graph, layers: Collection[ir.Node]) -> set[Use]:
        held = _held_in_int8(graph, layers)
        uses = {use for value in held for use in data_uses(value) if use.node.graph is graph}
        copies = int8_copies(graph, set(activations(graph)), uses)
        return {use for use in uses if use.node not in copies or use.node.outputs[0] not in held}

    def regions(self, graph: ir.Graph, readers: Collection[Use]) -> list[Region]:
        """DLA's pools keep their input's scale, and so join regions as copies do."""
        read = {use.node.inputs[use.idx] for use in readers}
        copies = int8_copies(graph, set(activations(graph)), readers)
        copies |= {
            use.node
            for use in readers
            if use.node.op_type == "AveragePool" and use.node.outputs[0] in read
        }
        return regions_of(graph, readers, copies)

    def allows_nodes(self, region: Region) -> bool:
        return False
