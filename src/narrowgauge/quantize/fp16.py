"""The FP16 graph, with the inputs and outputs of the FP32 one."""

import logging
from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir

from narrowgauge.common.graph_facts import SELECTING, downstream_of
from narrowgauge.common.graphs import MULTIPLYING, Editor, activations, constant, name_of, operand
from narrowgauge.common.operators import CLAMPS
from narrowgauge.common.plugins import is_plugin
from narrowgauge.cost.norms import norm_nodes
from narrowgauge.quantize.number_formats import NumberFormat, format_stored_as
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.underflow import underflowing_nodes

log = logging.getLogger(__name__)
HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
LARGEST_HALF = float(np.finfo(np.float16).max)
# Calibration sees a sample of the inputs, so activations get room to grow.
HEADROOM = 2.0
LEAST_NORMAL_HALF = float(np.finfo(np.float16).tiny)
# Below FP16's normal numbers precision fades. At this scale, five bits of it are left.
LEAST_HALF_SCALE = 2.0**-19
# QuantizeLinear and DequantizeLinear take FP16 from this opset on.
HALF_SCALES_OPSET = 19
_PAIR = ("QuantizeLinear", "DequantizeLinear")


def is_half_scale(scale: float, number_format: NumberFormat) -> bool:
    """Whether FP16 can hold this scale, and every level multiplied by it."""
    return LEAST_HALF_SCALE <= scale <= LARGEST_HALF / -number_format.lowest


def half_weights(
    integers: np.ndarray, scales: np.ndarray, number_format: NumberFormat
) -> tuple[np.ndarray, np.ndarray]:
    """Weights whose scales FP16 holds exactly. `scales` is shaped to multiply `integers`.

    A channel that is tiny beside the layer's largest gets a coarser scale, and smaller integers.
    """
    largest = float(scales.max())
    if not is_half_scale(largest, number_format):
        return integers, scales
    if number_format.is_floating:
        # A power of two changes only the levels' exponents, and so rounds nothing again.
        raised = 2 ** np.ceil(np.log2(np.maximum(LEAST_NORMAL_HALF / scales, 1)))
        stored = (scales * raised).astype(np.float16).astype(np.float32)
        return number_format.stored_weights(integers / raised), stored
    floor = LEAST_NORMAL_HALF if largest >= 4 * LEAST_NORMAL_HALF else largest / 16
    stored = np.maximum(scales, floor).astype(np.float16).astype(np.float32)
    return number_format.stored_weights(integers * (scales / stored)), stored


def _type_variables(node: ir.Node, opset: int) -> tuple[list[str | None], list[str | None]]:
    """For each input and output, the schema's type variable if that may be FP16."""
    if is_plugin(node):  # nothing tells whether it has FP16 kernels
        return [None] * len(node.inputs), [None] * len(node.outputs)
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


def _is_beyond_half(value: ir.Value, statistics: Statistics) -> bool:
    """Whether a tensor would overflow FP16, or an activation would fade away in it."""
    if (array := constant(value)) is not None:
        return bool(np.abs(array[np.isfinite(array)]).max(initial=0) > LARGEST_HALF)
    if (observed := statistics.tensors.get(name_of(value))) is not None:
        return observed.peak * HEADROOM > LARGEST_HALF or 0 < observed.peak < LEAST_NORMAL_HALF
    # What only a ReLU or a Clip reads was observed after it.
    clamped = (node.outputs[0] for node in value.consumers() if node.op_type in CLAMPS)
    return any(_is_beyond_half(each, statistics) for each in clamped)


def _after_last_selection(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that finish the few rows which a TopK or NMS has picked, with no layer to come.

    FP16 would round the pixels of a large image, and class numbers. A node that also reads other
    floats is left out, so that no large tensor is cast for it.
    """
    selected = downstream_of(graph, SELECTING)
    candidates = set(activations(graph)) - selected
    before_a_layer: set[ir.Node] = set()
    found = set()
    for node in reversed(graph):
        reads_candidates = any(v in candidates and v.dtype == SINGLE for v in node.inputs if v)
        if node.op_type in MULTIPLYING or not before_a_layer.isdisjoint(node.successors()):
            before_a_layer.add(node)
        elif not selected.isdisjoint(node.inputs) and not reads_candidates:
            found.add(node)
    return found


def _half_nodes(
    graph: ir.Graph, statistics: Statistics, only: Collection[str] | None
) -> set[ir.Node]:
    """Shape arithmetic, control flow, sequences and whatever FP16 cannot hold stay in FP32."""
    data = set(activations(graph))
    chosen = set()
    exact = _after_last_selection(graph) | norm_nodes(graph)
    underflowing = underflowing_nodes(graph, statistics)
    for node in (node for node in graph if only is None or node.name in only):
        if node in exact:
            continue
        has_subgraph = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        # By its name, since a change of opset drops the types of sequences.
        has_sequence = "Sequence" in node.op_type or any(
            isinstance(v.type, ir.SequenceType) for v in (*node.inputs, *node.outputs) if v
        )
        if (
            has_subgraph
            or has_sequence
            or (data.isdisjoint(node.inputs) and node.op_type not in _PAIR)
        ):
            continue
        if node.op_type in _PAIR and not _has_half_scales(node):
            log.info("%s stays in FP32, since FP16 cannot hold its scale", node.name)
            continue
        if node in underflowing:
            log.info("%s stays in FP32, since FP16 would round a small value to zero", node.name)
            continue
        floats = [v for v in (*node.inputs, *node.outputs) if v is not None and v.dtype == SINGLE]
        if beyond := next((value for value in floats if _is_beyond_half(value, statistics)), None):
            log.info("%s stays in FP32, since FP16 cannot hold %s", node.name, beyond.name)
        else:
            chosen.add(node)
    return _with_pairs_alike(graph, chosen)


def _has_half_scales(node: ir.Node) -> bool:
    scales = operand(node, 1)
    zero_point = operand(node, 2)
    if scales is None or zero_point is None:
        return False
    return is_half_scale(float(scales.max()), format_stored_as(zero_point.dtype))


def _with_pairs_alike(graph: ir.Graph, half_nodes: set[ir.Node]) -> set[ir.Node]:
    """Keep a Q, its DQ and their layers in one type: a Cast between them would undo the INT8."""
    groups = []
    for node in (node for node in graph if node.op_type == "DequantizeLinear"):
        layers = [reader for reader in node.successors() if reader.op_type in MULTIPLYING]
        groups.append({node, *node.predecessors(), *layers})
    while mixed := [g for g in groups if not g <= half_nodes and not g.isdisjoint(half_nodes)]:
        half_nodes = half_nodes.difference(*mixed)
    return half_nodes


def to_fp16(
    model: ir.Model, statistics: Statistics, only: Collection[str] | None = None
) -> ir.Model:
    """Convert all nodes, or `only` those of these names."""
    model = model.clone()
    graph = model.graph
    editor = Editor(model)
    half_nodes = _half_nodes(graph, statistics, only)
    narrowed: set[ir.Value] = set()
    copies: dict[ir.Value, ir.Value] = {}

    def in_type(value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype == dtype:
            return value
        # An FP16 model's input was widened on import, and need not be cast there and back.
        maker = value.producer()
        source = maker.inputs[0] if maker and maker.op_type == "Cast" else None
        if source is not None and source.is_graph_input() and source.dtype == dtype == HALF:
            return source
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
        if node.op_type == "LayerNormalization":
            node.attributes.pop("stash_type", None)  # so that it sums in FP32
        halved = set()
        for index, value in enumerate(node.inputs):
            if value is not None and (value.dtype == SINGLE or value in narrowed):
                variable = reads[index] if node in half_nodes else None
                node.replace_input_with(index, in_type(value, HALF if variable else SINGLE))
                halved.add(variable)
        for variable, output in zip(writes, node.outputs, strict=True):
            # From opset 23 the schema gives a DQ's output a type of its own.
            is_dequantized = node.op_type == "DequantizeLinear" and node in half_nodes
            if is_dequantized or (variable and variable in halved):
                output.type = ir.TensorType(HALF)
                narrowed.add(output)
    for output in [value for value in graph.outputs if value in narrowed]:
        editor.replace_output(output, in_type(output, SINGLE))
    editor.finish()
    return model
