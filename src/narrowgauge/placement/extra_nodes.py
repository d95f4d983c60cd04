"""`calibration.extra_nodes`: the least error with every layer in INT8, whatever it costs."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, data_uses
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region, regions_of


class WithExtraNodes(Placement):
    """The placement in which only a layer's input gets a pair, and any node may be added."""

    minds_cost = False
    allows_pads = True
    allows_nodes_after_gelu = True
    spares_transposes = False

    def eligible(self, layers: Sequence[Layer]) -> list[Layer]:
        return list(layers)

    def readers(self, graph: ir.Graph, layers: Collection[ir.Node]) -> set[Use]:
        """The layers, and the residual Adds that read the same tensors."""
        data = set(activations(graph))
        uses = {use for layer in layers if layer.inputs[0] for use in data_uses(layer.inputs[0])}
        additions = {use for use in uses if use.node.op_type == "Add" and use.node.graph is graph}
        skips = {use for use in additions if data.issuperset(use.node.inputs)}
        return skips | {Use(layer, 0) for layer in layers}

    def regions(self, graph: ir.Graph, readers: Collection[Use]) -> list[Region]:
        return regions_of(graph, readers, copies=())

    def allows_nodes(self, region: Region) -> bool:
        return True
