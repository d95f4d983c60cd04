"""Operators that an older TensorRT's parser lacks, written with those that it has.

Import has already done so for those of opset 23 and later.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, dimensions

# A new node's name is that of the one that it replaces, and then this.
PART = "__part"
_FIRST_OPSET_WITH_AXES_INPUT = 18
_LEAST_NORMAL_HALF = float(np.finfo(np.float16).tiny)
_Operand = ir.Value | np.ndarray | float


class _Parts:
    """Adds the nodes that replace one node."""

    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self._editor = editor
        self._name = f"{node.name}{PART}"
        self.inputs = [value for value in node.inputs if value is not None]
        self.attributes = node.attributes

    def _value(self, operand: _Operand) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, np.float32)
        return self._editor.constant(f"{self._name}_operand", array)

    def __call__(self, op_type: str, *operands: _Operand, **attributes: Any) -> ir.Value:
        values = list(map(self._value, operands))
        result = self._editor.node(op_type, f"{self._name}_{op_type}", values, None, attributes)
        result.shape = None
        return result

    def reduced(self, op_type: str, value: ir.Value) -> ir.Value:
        """A reduction over the axes that the node normalises."""
        axis = self.attributes.get_int("axis", -1)
        rank = len(dimensions(self.inputs[0])) or axis + len(dimensions(self.inputs[1]))
        axes = list(range(axis, 0 if axis < 0 else rank))
        if self._editor.model.opset_imports[""] < _FIRST_OPSET_WITH_AXES_INPUT:
            return self(op_type, value, axes=axes)
        return self(op_type, value, np.array(axes))


def _over_root_mean_square(parts: _Parts, value: ir.Value) -> ir.Value:
    """`value / sqrt(mean(value ** 2) + epsilon)`, in steps that FP16 can hold.

    The square of 256 overflows FP16. So all is first divided by the largest value, which cancels.
    """
    root = math.sqrt(parts.attributes.get_float("epsilon", 1e-5))
    peak = parts.reduced("ReduceMax", parts("Abs", value))
    peak = parts("Max", peak, max(root, _LEAST_NORMAL_HALF))
    unit = parts("Div", value, peak)
    guard = parts("Div", root, peak)
    mean_square = parts.reduced("ReduceMean", parts("Mul", unit, unit))
    divisor = parts("Sqrt", parts("Add", mean_square, parts("Mul", guard, guard)))
    return parts("Div", unit, divisor)


def _layer_normalization(parts: _Parts) -> ir.Value:
    value, scale, *bias = parts.inputs
    centred = parts("Sub", value, parts.reduced("ReduceMean", value))
    scaled = parts("Mul", _over_root_mean_square(parts, centred), scale)
    return parts("Add", scaled, *bias) if bias else scaled


def _group_normalization(parts: _Parts) -> ir.Value:
    value, scale, bias = parts.inputs
    groups = parts.attributes["num_groups"].as_int()
    normalised = parts(
        "InstanceNormalization",
        parts("Reshape", value, np.array([0, groups, -1])),
        np.ones(groups, np.float32),
        np.zeros(groups, np.float32),
        epsilon=parts.attributes.get_float("epsilon", 1e-5),
    )
    # Opset 18 has a scale for each group, and opset 21 one for each channel.
    rows = parts("Reshape", normalised, np.array([0, *dimensions(scale), -1]))
    scale, bias = (parts("Unsqueeze", each, np.array([1])) for each in (scale, bias))
    return parts("Reshape", parts("Add", parts("Mul", rows, scale), bias), parts("Shape", value))


def _gelu(parts: _Parts) -> ir.Value:
    (value,) = parts.inputs
    if parts.attributes.get_string("approximate") == "tanh":
        cube = parts("Mul", parts("Pow", value, 3.0), 0.044715)
        curve = parts("Tanh", parts("Mul", parts("Add", value, cube), math.sqrt(2 / math.pi)))
    else:
        curve = parts("Erf", parts("Div", value, math.sqrt(2)))
    return parts("Mul", parts("Mul", value, 0.5), parts("Add", curve, 1.0))


def _mish(parts: _Parts) -> ir.Value:
    (value,) = parts.inputs
    return parts("Mul", value, parts("Tanh", parts("Softplus", value)))


def _is_inf(parts: _Parts) -> ir.Value:
    (value,) = parts.inputs
    # Nothing equals NaN, which so stands for a sign that is not looked for.
    ends = (
        end if parts.attributes.get_int(name, 1) else math.nan
        for name, end in (("detect_negative", -math.inf), ("detect_positive", math.inf))
    )
    return parts("Or", *(parts("Equal", value, end) for end in ends))


Spellings = Mapping[str, Callable[[_Parts], ir.Value]]
AFTER_8_5: Spellings = {"LayerNormalization": _layer_normalization, "IsInf": _is_inf}
AFTER_8_6: Spellings = {
    "Gelu": _gelu,
    "GroupNormalization": _group_normalization,
    "Mish": _mish,
}


def spell_out(model: ir.Model, spellings: Spellings) -> None:
    """Replace these operators in an FP32 graph."""
    nodes = [
        node
        for node in model.graph
        if node.op_type in spellings
        and not any(extra.uses() or extra.is_graph_output() for extra in node.outputs[1:])
    ]
    if not nodes:
        return
    editor = Editor(model)
    for node in nodes:
        old = node.outputs[0]
        new = spellings[node.op_type](_Parts(editor, node))
        new.type, new.shape = old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        model.graph.remove(node, safe=True)
        new.name = old.name  # by which a calibration cache knows it
    editor.finish()
