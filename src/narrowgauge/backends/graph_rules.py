"""TensorRT's rules for Q/DQ graphs. It refuses some breaches, and silently runs others in float."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import (
    MULTIPLYING,
    activations,
    channel_axis,
    constant,
    name_of,
    producer,
)
from narrowgauge.common.operators import VIEWS

# FP16's subnormal numbers are all above this, and TensorRT takes them as scales.
_LEAST_SCALE = np.finfo(np.float32).tiny
_REARRANGING = VIEWS | {"Cast", "Transpose"}
_SIGNED_TYPES = {ir.DataType.INT8, ir.DataType.FLOAT8E4M3FN}


def dequantizer_of(layer: ir.Node, index: int) -> ir.Node | None:
    """The DQ of a layer's input. TensorRT sees through what only rearranges it.

    PyTorch puts a Transpose after the DQ of a MatMul's weights.
    """
    source = producer(layer, index)
    while source and source.op_type in _REARRANGING:
        source = producer(source, 0)
    return source if source and source.op_type == "DequantizeLinear" else None


def _layers(graph: ir.Graph) -> Iterator[tuple[ir.Node, ir.Node | None, ir.Node | None]]:
    """The layers that are meant for INT8, with the DQ of each input.

    A float layer may read a tensor that was quantised for another layer's sake.
    """
    found = {
        node: (dequantizer_of(node, 0), dequantizer_of(node, 1))
        for node in graph
        if node.op_type in MULTIPLYING
    }
    partly = {node for node, pair in found.items() if pair.count(None) == 1}
    for node, (first, second) in found.items():
        sole = (first or second) if node in partly else None
        if (first and second) or (sole and partly.issuperset(sole.successors())):
            yield node, first, second


def quantized_layers(graph: ir.Graph, *, is_implicit: bool = False) -> list[str]:
    """The layers that the graph asks, wholly or in part, to have in 8 bits."""
    return [name_of(node) for node, _, second in _layers(graph) if second or not is_implicit]


def fallback_warnings(
    quantized: list[str], precisions: Mapping[str, str], wanted: str = "int8"
) -> list[str]:
    got = {name: precisions.get(name, "unknown") for name in quantized}
    lists = {
        "run in float": [name for name in got if got[name] not in (wanted, "unknown")],
        f"are not shown to run in {wanted.upper()}": [
            name for name in got if got[name] == "unknown"
        ],
    }
    return [
        f"{len(names)} quantised layers {fate}: {', '.join(names)}. They lose accuracy and may "
        "gain no speed; see build.log, and calibration.exclude."
        for fate, names in lists.items()
        if names
    ]


def parameter_faults(node: ir.Node, is_activation: bool) -> Iterator[str]:
    """What is wrong with the scale, the zero point or the type of a Q or a DQ."""
    scale = constant(node.inputs[1])
    zero = constant(node.inputs[2]) if len(node.inputs) > 2 else None
    stored = constant(node.inputs[0])
    if scale is None:
        yield "its scale is not a constant"
    elif not (np.isfinite(scale) & (scale.astype(np.float32) >= _LEAST_SCALE)).all():
        yield "a scale is zero, negative, denormal, infinite or NaN"
    elif is_activation and scale.size > 1:
        yield "an activation has a scale for each channel, so its layer would run in float"
    if stored is not None and stored.dtype == np.int32:
        yield "it holds int32, and biases must stay float"
    elif zero is None:
        integers = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
        # From opset 21, an attribute gives the type in place of a zero point.
        named = node.attributes.get_int("output_dtype", 0)
        if not _SIGNED_TYPES & {named, integers and integers.dtype}:
            yield "it has no zero point, which is uint8 in ONNX and int8 in TensorRT"
    elif zero.astype(np.float32).any():
        yield "its zero point is not 0"
    elif zero.dtype == np.uint8:
        yield "it is uint8, which TensorRT would replace with int8"
    source = None if node.inputs[0] is None else node.inputs[0].producer()
    if source and source.op_type == "QuantizeLinear" and scale is not None:
        other = constant(source.inputs[1])
        if other is not None and not np.array_equal(other, scale, equal_nan=True):
            yield f"its scale differs from that of {source.name!r}"


def axis_fault(layer: ir.Node, dequantizer: ir.Node) -> str | None:
    """What is wrong with the axis of the DQ that gives a layer its constant weights."""
    scale = constant(dequantizer.inputs[1])
    weights = layer.inputs[1]
    rank = len(weights.shape or ()) if weights else 0
    wanted = channel_axis(layer, rank)
    if scale is None or scale.size == 1 or not rank or wanted is None:
        return None
    step = producer(layer, 1)
    while step and step is not dequantizer:
        if step.op_type == "Transpose":
            wanted = (step.attributes.get_ints("perm") or range(rank)[::-1])[wanted]
        elif step.op_type not in ("Cast", "Identity"):
            return None  # a Reshape may split or join the axis
        step = producer(step, 0)
    axis = dequantizer.attributes.get_int("axis", 1)
    if axis % rank == wanted:
        return None
    return f"its weights' scales are on axis {axis} and not {wanted}, so it would run in float"


def rule_faults(graph: ir.Graph, *, is_implicit: bool = False) -> list[str]:
    """`is_implicit` is for DLA, where a float layer too reads what the layer before has rounded."""
    data = set(activations(graph))
    faults = []
    for node in graph:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            found = parameter_faults(node, node.inputs[0] in data)
            faults += [f"{node.op_type} {node.name!r}: {fault}" for fault in found]
    for node, first, second in _layers(graph):
        place = f"{node.op_type} {node.name!r}"
        if (first is None) != (second is None) and not is_implicit:
            faults.append(f"{place}: only one of its inputs is quantised, so it would run in float")
        if second and node.inputs[1] not in data and (fault := axis_fault(node, second)):
            faults.append(f"{place}: {fault}")
    return faults
