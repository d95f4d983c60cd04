"""GELU, and what classic TensorRT does with the INT8 products around it.

The authors of RF-DETR measured two faults. On 11.4, even a Sub of zero after GELU stopped the
products from fusing. On 10.16 and 11.3, an INT8 product with its bias and GELU gave NaN when an
FP16 layer read the result.

Exporters spell GELU in many ways, so it is recognised by what it computes.
"""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, constant, data_uses
from narrowgauge.common.operators import ARITHMETIC, VIEWS, only_copies
from narrowgauge.cost.tails import data_inputs

_erf = np.vectorize(math.erf)


def _gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * (1 + _erf(x / math.sqrt(2))) / 2)


_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Sum": lambda *terms: np.asarray(sum(terms)),
    "Sqrt": np.sqrt,
    "Erf": _erf,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Gelu": _gelu,
    "Cast": lambda x: x,
}
_POINTS = np.linspace(-4, 4, 17)
_AT_POINTS = _gelu(_POINTS)
# The approximation with a Sigmoid is off by 0.02, and SiLU by 0.19.
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Gelu:
    product: ir.Node | None  # the MatMul or Gemm before it, with only a bias and views between
    output: ir.Value
    adjustments: tuple[ir.Node, ...]  # the arithmetic with constants that follows it
    readers: tuple[Use, ...]  # what reads the result, after those and any copies
    is_graph_output: bool

    def is_read_as_float(self, is_quantized: Callable[[Use], bool]) -> bool:
        return self.is_graph_output or not all(map(is_quantized, self.readers))


def _computed(node: ir.Node, known: dict[ir.Value, np.ndarray]) -> np.ndarray | None:
    """A node's result, if its inputs are `known` or scalar constants."""
    if node.op_type not in _FUNCTIONS:
        return None
    inputs = [known[value] if value in known else _scalar(value) for value in node.inputs]
    if any(each is None for each in inputs):
        return None
    with np.errstate(all="ignore"):
        return _FUNCTIONS[node.op_type](*inputs)


def _scalar(value: ir.Value | None) -> np.ndarray | None:
    if (stored := constant(value)) is not None:
        return stored.astype(float).reshape(()) if stored.size == 1 else None
    maker = value.producer() if value else None
    # A constant may be spelt out too, as the square root of 2.
    is_derived = maker is not None and maker.op_type in ("Cast", "Sqrt")
    return _computed(maker, {}) if maker and is_derived else None


def _gelu_of(start: ir.Value) -> ir.Value | None:
    known: dict[ir.Value, np.ndarray] = {start: _POINTS}
    values = [start]
    for value in values:  # which grows
        for node, _ in data_uses(value):
            output = node.outputs[0]
            if output in known or (result := _computed(node, known)) is None:
                continue
            if np.abs(result - _AT_POINTS).max() < _TOLERANCE:
                return output
            known[output] = result
            values.append(output)
    return None


def _is_adjustment(node: ir.Node, data: Container[ir.Value]) -> bool:
    return node.op_type in ARITHMETIC and len(data_inputs(node, data)) == 1


def _product_before(value: ir.Value, data: Container[ir.Value]) -> ir.Node | None:
    node = value.producer()
    while node and (node.op_type in VIEWS | {"Cast"} or _is_adjustment(node, data)):
        node = data_inputs(node, data)[0].producer()
    return node if node and node.op_type in ("Gemm", "MatMul") else None


def _with_readers(start: ir.Value, output: ir.Value, data: Container[ir.Value]) -> Gelu:
    values = [output]
    adjustments = []
    readers = []
    for value in values:  # which grows
        for use in data_uses(value):
            if _is_adjustment(use.node, data):
                adjustments.append(use.node)
            elif not only_copies(use.node) and use.node.op_type != "Cast":
                readers.append(use)
                continue
            values += [each for each in use.node.outputs if each not in values]
    is_output = any(value.is_graph_output() for value in values)
    return Gelu(_product_before(start, data), output, tuple(adjustments), tuple(readers), is_output)


def gelus(graph: ir.Graph) -> Iterator[Gelu]:
    """Each GELU, in the graph's order."""
    starts = activations(graph)
    data = set(starts)
    found = set()
    for start in starts:
        if (output := _gelu_of(start)) and output not in found:
            found.add(output)
            yield _with_readers(start, output, data)
