"""An FP16 model as the FP32 model with the same weights, inputs and outputs."""

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, fed_inputs

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
# The attributes in which a node names the type that it gives.
_TYPE_ATTRIBUTES = ("to", "dtype")


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype == HALF:
            node.attributes[name] = ir.AttrTensor(name, _widened(attribute.as_tensor()))
        elif name in _TYPE_ATTRIBUTES and attribute.value == HALF:
            node.attributes[name] = ir.AttrInt64(name, SINGLE)


def widen(model: ir.Model) -> None:
    """Make all of a model's FP16 arithmetic FP32. Casts keep its inputs and outputs as they are."""
    graph = model.graph
    half_inputs = [value for value in fed_inputs(graph) if value.dtype == HALF]
    half_outputs = [value for value in graph.outputs if value.dtype == HALF]
    for each in model.graphs():
        made = [output for node in each for output in node.outputs]
        for value in (*each.inputs, *each.initializers.values(), *made):
            if value.const_value is not None and value.const_value.dtype == HALF:
                value.const_value = _widened(value.const_value)
            if value.dtype == HALF and value not in half_inputs:
                value.type = ir.TensorType(SINGLE)
        for node in each:
            _widen_attributes(node)
    editor = Editor(model)
    for value in half_inputs:
        readers = list(value.uses())
        editor.redirect(value, editor.cast(value, SINGLE), readers)
    for value in half_outputs:
        editor.replace_output(value, editor.cast(value, HALF))
    if half_inputs or half_outputs:
        editor.finish()
