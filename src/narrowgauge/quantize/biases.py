"""Adding a constant to a tensor by changing a bias that the graph has already."""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, Use, constant, operand, sole_reader
from narrowgauge.placement.layers import Layer

_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "BatchNormalization")
_BIAS = 2


def bias_of(node: ir.Node) -> np.ndarray | None:
    """The bias of a node that takes a constant one, which is 0 if it has none yet."""
    if node.op_type not in _WITH_BIAS or node.attributes.get_float("beta", 1.0) != 1:
        return None
    bias = node.inputs[_BIAS] if len(node.inputs) > _BIAS else None
    return np.zeros((), np.float32) if bias is None else constant(bias)


def bias_behind(value: ir.Value | None, rounded: Container[str | None]) -> Use | None:
    """A constant that is added into a tensor, and into nothing else.

    The search goes up through Adds, but not into the `rounded` tensors, whose grids are settled.
    """
    node = None if value is None else value.producer()
    if node is None:
        return None
    if bias_of(node) is not None:
        return Use(node, _BIAS)
    if node.op_type != "Add":
        return None
    for index in (0, 1):
        if operand(node, index) is not None:
            return Use(node, index)
    for each in node.inputs:
        if each is None or value is None or each.name in rounded or sole_reader(each) is not node:
            continue
        is_whole = (
            each.shape is not None and value.shape is not None and each.shape[1:] == value.shape[1:]
        )
        if (
            is_whole
            and node.inputs[0] is not node.inputs[1]
            and (found := bias_behind(each, rounded))
        ):
            return found
    return None


def add_to_bias(editor: Editor, bias: Use, amounts: np.ndarray) -> None:
    """Add amounts to a node's bias.

    `amounts` has one for each channel, shaped to broadcast against the node's output.
    """
    node = bias.node
    before = operand(node, bias.idx) if node.op_type == "Add" else bias_of(node)
    assert before is not None
    after = before + (amounts if node.op_type == "Add" else amounts.reshape(-1))
    editor.set_constant(node, bias.idx, f"{node.name}_bias", after)


def add_to_layer(editor: Editor, layer: Layer, amounts: np.ndarray) -> None:
    """Add to each output channel. A MatMul with no bias gets one, which TensorRT fuses with it."""
    output = layer.node.outputs[0]
    amounts = amounts.reshape(-1, *(1,) * layer.spatial_rank)
    reader = sole_reader(output)
    if bias_of(layer.node) is not None:
        add_to_bias(editor, Use(layer.node, _BIAS), amounts)
    elif reader and reader.op_type == "Add" and any(operand(reader, i) is not None for i in (0, 1)):
        add_to_bias(editor, Use(reader, 1 - reader.inputs.index(output)), amounts)
    else:
        readers = list(output.uses())
        biased = editor.with_constants("Add", f"{output.name}_biased", output, amounts)
        editor.redirect(output, biased, readers)
