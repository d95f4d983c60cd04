"""Attention: a product of two activations, a Softmax, and a second product.

TensorRT runs the three as one kernel if both products read only pairs, or neither reads any. One
pair too few or too many makes it write every score to memory. The limits below are those at which
TensorRT-RTX 1.7 builds that kernel, and tests/quantize/test_attention.py tries them.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, dimensions, producer, sole_reader
from narrowgauge.common.operators import ARITHMETIC, VIEWS

_UNCHANGING = VIEWS | {"Cast", "QuantizeLinear", "DequantizeLinear"}
_SCALING_AND_MASKING = ARITHMETIC | VIEWS | {"Cast", "Where"}
_INT8_HEAD_SIZES = (16, 32, 64)
_MOST_INT8_TOKENS = 512
_FP8_HEAD_SIZES = range(16, 257, 16)
_LEAST_FP8_TOKENS = 32


@dataclass(frozen=True)
class Attention:
    nodes: tuple[ir.Node, ...]  # from the first product to the second
    projection: ir.Node | None  # the layer that reads the result
    joins_heads: bool  # whether a Transpose comes before that

    @property
    def operands(self) -> list[Use]:
        return [Use(self.nodes[end], index) for end in (0, -1) for index in (0, 1)]

    def has_kernel_in(self, precision: str) -> bool:
        """Whether it is fused with its operands in this precision. Its shapes must be known."""
        keys, values = (self.nodes[end].inputs[1] for end in (0, -1))
        assert keys is not None
        assert values is not None
        head_size, tokens = dimensions(keys)[-2:]
        if tokens is None or head_size != dimensions(values)[-1]:
            return False
        if precision == "fp8":
            return head_size in _FP8_HEAD_SIZES and tokens >= _LEAST_FP8_TOKENS
        return head_size in _INT8_HEAD_SIZES and tokens <= _MOST_INT8_TOKENS


def _is_product_of_activations(node: ir.Node, data: Container[ir.Value]) -> bool:
    return node.op_type == "MatMul" and all(value in data for value in node.inputs)


def _chain_after(node: ir.Node, passed: Container[str]) -> list[ir.Node]:
    """A node and its readers in turn, up to the first that is not of these types, or a fork."""
    chain = [node]
    while reader := sole_reader(chain[-1].outputs[0]):
        chain.append(reader)
        if reader.op_type not in passed:
            break
    return chain


def attentions(graph: ir.Graph) -> Iterator[Attention]:
    data = set(activations(graph))
    for scores in (node for node in graph if _is_product_of_activations(node, data)):
        *nodes, softmax = _chain_after(scores, _SCALING_AND_MASKING)
        if softmax.op_type != "Softmax":
            continue
        nodes += _chain_after(softmax, _UNCHANGING)
        mixing = nodes[-1]
        if _is_product_of_activations(mixing, data) and producer(mixing, 0) is nodes[-2]:
            *between, last = _chain_after(mixing, _UNCHANGING | {"Transpose", "Where"})
            joins_heads = any(node.op_type == "Transpose" for node in between)
            is_layer = last is not mixing and last.op_type in ("Gemm", "MatMul")
            yield Attention(tuple(nodes), last if is_layer else None, joins_heads)


def _follows_softmax(node: ir.Node | None) -> bool:
    if node is not None and node.op_type in VIEWS | {"Cast", "Where"}:
        return any(map(_follows_softmax, node.predecessors()))
    return node is not None and node.op_type == "Softmax"


def irregular_attentions(graph: ir.Graph) -> list[ir.Node]:
    """The second product of each attention that has further steps, such as a cap on its scores."""
    data = set(activations(graph))
    regular = {each.nodes[-1] for each in attentions(graph)}
    products = (node for node in graph if _is_product_of_activations(node, data))
    return [
        each for each in products if each not in regular and _follows_softmax(producer(each, 0))
    ]
