"""The FP16 graph, with FP32 inputs and outputs."""

import logging
from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir

from narrowgauge.graphs import Editor, activations, constant, name_of
from narrowgauge.quantize.statistics import Statistics

log = logging.getLogger(__name__)
HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
LARGEST_HALF = float(np.finfo(np.float16).max)
# Calibration sees a sample of the inputs, so activations get room to grow.
HEADROOM = 2.0


def _type_variables(node: ir.Node, opset: int) -> tuple[list[str | None], list[str | None]]:
    """For each input and output, the schema's type variable if that may be FP16."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    allowed = {
        constraint.type_param_str
        for constraint in schema.type_constraints
        if "tensor(float16)" in constraint.allowed_type_strs
    }

    def variables(
        formals: list[onnx.defs.OpSchema.FormalParameter], count: int
    ) -> list[str | None]:
        names = (formals[min(index, len(formals) - 1)].type_str for index in range(count))
        return [name if name in allowed else None for name in names]

    return (
        variables(list(schema.inputs), len(node.inputs)),
        variables(list(schema.outputs), len(node.outputs)),
    )


def _overflows(value: ir.Value, statistics: Statistics) -> bool:
    if (array := constant(value)) is not None:
        return bool(np.abs(array[np.isfinite(array)]).max(initial=0) > LARGEST_HALF)
    observed = statistics.tensors.get(name_of(value))
    return observed is not None and observed.peak * HEADROOM > LARGEST_HALF


def _half_nodes(
    graph: ir.Graph, statistics: Statistics, only: Collection[str] | None
) -> set[ir.Node]:
    """Shape arithmetic, control flow and whatever would overflow stay in FP32."""
    data = set(activations(graph))
    chosen = set()
    for node in (node for node in graph if only is None or node.name in only):
        has_subgraph = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        if has_subgraph or data.isdisjoint(node.inputs):
            continue
        floats = [v for v in (*node.inputs, *node.outputs) if v is not None and v.dtype == SINGLE]
        if large := next((value for value in floats if _overflows(value, statistics)), None):
            log.info("%s stays in FP32, since %s would overflow FP16", node.name, large.name)
        else:
            chosen.add(node)
    return chosen


def to_fp16(
    model: ir.Model, statistics: Statistics, only: Collection[str] | None = None
) -> ir.Model:
    """Convert all nodes, or `only` those of these names."""
    model = model.clone()
    graph, editor = model.graph, Editor(model)
    half_nodes = _half_nodes(graph, statistics, only)
    narrowed: set[ir.Value] = set()
    copies: dict[ir.Value, ir.Value] = {}

    def in_type(value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype == dtype:
            return value
        if value not in copies:
            array = constant(value)
            copies[value] = (
                editor.cast(value, dtype)
                if array is None
                else editor.constant(f"{value.name}_float16", array.astype(np.float16))
            )
        return copies[value]

    for node in list(graph.all_nodes()):
        reads, writes = _type_variables(node, model.opset_imports[""])
        halved = set()
        for index, value in enumerate(node.inputs):
            if value is not None and (value.dtype == SINGLE or value in narrowed):
                variable = reads[index] if node in half_nodes else None
                node.replace_input_with(index, in_type(value, HALF if variable else SINGLE))
                halved.add(variable)
        for variable, output in zip(writes, node.outputs, strict=True):
            if variable and variable in halved:
                output.type = ir.TensorType(HALF)
                narrowed.add(output)
    for output in [value for value in graph.outputs if value in narrowed]:
        editor.replace_output(output, in_type(output, SINGLE))
    editor.finish()
    return model
