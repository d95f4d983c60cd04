"""Which quantised layers cost more than they would in FP16."""

from collections.abc import Iterable

import onnx_ir as ir

from narrowgauge.common.graphs import name_of
from narrowgauge.common.operators import copied_inputs, only_copies
from narrowgauge.cost.model import GraphCost
from narrowgauge.placement.regions import Region


def _nodes_around(region: Region) -> set[str]:
    """Its readers, and what writes it. A Q moves up through copies, so their writers count too."""
    nodes = {use.node for use in region.reading_inputs}
    values: list[ir.Value | None] = list(region.values)
    while values:
        value = values.pop()
        if value and (writer := value.producer()) and writer not in nodes:
            nodes.add(writer)
            if only_copies(writer):
                values += [writer.inputs[index] for index in copied_inputs(writer)]
    return set(map(name_of, nodes))


def connected_parts(regions: Iterable[Region], quantized: GraphCost) -> list[set[str]]:
    """The sets of nodes that fuse, or pass 8-bit tensors to each other.

    Only floats pass between two parts, so each can go back to FP16 without changing the others.
    """
    part_of: dict[str, set[str]] = {}
    for nodes in (*map(_nodes_around, regions), *(kernel.nodes for kernel in quantized.kernels)):
        merged = set(nodes).union(*(part_of.get(name, ()) for name in nodes))
        part_of.update(dict.fromkeys(merged, merged))
    return list({id(part): part for part in part_of.values()}.values())


def unprofitable_nodes(
    regions: Iterable[Region], quantized: GraphCost, fp16: GraphCost
) -> set[str]:
    parts = connected_parts(regions, quantized)
    return {name for part in parts if quantized.of(part) > fp16.of(part) for name in part}
