"""The tensors that are held in int8, grouped by the scale that they must share."""

from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from narrowgauge.common.graphs import Use, data_uses, name_of
from narrowgauge.common.operators import copied_inputs, only_copies

# TensorRT moves a Q up through a plain chain of copies. These read a pair to be sure of int8.
_PAIRED_COPIES = ("Concat", "Pad", "Resize", "Split")


@dataclass(eq=False)
class Region:
    """Tensors that hold the same integers, since the nodes between them only copy."""

    values: list[ir.Value] = field(default_factory=list)  # in the graph's order
    copies: set[ir.Node] = field(default_factory=set)
    # The inputs of other nodes that read each tensor's pair. Only these tensors need a range.
    readers: dict[ir.Value, list[Use]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(map(name_of, self.readers))

    @property
    def reading_inputs(self) -> list[Use]:
        return [use for uses in self.readers.values() for use in uses]

    @property
    def sources(self) -> list[ir.Value]:
        """The tensors that are computed, and not copied from others of the region."""
        return [value for value in self.values if value.producer() not in self.copies]

    def int8_uses(self, value: ir.Value) -> list[Use]:
        readers = self.readers.get(value, [])
        return [use for use in data_uses(value) if use in readers or use.node in self.copies]

    def is_only_int8(self, value: ir.Value) -> bool:
        """Whether nothing reads the tensor before it is rounded and saturated."""
        return not value.is_graph_output() and self.int8_uses(value) == data_uses(value)

    def pairs(self) -> Iterator[tuple[ir.Value, list[Use]]]:
        """Each tensor that gets a Q/DQ pair, with the inputs that read the pair."""
        for value in self.values:
            uses = self.int8_uses(value)
            if value in self.readers or len(uses) > 1 or uses[0].node.op_type in _PAIRED_COPIES:
                yield value, uses


def is_read_in_int8(value: ir.Value, readers: Container[Use], copies: Container[ir.Node]) -> bool:
    """Whether all that reads a tensor is among the readers of pairs and the int8 copies."""
    uses = data_uses(value)
    is_int8 = all(use in readers or use.node in copies for use in uses)
    return bool(uses) and is_int8 and not value.is_graph_output()


def can_copy_int8(
    node: ir.Node,
    data: Container[ir.Value],
    readers: Container[Use],
    copies: Container[ir.Node],
) -> bool:
    """Whether a node copies float activations that only int8 readers want."""
    if not only_copies(node):
        return False
    inputs = [node.inputs[index] for index in copied_inputs(node)]
    return all(value in data for value in inputs) and all(
        is_read_in_int8(value, readers, copies) for value in node.outputs
    )


def int8_copies(
    graph: ir.Graph, data: Container[ir.Value], readers: Container[Use], but: Container[str] = ()
) -> set[ir.Node]:
    copies: set[ir.Node] = set()
    for node in reversed(graph):
        if node.op_type not in but and can_copy_int8(node, data, readers, copies):
            copies.add(node)
    return copies


def regions_of(
    graph: ir.Graph, readers: Collection[Use], copies: Collection[ir.Node]
) -> list[Region]:
    """The regions that `copies` join, in the order in which they begin."""
    region_of: dict[ir.Value, Region] = {}
    for node in copies:
        inputs = [node.inputs[index] for index in copied_inputs(node)]
        merged = Region(copies={node})
        for value in filter(None, [*inputs, *node.outputs]):
            earlier = region_of.get(value) or Region([value])
            if earlier is not merged:
                merged.copies |= earlier.copies
                merged.values += earlier.values
                region_of.update(dict.fromkeys(earlier.values, merged))
    for region in region_of.values():
        region.values.clear()

    regions: dict[Region, None] = {}
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        uses = [use for use in data_uses(value) if use in readers]
        if uses or value in region_of:
            region = region_of.get(value) or Region()
            region.values.append(value)
            if uses:
                region.readers[value] = uses
            regions[region] = None
    return list(regions)
