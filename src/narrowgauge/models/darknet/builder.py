"""Adding a Darknet layer's nodes to a graph, under that layer's name."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor
from narrowgauge.models.darknet.cfg import CfgSection

_PLAIN_ACTIVATIONS = {"relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh", "elu": "Elu"}
_SLOPES = {"leaky": 0.1, "relie": 0.01}
_OTHER_ACTIVATIONS = ("linear", "relu6", "swish", "mish", "gelu")


class Builder:
    def __init__(self, editor: Editor, name: str) -> None:
        self._editor = editor
        self._name = name

    def _as_input(self, operand: Any) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        dtype = np.int64 if isinstance(operand, list) else np.float32
        return self._editor.constant(f"{self._name}/constant", np.asarray(operand, dtype))

    def op(self, op_type: str, *operands: Any, **attributes: Any) -> ir.Value:
        """Add a node, and return its output.

        An operand that is not a tensor is a constant: int64 if a list, and else float32.
        """
        inputs = list(map(self._as_input, operands))
        name = self._editor.fresh(f"{self._name}/{op_type}")
        output = ir.val(self._editor.fresh(f"{name}_output"), ir.DataType.FLOAT)
        self._editor.graph.append(ir.node(op_type, inputs, attributes, outputs=[output], name=name))
        return output

    def part(self, value: ir.Value, axis: int, start: int, stop: int) -> ir.Value:
        return self.op("Slice", value, [start], [stop], [axis])

    def activated(self, x: ir.Value, section: CfgSection, default: str) -> ir.Value:
        op = self.op
        name = section.text("activation", default)
        if name in _PLAIN_ACTIVATIONS:
            return op(_PLAIN_ACTIVATIONS[name], x)
        if name in _SLOPES:
            return op("LeakyRelu", x, alpha=_SLOPES[name])
        match name:
            case "linear":
                return x
            case "relu6":
                return op("Clip", x, 0, 6)
            case "swish":
                return op("Mul", x, op("Sigmoid", x))
            case "mish":
                return op("Mul", x, op("Tanh", op("Softplus", x)))
            case "gelu":
                cubic = op("Mul", x, op("Add", op("Mul", op("Mul", x, x), 0.044715), 1))
                tanh = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
                return op("Mul", op("Mul", x, 0.5), op("Add", tanh, 1))
        choices = ", ".join(sorted([*_PLAIN_ACTIVATIONS, *_SLOPES, *_OTHER_ACTIVATIONS]))
        raise section.error(
            f"activation={name} is not supported. These are: {choices}.", "activation"
        )
