"""The shape of every tensor of a graph, for inputs of a given shape."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from narrowgauge.backends.session import run_on_zeros
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.graph_facts import size_profile
from narrowgauge.common.graphs import activations, fed_inputs, name_of

Shape = tuple[int, ...]


def input_shapes(model: ir.Model, batch: int, size: int = 1) -> dict[str, Shape]:
    """Each input's shape, with `batch` for a dynamic first axis.

    Any other dynamic axis has its usual size if import settled one, and else `size`.
    """
    profile = size_profile(model)
    shapes = {}
    for spec in input_specs(model.graph):
        usual = profile[spec.name][1] if spec.name in profile else [size] * len(spec.shape)
        sizes = zip(spec.shape, [batch, *usual], strict=False)
        shapes[spec.name] = tuple(known or otherwise for known, otherwise in sizes)
    return shapes


def with_shapes(model: ir.Model, inputs: Mapping[str, Shape]) -> ir.Model:
    """A copy in which every activation has a type and a fixed shape."""
    model = model.clone()
    graph = model.graph
    for value in fed_inputs(graph):
        value.shape = ir.Shape(inputs[name_of(value)])
    for node in graph.all_nodes():
        for output in node.outputs:
            output.shape = None
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    unknown = [v for v in activations(graph) if v.shape is None or not v.shape.is_static()]
    if unknown:
        # Inference cannot follow every calculation of a shape, and a run can.
        for value, found in zip(unknown, run_on_zeros(model, unknown, inputs), strict=True):
            array = np.asarray(found)
            value.shape = ir.Shape(array.shape)
            value.type = value.type or ir.TensorType(ir.DataType.from_numpy(array.dtype))
    return model
