"""The nodes in which FP16 would lose a small number or a large sum, and make infinity or NaN."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import MULTIPLYING, constant, name_of, operand
from narrowgauge.quantize.statistics import Statistics

# FP16's least number is 2**-24, so under this fewer than three bits are left.
_TINY = 2.0**-21
# Weights whose largest is under this have fewer bits in FP16 than in INT8.
_FADING = 2.0**-17
# The steps between a norm and the division by it, and those that a norm starts with.
_ON_THE_WAY = {"Add", "Clip", "Max", "Sqrt", "ReduceMean", "ReduceSum"}
_ON_THE_WAY |= {"Expand", "Reshape", "Squeeze", "Tile", "Unsqueeze"}
_STARTING = {"Abs", "Mul", "Pow", "ReduceL1", "ReduceL2", "ReduceSumSquare"}


def _divisor(node: ir.Node) -> ir.Value | None:
    """The input that must not become zero."""
    if node.op_type == "Div":
        return node.inputs[1]
    exponent = operand(node, 1) if node.op_type == "Pow" else None
    is_inverse = exponent is not None and (exponent < 0).any()
    return node.inputs[0] if is_inverse or node.op_type in ("Log", "Reciprocal") else None


def _steps_to(value: ir.Value | None) -> Iterator[ir.Node]:
    """The nodes that make a divisor, back to where it stops being one tensor's norm."""
    while value is not None and (node := value.producer()):
        if node.op_type not in _ON_THE_WAY | _STARTING:
            return
        yield node
        floats = (each for each in node.inputs if each and each.dtype == ir.DataType.FLOAT)
        data = [each for each in floats if constant(each) is None]
        value = data[0] if len(data) == 1 and node.op_type in _ON_THE_WAY else None


def _holds_tiny(value: ir.Value | None, statistics: Statistics | None = None) -> bool:
    """Whether a constant has a tiny number, or an activation had one in calibration."""
    magnitudes = constant(value)
    if value and statistics and (observed := statistics.tensors.get(name_of(value))):
        magnitudes = observed.edges()[0]
    return magnitudes is not None and bool(((magnitudes != 0) & (abs(magnitudes) < _TINY)).any())


def _has_fading_factor(node: ir.Node) -> bool:
    """Whether it multiplies by a constant that is too small throughout."""
    factors = node.inputs[:2] if node.op_type in ("Mul", *MULTIPLYING) else ()
    arrays = (array for array in map(constant, factors) if array is not None)
    return any(0 < np.abs(array).max(initial=0) < _FADING for array in arrays)


def norm_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The nodes of each LayerNorm or the like that is spelt out, from its square to its division.

    The sum of the squares overflows FP16 long before the values do. TensorRT's own
    LayerNormalization sums in FP32.
    """
    found: set[ir.Node] = set()
    for node in graph:
        steps = list(_steps_to(_divisor(node)))
        types = [step.op_type for step in steps]
        if types[-1:] in (["Pow"], ["Mul"]) and {"ReduceMean", "ReduceSum"} & set(types):
            found.update([node, *steps])
    return found


def underflowing_nodes(graph: ir.Graph, statistics: Statistics) -> set[ir.Node]:
    found = set(filter(_has_fading_factor, graph))
    for node in graph:
        if (divisor := _divisor(node)) is None:
            continue
        steps = list(_steps_to(divisor))
        has_epsilon = any(_holds_tiny(value) for step in steps for value in step.inputs)
        if has_epsilon or _holds_tiny(divisor, statistics):
            found.update([node, *steps])
            # A reciprocal of so little is beyond FP16 too, until it is multiplied.
            if node.op_type in ("Pow", "Reciprocal"):
                found.update(each for each in node.successors() if each.op_type == "Mul")
    return found
