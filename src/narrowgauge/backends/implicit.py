"""A Q/DQ graph as DLA takes it: the same model in floats, and a scale for each tensor."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import (
    MULTIPLYING,
    Editor,
    activations,
    name_of,
    operand,
    producer,
)
from narrowgauge.common.operators import copied_inputs, is_inside_kernel, only_copies


@dataclass(frozen=True)
class ImplicitModel:
    model: ir.Model  # its weights lie on their INT8 levels, so TensorRT's rounding keeps them
    scales: dict[str, float]
    float_layers: list[str]  # those that have scales on both sides, and must still not be INT8


def _float_weights(dequantizer: ir.Node, integers: np.ndarray) -> np.ndarray:
    scales = operand(dequantizer, 1)
    assert scales is not None
    shape = [1] * integers.ndim
    shape[dequantizer.attributes.get_int("axis", 1) % integers.ndim] = -1
    return np.asarray(integers * scales.reshape(shape))


def _spread(graph: ir.Graph, scales: dict[ir.Value, float]) -> None:
    """Give a scale to the tensors on which it changes nothing, so that no node lacks one."""
    data = set(activations(graph))
    for node in reversed(graph):
        after = next((scales[value] for value in node.outputs if value in scales), None)
        for index, value in enumerate(node.inputs):
            if after is None or value is None or value not in data:
                continue
            is_copied = only_copies(node) and index in copied_inputs(node)
            if is_inside_kernel(value) or (is_copied and len(value.uses()) == 1):
                scales.setdefault(value, after)
    for node in filter(only_copies, graph):
        before = {scales.get(node.inputs[index]) for index in copied_inputs(node)}  # type: ignore[arg-type]
        if len(before) == 1 and (shared := before.pop()):
            scales.update({value: scales.get(value, shared) for value in node.outputs})


def implicit_form(quantized: ir.Model) -> ImplicitModel:
    model = quantized.clone()
    graph = model.graph
    editor = Editor(model)
    layers = [node for node in graph if node.op_type in MULTIPLYING]
    unrounded = [n for n in layers if getattr(producer(n, 1), "op_type", "") != "DequantizeLinear"]
    scales: dict[ir.Value, float] = {}
    for node in [each for each in graph if each.op_type == "DequantizeLinear"]:
        quantizer = producer(node, 0)
        integers = operand(node, 0)
        if integers is not None:
            plain = editor.constant(f"{node.name}_float", _float_weights(node, integers))
        else:
            assert quantizer is not None
            assert quantizer.inputs[0] is not None
            plain = quantizer.inputs[0]
            scales[plain] = float(np.asarray(operand(node, 1)))
        editor.redirect(node.outputs[0], plain, list(node.outputs[0].uses()))
    # An output's pair is followed by an Identity, which DLA does not have.
    for node in [each for each in graph if each.op_type == "Identity"]:
        source = node.inputs[0]
        if node.outputs[0].is_graph_output() and source is not None and source.producer():
            editor.replace_output(node.outputs[0], source)
    editor.finish()
    _spread(graph, scales)
    return ImplicitModel(
        model,
        {name_of(value): scales[value] for value in activations(graph) if value in scales},
        [name_of(n) for n in unrounded if n.inputs[0] in scales and n.outputs[0] in scales],
    )
