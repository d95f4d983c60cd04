"""What a graph says of itself, beside its arithmetic: metadata, sizes and kinds of output."""

import ast
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from narrowgauge.common.graphs import activations, dimensions, name_of, reads
from narrowgauge.common.plugins import NMS_PLUGINS

# The data decides the size of these operators' outputs.
DATA_SIZED = ("NonMaxSuppression", "NonZero", "Unique", "Compress")
SELECTING = ("TopK", *NMS_PLUGINS, *DATA_SIZED)
_PROFILE_KEY = "narrowgauge.shapes"
# For each input whose size may vary: its least, usual and most shape, without the batch.
Profile = Mapping[str, list[list[int]]]


def downstream_of(graph: ir.Graph, op_types: Collection[str]) -> set[ir.Value]:
    """The activations that depend on an operator of these types."""
    data = set(activations(graph))
    found: set[ir.Value] = set()
    for node in graph:
        inner = ir.traversal.RecursiveGraphIterator([node])  # type: ignore[arg-type]
        if any(each.op_type in op_types for each in inner) or not found.isdisjoint(reads(node)):
            found.update(data.intersection(node.outputs))
    return found


def size_profile(model: ir.Model) -> Profile:
    """The sizes that import settled. They travel in the graph, so that any builder finds them."""
    profile: Profile = json.loads(model.metadata_props.get(_PROFILE_KEY, "{}"))
    return profile


def set_size_profile(model: ir.Model, profile: Profile) -> None:
    model.metadata_props.pop(_PROFILE_KEY, None)
    if profile:
        model.metadata_props[_PROFILE_KEY] = json.dumps(profile)


def literal(metadata: Mapping[str, str], key: str) -> Any:
    """A value that an exporter wrote as Python text, as Ultralytics does, or else `None`."""
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def class_names(metadata: Mapping[str, str]) -> list[str]:
    names = literal(metadata, "names")
    if isinstance(names, dict):
        return [str(names.get(label, label)) for label in range(len(names))]
    return list(map(str, names)) if isinstance(names, list) else []


@dataclass(frozen=True)
class GraphFacts:
    metadata: Mapping[str, str] = field(default_factory=dict)
    # These are names of outputs.
    selected: frozenset[str] = frozenset()  # picked from candidates, by TopK or NMS
    data_sized: frozenset[str] = frozenset()  # of a size that the data decides
    rows: frozenset[str] = frozenset()  # data-sized along the first axis, and so with no batch
    varying: frozenset[str] = frozenset()  # of a size that may differ between samples

    @classmethod
    def of(cls, model: ir.Model) -> "GraphFacts":
        graph = model.graph
        if not any(node.op_type in SELECTING for node in graph.all_nodes()):
            every = map(name_of, graph.outputs) if size_profile(model) else ()
            return cls(dict(model.metadata_props), varying=frozenset(every))
        selected = downstream_of(graph, SELECTING).intersection(graph.outputs)
        after_sizing = downstream_of(graph, DATA_SIZED).intersection(graph.outputs)
        batches = [value.shape[0] for value in graph.inputs if value.shape]
        rows = {
            value
            for value in after_sizing
            if not value.shape or (dimensions(value)[0] is None and value.shape[0] not in batches)
        }
        data_sized = rows | {value for value in after_sizing if None in dimensions(value)[1:]}
        varying = graph.outputs if size_profile(model) else data_sized
        names = (frozenset(map(name_of, each)) for each in (selected, data_sized, rows, varying))
        return cls(dict(model.metadata_props), *names)
