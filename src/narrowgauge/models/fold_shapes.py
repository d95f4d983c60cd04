"""Folding the tensors that a graph computes from its input's shape, where only the batch varies.

DINOv2, for one, resizes its position embedding to the image. With a dynamic batch that hides behind
a Shape node, and an engine would repeat it on every run.
"""

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import run_on_zeros
from narrowgauge.common.graph_facts import SELECTING, downstream_of, size_profile
from narrowgauge.common.graphs import Editor, activations, name_of, reads
from narrowgauge.models.shapes import input_shapes

_MOST_VALUES = 2**24


def _from_shapes_alone(graph: ir.Graph) -> list[ir.Value]:
    """The float tensors that activations are combined with, and that no sample can change."""
    data = set(activations(graph))
    varying = downstream_of(graph, SELECTING)
    from_shapes: set[ir.Value] = set()
    for node in graph:
        if not varying.isdisjoint(reads(node)):
            varying.update(node.outputs)
        elif node.op_type == "Shape" or not from_shapes.isdisjoint(node.inputs):
            from_shapes.update(set(node.outputs) - data)
    return [
        value
        for node in graph
        for value in node.outputs
        if value in from_shapes and value.type == ir.TensorType(ir.DataType.FLOAT)
        if any(not data.isdisjoint(reader.outputs) for reader in value.consumers())
    ]


def fold_shape_constants(model: ir.Model) -> None:
    if size_profile(model) or not (values := _from_shapes_alone(model.graph)):
        return
    runs = (run_on_zeros(model, values, input_shapes(model, batch)) for batch in (1, 2))
    editor = Editor(model)
    for value, for_one, for_two in zip(values, *runs, strict=True):
        if for_one.size <= _MOST_VALUES and np.array_equal(for_one, for_two):
            constant = editor.constant(f"{name_of(value)}_folded", for_one)
            for node, index in list(value.uses()):
                node.replace_input_with(index, constant)
    editor.finish()
