"""The nodes in which FP16 would lose a small number, and make infinity or NaN."""

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import MULTIPLYING, constant, name_of
from narrowgauge.cost.norms import divisor_of, steps_to
from narrowgauge.quantize.statistics import Statistics

# FP16's least number is 2**-24, so under this fewer than three bits are left.
_TINY = 2.0**-21
# Weights whose largest is under this have fewer bits in FP16 than in INT8.
_FADING = 2.0**-17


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


def underflowing_nodes(graph: ir.Graph, statistics: Statistics) -> set[ir.Node]:
    found = set(filter(_has_fading_factor, graph))
    for node in graph:
        if (divisor := divisor_of(node)) is None:
            continue
        steps = list(steps_to(divisor))
        has_epsilon = any(_holds_tiny(value) for step in steps for value in step.inputs)
        if has_epsilon or _holds_tiny(divisor, statistics):
            found.update([node, *steps])
            # A reciprocal of so little is beyond FP16 too, until it is multiplied.
            if node.op_type in ("Pow", "Reciprocal"):
                found.update(each for each in node.successors() if each.op_type == "Mul")
    return found
