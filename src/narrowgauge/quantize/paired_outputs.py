"""Room for a pair on a graph's outputs. A pair goes before a node's input, and they have none."""

from dataclasses import replace

import onnx_ir as ir

from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.quantize.statistics import Statistics


def with_readers_of_outputs(model: ir.Model, statistics: Statistics) -> tuple[ir.Model, Statistics]:
    """A copy with an Identity before each output, and the statistics with the tensors it reads."""
    model = model.clone()
    editor = Editor(model)
    tensors = dict(statistics.tensors)
    for output in [value for value in model.graph.outputs if not value.uses()]:
        name = name_of(output)
        if name in tensors:
            editor.replace_output(output, editor.node("Identity", name, [output], output.dtype))
            tensors[name_of(output)] = tensors[name]
    return model, replace(statistics, tensors=tensors)
