"""An FP16 model as the FP32 model with the same weights, inputs and outputs."""

import onnx_ir as ir

from narrowgauge.common.graphs import Editor, fed_inputs, widen_attributes, widened

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen(model: ir.Model) -> None:
    """Make all of a model's FP16 arithmetic FP32. Casts keep its inputs and outputs as they are."""
    graph = model.graph
    half_inputs = [value for value in fed_inputs(graph) if value.dtype == HALF]
    half_outputs = [value for value in graph.outputs if value.dtype == HALF]
    for each in model.graphs():
        made = [output for node in each for output in node.outputs]
        for value in (*each.inputs, *each.initializers.values(), *made):
            if value.const_value is not None and value.const_value.dtype == HALF:
                value.const_value = widened(value.const_value)
            if value.dtype == HALF and value not in half_inputs:
                value.type = ir.TensorType(SINGLE)
        for node in each:
            widen_attributes(node)
    editor = Editor(model)
    for value in half_inputs:
        readers = list(value.uses())
        editor.redirect(value, editor.cast(value, SINGLE), readers)
    for value in half_outputs:
        editor.replace_output(value, editor.cast(value, HALF))
    if half_inputs or half_outputs:
        editor.finish()
