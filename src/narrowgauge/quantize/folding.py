"""Folding the Mul and Sub before a Q into the layer before them, where that is exact."""

import numpy as np
import onnx_ir as ir

from narrowgauge.graphs import Editor, constant
from narrowgauge.quantize.qdq import bias_slot
from narrowgauge.quantize.scheme import HIGHEST, LEAST_SCALE, LOWEST, Grid


def _source(node: ir.Node) -> ir.Node | None:
    """The node that makes this one's first input, for this one alone."""
    value = node.inputs[0]
    if value is None or len(value.uses()) != 1 or value.is_graph_output():
        return None
    return value.producer()


def _operand(node: ir.Node | None, index: int) -> np.ndarray | None:
    return constant(node.inputs[index]) if node and index < len(node.inputs) else None


def _bounds(activation: ir.Node) -> tuple[np.ndarray | None, np.ndarray | None]:
    if activation.op_type == "Relu":
        return np.array(0.0), np.array(np.inf)
    return _operand(activation, 1), _operand(activation, 2)


def _scale_and_bias(node: ir.Node, rank: int) -> tuple[ir.Node, np.ndarray, np.ndarray] | None:
    """The node whose input 1 scales each output channel of `node`, that scale, and the bias."""
    owner: ir.Node | None = None
    if node.op_type == "LayerNormalization" and node.attributes.get_int("axis", -1) == -1:
        owner = node if rank == 1 else None
    elif node.op_type in ("Conv", "Gemm") and (weights := node.inputs[1]) is not None:
        channel_rank = len(weights.shape or ()) - 1 if node.op_type == "Conv" else 1
        made_by = weights.producer()
        if made_by and made_by.op_type == "DequantizeLinear" and channel_rank == rank:
            owner = made_by
    scales, bias = _operand(owner, 1), bias_slot(node)
    return None if owner is None or scales is None or bias is None else (owner, scales, bias)


def _fold(editor: Editor, quantiser: ir.Node, original: set[str | None]) -> None:
    found: dict[str, ir.Node] = {}
    node = _source(quantiser)
    for role in ("Sub", "Mul", "Pad"):
        if node and node.op_type == role and node.name not in original:
            found[role], node = node, _source(node)
    activation = node if node and node.op_type in ("Relu", "Clip") else None
    layer = _source(activation) if activation else node
    factors, offsets = _operand(found.get("Mul"), 1), _operand(found.get("Sub"), 1)
    per_channel, scale = offsets if factors is None else factors, _operand(quantiser, 1)
    if layer is None or per_channel is None or scale is None:
        return
    if (parts := _scale_and_bias(layer, per_channel.ndim)) is None:
        return
    owner, scales, bias = parts

    # Q saturates, so a bound that lies beyond its range needs no node of its own.
    low, high = _bounds(activation) if activation else (np.array(-np.inf), np.array(np.inf))
    if low is None or high is None:
        return
    grid = Grid(float(scale), factors, offsets)
    no_floor, no_ceiling = (grid.levels(low) <= LOWEST).all(), (grid.levels(high) >= HIGHEST).all()
    pad_is_scalar = "Pad" not in found or offsets is None or np.ptp(offsets) == 0
    if no_floor and no_ceiling and pad_is_scalar:
        dropped = [found.get("Sub"), found.get("Mul"), activation]
    elif factors is not None and no_ceiling and (activation is None or low == 0):
        dropped, offsets = [found["Mul"]], None
        if activation:  # a factor passes through a ReLU, but not through a ceiling
            activation.op_type = "Relu"
            activation.resize_inputs(1)
    else:
        return

    gain = np.ones_like(per_channel) if factors is None else factors
    scaled = scales * gain.reshape(-1)
    editor.set_constant(
        owner,
        1,
        f"{layer.name}_folded_scale",
        scaled if owner is layer else np.maximum(scaled, LEAST_SCALE),
    )
    shift = 0 if offsets is None else offsets.reshape(-1)
    editor.set_constant(layer, 2, f"{layer.name}_folded_bias", bias * gain.reshape(-1) - shift)
    if offsets is not None and "Pad" in found:
        editor.set_constant(found["Pad"], 2, f"{layer.name}_pad", -offsets.flat[0])
    # These tensors no longer hold what their names mean in the float graph.
    for changed in filter(None, (layer, activation)):
        changed.outputs[0].name = editor.fresh(f"{changed.outputs[0].name}_folded")
    for gone in filter(None, dropped):
        assert gone.inputs[0] is not None
        gone.outputs[0].replace_all_uses_with(gone.inputs[0])


def fold_into_layers(model: ir.Model, float_model: ir.Model) -> None:
    editor, original = Editor(model), {node.name for node in float_model.graph}
    for node in list(model.graph):
        if node.op_type == "QuantizeLinear":
            _fold(editor, node, original)
    editor.finish()
