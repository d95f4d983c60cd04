"""What the DLA of a Jetson Orin can run. TensorRT leaves all else to the GPU.

tests/lint/test_dla.py names the source of each limit.
"""

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from narrowgauge.common.graphs import dimensions, operand
from narrowgauge.common.operators import weight_shape

_ACTIVATIONS = {"Clip", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"}
_ELEMENT_WISE = {"Abs", "Add", "Cos", "Div", "Max", "Mul", "Sin", "Sub", "Sum"}
_ELEMENT_WISE |= {"BatchNormalization", "Equal", "Greater", "Less"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_POOLS = {"AveragePool", "GlobalMaxPool", "LRN", "MaxPool"}
_COPIES = {"Concat", "Reshape", "Resize", "Slice", "Split", "Transpose"}
DLA_OPERATORS = frozenset(_ACTIVATIONS | _ELEMENT_WISE | _LAYERS | _POOLS | _COPIES | {"Softmax"})
_MOST_SIZE = 8192
_MOST_SOFTMAX_SIZE = 1024


def _beyond(node: ir.Node, **limits: int) -> Iterator[str]:
    """Each of these attributes that has a value above its limit."""
    for name, most in limits.items():
        if (found := max(node.attributes.get_ints(name) or [0])) > most:
            yield f"its {name} reach {found}, and DLA takes up to {most}"


def _convolution_faults(node: ir.Node) -> Iterator[str]:
    kernel = weight_shape(node)[2:]
    pads = node.attributes.get_ints("pads") or [0] * 2 * len(kernel)
    if max(kernel) > 32:
        yield f"its kernel is {max(kernel)} wide, and DLA takes up to 32"
    if node.op_type == "Conv":
        yield from _beyond(node, strides=8, pads=31, dilations=32)
        if any(pad >= size for pad, size in zip(pads, kernel * 2, strict=True)):
            yield "its padding is not less than its kernel"
        return
    yield from _beyond(node, strides=32, pads=0)
    if node.attributes.get_int("group", 1) > 1:
        yield "DLA has no grouped ConvTranspose"


def _resize_faults(node: ir.Node, before: Sequence[int], after: Sequence[int]) -> Iterator[str]:
    mode = node.attributes.get_string("mode") or "nearest"
    most = {"nearest": 32, "linear": 4}.get(mode)
    factors = [new / old for old, new in zip(before, after, strict=True)]
    if most is None:
        yield f"DLA has no {mode} interpolation"
    elif factors[:2] != [1, 1] or any(each % 1 or each > most for each in factors[2:]):
        yield f"DLA enlarges only the height and width, by whole factors up to {most}"


def _softmax_faults(node: ir.Node, shape: Sequence[int]) -> Iterator[str]:
    axis = node.attributes.get_int("axis", -1) % len(shape)
    is_one_row = math.prod(shape[1:]) == shape[axis]
    if axis == 0 or (shape[axis] > _MOST_SOFTMAX_SIZE and not is_one_row):
        yield f"DLA takes an axis of up to {_MOST_SOFTMAX_SIZE} here, and not the batch's"


def _copy_faults(node: ir.Node, before: Sequence[int], after: Sequence[int]) -> Iterator[str]:
    steps = operand(node, 4) if node.op_type == "Slice" else None
    moves_batch = (node.attributes.get_ints("perm") or [0])[0] != 0
    if before[0] != after[0] or moves_batch:
        yield "it changes the batch's axis"
    if node.op_type == "Concat" and node.attributes.get_int("axis", 0) % 4 != 1:
        yield "DLA joins only along the channels"
    if steps is not None and (steps != 1).any():
        yield "DLA slices only with steps of 1"


def _faults(node: ir.Node, shapes: Sequence[Sequence[int]]) -> Iterator[str]:
    kind = node.op_type
    if kind not in DLA_OPERATORS:
        yield f"DLA has no {kind}"
    if kind in _LAYERS | {"PRelu"} and operand(node, 1) is None:
        yield "its second input is not a constant"
    # TensorRT turns a product into a convolution, and its rows into images of one pixel.
    ranks = (4,) if kind in _COPIES | _POOLS or kind.startswith("Conv") else (2, 4)
    for shape in shapes:
        if len(shape) not in ranks:
            yield f"it has a tensor of {len(shape)} dimensions, and DLA works on 4"
        if max(shape[1:], default=0) > _MOST_SIZE:
            yield f"it has a dimension of {max(shape[1:])}, and DLA takes up to {_MOST_SIZE}"
    if kind.startswith("Conv"):
        yield from _convolution_faults(node)
    elif kind in ("AveragePool", "MaxPool"):
        yield from _beyond(node, kernel_shape=8, strides=16, pads=7)
    elif kind == "LRN" and node.attributes.get_int("size") not in (3, 5, 7, 9):
        yield "DLA takes windows of 3, 5, 7 or 9"
    elif kind == "Resize":
        yield from _resize_faults(node, shapes[0], shapes[-1])
    elif kind == "Softmax":
        yield from _softmax_faults(node, shapes[0])
    elif kind in _COPIES:
        yield from _copy_faults(node, shapes[0], shapes[-1])


def why_not_on_dla(node: ir.Node, tensors: Sequence[ir.Value]) -> str | None:
    """`tensors` are the activations that the node reads and then writes, with known shapes."""
    return next(_faults(node, [[size or 0 for size in dimensions(v)] for v in tensors]), None)
