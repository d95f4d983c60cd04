"""TensorRT's own FP8 pairs, as Model Optimizer and Transformer Engine export them."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from narrowgauge.common.graphs import FP8_OPSET, Editor, operand, with_opset

_FP8 = ir.DataType.FLOAT8E4M3FN
_FP8_IR_VERSION = 9
_STANDARD = {
    "TRT_FP8QuantizeLinear": "QuantizeLinear",
    "TRT_FP8DequantizeLinear": "DequantizeLinear",
}


def with_standard_pairs(model: ir.Model) -> ir.Model:
    """The model with ONNX's Q and DQ in their place. TensorRT reads both alike."""
    if not any(node.op_type in _STANDARD for node in model.graph.all_nodes()):
        return model
    model = with_opset(model, FP8_OPSET)
    model.ir_version = max(model.ir_version, _FP8_IR_VERSION)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    editor = Editor(model)
    for node in [node for node in model.graph.all_nodes() if node.op_type in _STANDARD]:
        node.domain = ""
        node.op_type = _STANDARD[node.op_type]
        scale = operand(node, 1)
        zeros = np.zeros(() if scale is None else scale.shape, _FP8.numpy())
        node.resize_inputs(3)
        node.replace_input_with(2, editor.constant(f"{node.outputs[0].name}_zero", zeros))
        if node.op_type == "QuantizeLinear":  # which exporters declare as uint8 or float
            node.outputs[0].type = ir.TensorType(_FP8)
    if not any(node.domain == "trt" for node in model.graph.all_nodes()):
        model.opset_imports.pop("trt", None)
    return model
