"""A scheme's rounding, spelt out in the float graph, for measuring what it does.

Every tensor keeps its meaning, so any part of the graph will do and any tensor can be watched. The
graph that is deployed computes the same, with the rescaling and shifting folded away.
"""

from collections.abc import Collection

import onnx_ir as ir

from narrowgauge.common.graphs import Editor, Use, name_of
from narrowgauge.placement.layers import Layer, weighted_layers
from narrowgauge.quantize.biases import add_to_layer
from narrowgauge.quantize.nodes import off_grid, onto_grid, pair
from narrowgauge.quantize.scheme import Grid, Scheme, Weights


def _dequantize(editor: Editor, layer: Layer, weights: Weights, grid: Grid, alone: bool) -> None:
    values = weights.integers * layer.per_output_channel(weights.scales)
    correction = weights.correction
    if grid.offsets is not None and correction is not None:
        offsets = layer.per_input_channel(grid.offsets)
        correction = correction - layer.summed_by_output(values * offsets)
    if grid.factors is not None:
        values *= layer.per_input_channel(grid.factors)
    if alone and weights.weight_makeup is not None:
        values -= weights.weight_makeup
    if alone and weights.bias_makeup is not None and correction is not None:
        correction = correction - weights.bias_makeup
    editor.set_constant(layer.node, 1, f"{layer.name}_weights", values)
    if correction is not None:
        add_to_layer(editor, layer, correction)


def simulated(
    model: ir.Model, scheme: Scheme, other_readers: Collection[Use] = (), *, alone: bool = False
) -> ir.Model:
    """A copy of the model that rounds as the scheme says.

    `other_readers` are the inputs that read a pair, beside those of the scheme's layers.

    Layers that are `alone` have no errors of earlier ones to make up for.
    """
    model = model.clone()
    editor = Editor(model)
    layers = [layer for layer in weighted_layers(model.graph) if layer.name in scheme.layers]
    readers = {(use.node.name, use.idx) for use in other_readers}
    readers.update((layer.name, 0) for layer in layers)
    rounded: dict[ir.Value, ir.Value] = {}
    for node in list(model.graph):
        for index, value in enumerate(node.inputs):
            if value is None or (node.name, index) not in readers:
                continue
            if value not in rounded:
                grid = scheme.grids[name_of(value)]
                stored = onto_grid(editor, value, grid.factors, grid.offsets)
                read = pair(editor, stored, grid)
                rounded[value] = off_grid(editor, read, grid.factors, grid.offsets)
            node.replace_input_with(index, rounded[value])
    for layer in layers:
        weights = scheme.layers[layer.name]
        _dequantize(editor, layer, weights, scheme.grids[weights.tensor], alone)
    editor.finish()
    return model
