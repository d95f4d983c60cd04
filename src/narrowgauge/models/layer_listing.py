"""The layer table that `inspect` prints."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from tabulate import tabulate

from narrowgauge.common.graphs import MULTIPLYING, dimensions, fed_inputs
from narrowgauge.common.model_input import shape_text
from narrowgauge.common.plugins import declare_plugin_domains
from narrowgauge.models.cost import node_cost
from narrowgauge.models.darknet.network import DarknetLayer

_HEADINGS = ["index", "layer", "input", "output", "offset", "parameters", "multiply-accumulates"]


class Row(NamedTuple):
    layer: str
    input: str
    output: str
    parameters: int
    multiply_accumulates: int | None  # None where the shapes are not known


def darknet_rows(layers: Sequence[DarknetLayer]) -> list[Row]:
    return [
        Row(
            each.section.kind,
            shape_text(each.input),
            shape_text(each.output),
            each.parameters,
            each.multiply_accumulates,
        )
        for each in layers
    ]


def wts_rows(entries: Mapping[str, np.ndarray]) -> list[Row]:
    return [Row(name, "?", "?", values.size, None) for name, values in entries.items()]


def onnx_rows(model: ir.Model) -> list[Row]:
    """A dynamic batch counts as 1. This changes `model`."""
    for value in (each for each in fed_inputs(model.graph) if each.shape):
        batch, *sample = dimensions(value)
        value.shape = ir.Shape([batch or 1, *sample])
    for value in model.graph.outputs:
        value.shape = None
    declare_plugin_domains(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.ShapeInferencePass(strict_mode=False)(model)
    rows = []
    counted: set[ir.Value] = set()
    for node in model.graph:
        inputs = [value for value in node.inputs if value is not None]
        stored = {v: v.const_value for v in inputs if v.const_value and v not in counted}
        counted.update(stored)
        parameters = sum(t.size for t in stored.values() if t.dtype != ir.DataType.INT64)
        first, output = (
            dimensions(values[0]) if values else [] for values in (inputs, node.outputs)
        )
        cost: int | None = 0
        if node.op_type in MULTIPLYING:
            shapes = [
                [size or 0 for size in each] for each in (first, dimensions(inputs[1]), output)
            ]
            cost = node_cost(node, *shapes) if all(shapes) and all(map(all, shapes)) else None
        name = f"{node.op_type} {node.name or ''}"[:48]
        rows.append(
            Row(name, shape_text(first) or "?", shape_text(output) or "?", parameters, cost)
        )
    return rows


def listing(rows: Sequence[Row]) -> str:
    offsets = [0, *itertools.accumulate(row.parameters for row in rows)]
    costs = [row.multiply_accumulates for row in rows]
    total = None if None in costs else sum(filter(None, costs))
    table = [[index, *row[:3], offsets[index], *row[3:]] for index, row in enumerate(rows)]
    table.append(["", "total", "", "", "", offsets[-1], total])
    return str(tabulate(table, _HEADINGS, "plain", intfmt=",", missingval="?", numalign="right"))
