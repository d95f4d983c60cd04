"""A graph in opset 17, the last that TensorRT 8 knows.

Its parser ignores an attribute that it has not heard of, and so would compute something else.
"""

import numpy as np
import onnx
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, dimensions, operand
from narrowgauge.common.plugins import is_plugin

OPSET = 17
_IR_VERSION = 8
# Attributes that came later, each with the value that means what opset 17 does.
_AS_BEFORE = {
    "antialias": 0,
    "block_size": 0,
    "ceil_mode": 0,
    "keep_aspect_ratio_policy": "stretch",
    "noop_with_empty_axes": 0,
    "output_dtype": 0,
    "precision": 0,
}
_ONLY_FOR_FP8 = ("saturate", "round_mode")
_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}
_LATER_TYPES = {each for each in ir.DataType if each > ir.DataType.BFLOAT16}


def _axes_as_attribute(node: ir.Node) -> None:
    axes = operand(node, 1)
    if axes is not None:
        node.resize_inputs(1)
        if axes.size:
            node.attributes["axes"] = ir.AttrInt64s("axes", axes.ravel().tolist())


def _split_by_sizes(editor: Editor, node: ir.Node) -> None:
    """Opset 17 splits only into equal parts, unless it is given their sizes."""
    count = node.attributes.pop("num_outputs").as_int()
    assert node.inputs[0] is not None
    shape = dimensions(node.inputs[0])
    length = shape[node.attributes.get_int("axis", 0)] if shape else None
    if length and length % count:
        ends = np.minimum(np.arange(count + 1) * -(-length // count), length)
        node.resize_inputs(2)
        node.replace_input_with(1, editor.constant(f"{node.name}_sizes", np.diff(ends)))


def _with_zero_point(editor: Editor, node: ir.Node) -> None:
    """TensorRT 8 needs one, and it then says the type."""
    integers = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
    scale = operand(node, 1)
    assert integers is not None
    dtype = node.attributes.get_int("output_dtype") if node.op_type == "QuantizeLinear" else None
    is_int8 = (dtype or integers.dtype) == ir.DataType.INT8
    if is_int8 and scale is not None and not any(node.inputs[2:]):
        node.resize_inputs(3)
        zeros = editor.constant(f"{node.name}_zero", np.zeros(scale.shape, np.int8))
        node.replace_input_with(2, zeros)
    if any(node.inputs[2:]):
        node.attributes.pop("output_dtype", None)


def _rewrite(editor: Editor, node: ir.Node) -> None:
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
        _axes_as_attribute(node)
        if "axes" in node.attributes:
            node.attributes.pop("noop_with_empty_axes", None)
    elif node.op_type == "Split" and "num_outputs" in node.attributes:
        _split_by_sizes(editor, node)
    elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        _with_zero_point(editor, node)
    elif node.op_type == "GridSample" and node.attributes.get_string("mode") in _GRID_MODES:
        mode = _GRID_MODES[node.attributes["mode"].as_string()]
        node.attributes["mode"] = ir.AttrString("mode", mode)


def _changes_nothing(attribute: ir.Attr) -> bool:
    if attribute.name == "dilations":
        return set(attribute.as_ints()) == {1}
    return attribute.name in _ONLY_FOR_FP8 or attribute.value == _AS_BEFORE.get(attribute.name)


def _lowered(editor: Editor, node: ir.Node) -> bool:
    """Give a node its older form, and say whether it has one."""
    if node.domain or is_plugin(node):
        return True
    has_later_type = any(value and value.dtype in _LATER_TYPES for value in node.inputs)
    if has_later_type or not onnx.defs.has(node.op_type, OPSET):
        return False
    _rewrite(editor, node)
    schema = onnx.defs.get_schema(node.op_type, OPSET)
    later = [node.attributes.pop(name) for name in set(node.attributes) - set(schema.attributes)]
    if any(node.inputs[schema.max_input :]):
        return False
    node.resize_inputs(min(len(node.inputs), schema.max_input))
    return all(map(_changes_nothing, later))


def in_opset_17(model: ir.Model) -> ir.Model:
    """A converted copy; or the model itself, if it is no later or has a node that needs to be."""
    if model.opset_imports.get("", OPSET) <= OPSET:
        return model
    editor = Editor(model.clone())
    if not all(_lowered(editor, node) for node in editor.graph.all_nodes()):
        return model
    editor.model.opset_imports[""] = OPSET
    editor.model.ir_version = _IR_VERSION
    editor.finish()
    return editor.model
