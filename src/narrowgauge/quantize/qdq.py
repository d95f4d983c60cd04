"""A scheme as Q/DQ nodes that TensorRT takes: symmetric int8, per-channel weights, float bias."""

import numpy as np
import onnx_ir as ir

from narrowgauge.graphs import Editor, constant, name_of
from narrowgauge.quantize.placement import Layer, by_input, skip_branches, weighted_layers
from narrowgauge.quantize.scheme import Grid, Scheme, Weights

FLOAT = ir.DataType.FLOAT
Pads = tuple[int, ...]


def _parameters(editor: Editor, name: str, scale: np.ndarray) -> list[ir.Value]:
    # The zero point is spelt out, since leaving it off means uint8 in ONNX.
    return [
        editor.constant(f"{name}_scale", scale),
        editor.constant(f"{name}_zero", np.zeros(scale.shape, np.int8)),
    ]


def _with_constants(
    editor: Editor, op_type: str, name: str, value: ir.Value, *arrays: np.ndarray
) -> ir.Value:
    constants = [editor.constant(f"{name}_operand", array) for array in arrays]
    result = editor.node(op_type, name, [value, *constants], FLOAT)
    if op_type in ("Pad", "Slice"):
        result.shape = None
    return result


def _quantised(editor: Editor, value: ir.Value, grid: Grid, pads: Pads) -> ir.Value:
    name, half = name_of(value), len(pads) // 2
    if pads:
        amounts = np.array([0, 0, *pads[:half], 0, 0, *pads[half:]])
        value = _with_constants(editor, "Pad", f"{name}_padded", value, amounts)
    if grid.factors is not None:
        value = _with_constants(editor, "Mul", f"{name}_rescaled", value, grid.factors)
    if grid.offsets is not None:
        value = _with_constants(editor, "Sub", f"{name}_shifted", value, grid.offsets)
    parameters = _parameters(editor, name, np.array(grid.scale, np.float32))
    integers = editor.node("QuantizeLinear", f"{name}_q", [value, *parameters], ir.DataType.INT8)
    return editor.node("DequantizeLinear", f"{name}_dq", [integers, *parameters], FLOAT)


def _restored(editor: Editor, value: ir.Value, grid: Grid, pads: Pads) -> ir.Value:
    """Undo all that `_quantised` did but the rounding."""
    name, half = name_of(value), len(pads) // 2
    if pads:
        ends = np.array([-amount or np.iinfo(np.int32).max for amount in pads[half:]])
        bounds = (np.array(pads[:half]), ends, np.arange(half) + 2)
        value = _with_constants(editor, "Slice", f"{name}_unpadded", value, *bounds)
    if grid.offsets is not None:
        value = _with_constants(editor, "Add", f"{name}_unshifted", value, grid.offsets)
    if grid.factors is not None:
        value = _with_constants(editor, "Mul", f"{name}_unscaled", value, 1 / grid.factors)
    return value


def bias_slot(node: ir.Node) -> np.ndarray | None:
    """The bias of a node that takes a constant one, which is 0 if it has none yet."""
    if node.op_type == "MatMul" or node.attributes.get_float("beta", 1.0) != 1:
        return None
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    return np.zeros((), np.float32) if bias is None else constant(bias)


def _add_to_bias(editor: Editor, layer: Layer, correction: np.ndarray) -> None:
    node, output = layer.node, layer.node.outputs[0]
    if (bias := bias_slot(node)) is not None:
        editor.set_constant(node, 2, f"{layer.name}_bias", bias + correction)
        return
    correction = correction.reshape(-1, *(1,) * layer.spatial_rank)
    readers = list(output.uses())
    if len(readers) == 1 and readers[0].node.op_type == "Add" and not output.is_graph_output():
        addition, index = readers[0]
        if (bias := constant(addition.inputs[1 - index])) is not None:
            editor.set_constant(addition, 1 - index, f"{layer.name}_bias", bias + correction)
            return
    corrected = _with_constants(editor, "Add", f"{output.name}_corrected", output, correction)
    editor.redirect(output, corrected, readers)


def _quantise_weights(editor: Editor, layer: Layer, weights: Weights) -> None:
    name = f"{layer.name}_weights"
    inputs = [editor.constant(name, weights.integers), *_parameters(editor, name, weights.scales)]
    attributes = {"axis": layer.channel_axis}
    layer.node.replace_input_with(
        1, editor.node("DequantizeLinear", f"{name}_dq", inputs, FLOAT, attributes)
    )
    if weights.correction is not None:
        _add_to_bias(editor, layer, weights.correction)


def _moved_pads(layer: Layer, grid: Grid) -> Pads:
    """A shift moves zero, so the padding must be added before it, and not by the layer."""
    pads = layer.pads()
    if grid.offsets is None or not pads or not any(pads):
        return ()
    for attribute in ("pads", "auto_pad"):
        layer.node.attributes.pop(attribute, None)
    return pads


def insert_qdq(model: ir.Model, scheme: Scheme) -> ir.Model:
    """`model` may be any part of the graph that the scheme was made for."""
    model = model.clone()
    editor = Editor(model)
    values = ir.convenience.create_value_mapping(model.graph)
    layers = [layer for layer in weighted_layers(model.graph) if layer.name in scheme.layers]
    readers = by_input(layers)
    for name, grid in scheme.grids.items():
        if name not in values:
            continue
        value, skips = values[name], skip_branches(values[name])
        pairs: dict[Pads, ir.Value] = {}
        for layer in readers.get(name, []):
            pads = _moved_pads(layer, grid)
            if pads not in pairs:
                pairs[pads] = _quantised(editor, value, grid, pads)
            layer.node.replace_input_with(0, pairs[pads])
        if skips:
            # Sharing the pair spares the engine a float copy of the block's input.
            pads = min(pairs, default=())
            restored = _restored(
                editor, pairs.get(pads) or _quantised(editor, value, grid, ()), grid, pads
            )
            for addition, index in skips:
                addition.replace_input_with(index, restored)
    for layer in layers:
        _quantise_weights(editor, layer, scheme.layers[layer.name])
    editor.finish()
    return model
