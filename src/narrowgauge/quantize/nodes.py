"""The nodes that quantising adds, as TensorRT takes them: symmetric, with per-channel weights."""

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from narrowgauge.common.graphs import Editor
from narrowgauge.placement.layers import Layer
from narrowgauge.quantize.scheme import Grid

FLOAT = ir.DataType.FLOAT


def _parameters(editor: Editor, name: str, scale: np.ndarray, dtype: DTypeLike) -> list[ir.Value]:
    # The zero point is spelt out, since leaving it off means uint8 in ONNX.
    return [
        editor.constant(f"{name}_scale", scale.astype(np.float32)),
        editor.constant(f"{name}_zero", np.zeros(scale.shape, dtype)),
    ]


def pair(editor: Editor, value: ir.Value, grid: Grid) -> ir.Value:
    """The output of a new Q/DQ pair on a tensor."""
    name = str(value.name)
    parameters = _parameters(editor, name, np.array(grid.scale), grid.number_format.dtype)
    integers = editor.node(
        "QuantizeLinear", f"{name}_q", [value, *parameters], grid.number_format.onnx_type
    )
    return editor.node("DequantizeLinear", f"{name}_dq", [integers, *parameters], FLOAT)


def store_weights(editor: Editor, layer: Layer, integers: np.ndarray, scales: np.ndarray) -> None:
    name = f"{layer.name}_weights"
    inputs = [editor.constant(name, integers), *_parameters(editor, name, scales, integers.dtype)]
    attributes = {"axis": layer.channel_axis}
    weights = editor.node("DequantizeLinear", f"{name}_dq", inputs, FLOAT, attributes)
    layer.node.replace_input_with(1, weights)


def onto_grid(
    editor: Editor, value: ir.Value, factors: np.ndarray | None, offsets: np.ndarray | None
) -> ir.Value:
    """`value * factors - offsets`, with a node for each that is given."""
    if factors is not None:
        value = editor.with_constants("Mul", f"{value.name}_rescaled", value, factors)
    if offsets is not None:
        value = editor.with_constants("Sub", f"{value.name}_shifted", value, offsets)
    return value


def off_grid(
    editor: Editor, value: ir.Value, factors: np.ndarray | None, offsets: np.ndarray | None
) -> ir.Value:
    """The inverse of `onto_grid`."""
    if offsets is not None:
        value = editor.with_constants("Add", f"{value.name}_unshifted", value, offsets)
    if factors is not None:
        value = editor.with_constants("Mul", f"{value.name}_unscaled", value, 1 / factors)
    return value


def padded_before_shift(editor: Editor, layer: Layer, grid: Grid) -> None:
    """Pad a convolution's shifted input with what zero has become, in place of its own zeros."""
    node = layer.node
    pads = layer.pads()
    offsets = grid.offsets
    value = node.inputs[0]
    assert pads is not None
    assert offsets is not None
    assert value is not None
    half = len(pads) // 2
    amounts = editor.constant(
        f"{layer.name}_pads", np.array([0, 0, *pads[:half], 0, 0, *pads[half:]])
    )
    # A Pad has one fill, so offsets that differ are undone around it.
    is_uniform = np.ptp(offsets) == 0
    fill = editor.constant(
        f"{layer.name}_fill", np.array(-offsets.flat[0] if is_uniform else 0, np.float32)
    )
    undone = None if is_uniform else offsets
    unshifted = off_grid(editor, value, None, undone)
    padded = editor.node("Pad", f"{layer.name}_padded", [unshifted, amounts, fill], FLOAT)
    padded.shape = None
    node.replace_input_with(0, pair(editor, onto_grid(editor, padded, None, undone), grid))
    for attribute in ("pads", "auto_pad"):
        node.attributes.pop(attribute, None)
