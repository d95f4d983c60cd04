"""The float graph inside a model that is quantised already, to serve as its reference."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass
from onnxscript import optimizer

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import MAX_BYTES, Editor, constant
from narrowgauge.common.widen import widen

_INTEGER_OPERATORS = ("QLinear", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear")


def is_quantized(model: ir.Model) -> bool:
    for node in model.graph.all_nodes():
        if node.op_type.startswith(_INTEGER_OPERATORS):
            raise NarrowgaugeError(
                f"The model is quantised with integer operators ({node.op_type} at {node.name!r}), "
                "which TensorRT does not take. Give the float model, or one in Q/DQ form."
            )
    return any(node.op_type == "DequantizeLinear" for node in model.graph)


def given_precision(model: ir.Model) -> str:
    """Which of our precisions a quantised model stands for."""
    stored = (node.inputs[0] for node in model.graph if node.op_type == "DequantizeLinear")
    is_fp8 = any(value and value.dtype == ir.DataType.FLOAT8E4M3FN for value in stored)
    return "fp8" if is_fp8 else "int8"


def _dequantized(
    node: ir.Node, integers: np.ndarray, scale: np.ndarray, zero: np.ndarray
) -> np.ndarray:
    shape = [1] * integers.ndim
    if scale.size > 1:
        shape[node.attributes.get_int("axis", 1)] = -1
    centred = integers.astype(np.float64) - zero.reshape(shape if zero.size > 1 else ())
    return np.asarray(centred * scale.reshape(shape if scale.size > 1 else ()), scale.dtype)


def _float_form(editor: Editor, node: ir.Node) -> ir.Value:
    source = node.inputs[0]
    scale = constant(node.inputs[1])
    zero = constant(node.inputs[2]) if len(node.inputs) > 2 else None
    assert source is not None
    integers = constant(source)
    quantizer = source.producer()
    if scale is not None and scale.ndim <= 1 and integers is not None:
        values = _dequantized(node, integers, scale, np.zeros(()) if zero is None else zero)
        return editor.constant(f"{source.name}_float", values)
    if scale is None or quantizer is None or quantizer.op_type != "QuantizeLinear":
        raise NarrowgaugeError(
            f"The model is quantised, and {node.name!r} reads neither constant weights nor a "
            "QuantizeLinear. Give the float model, or one with plain Q/DQ pairs."
        )
    exact = quantizer.inputs[0]
    assert exact is not None
    zero = np.zeros((), np.uint8) if zero is None else zero
    if constant(exact) is not None or scale.size > 1 or zero.dtype.kind not in "iu":
        return exact
    # Quantisers drop a ReLU that the pair's own saturation performs, so the saturation stays.
    limits = np.iinfo(zero.dtype.name)
    bounds = (
        np.array((end - zero.item()) * scale.item(), scale.dtype)
        for end in (limits.min, limits.max)
    )
    inputs = [exact, *(editor.constant(f"{source.name}_bound", bound) for bound in bounds)]
    return editor.node("Clip", f"{source.name}_clipped", inputs, exact.dtype)


def dequantize(model: ir.Model) -> ir.Model:
    """The same weights and ranges in FP32, without the rounding of activations."""
    model = model.clone()
    editor = Editor(model)
    for node in [node for node in model.graph if node.op_type == "DequantizeLinear"]:
        output = node.outputs[0]
        editor.redirect(output, _float_form(editor, node), list(output.uses()))
    editor.finish()
    widen(model)
    # A Transpose that followed the DQ of some weights would hide that they are constant.
    optimizer.fold_constants_ir(model, input_size_limit=MAX_BYTES, output_size_limit=MAX_BYTES)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    editor.finish()
    return model
