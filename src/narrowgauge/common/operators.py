"""ONNX operators, sorted by what a TensorRT kernel does with them."""

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import dimensions, operand, sole_reader

ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})
CLAMPS = frozenset({"Relu", "Clip"})
# Each output value depends on the input values at the same place alone.
POINTWISE = ARITHMETIC | CLAMPS
POINTWISE |= {"BatchNormalization", "Cast", "Max", "Min", "Pow", "Sum", "Where"}
POINTWISE |= {"Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"}
POINTWISE |= {"Selu", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu"}
POINTWISE |= {"Abs", "Cos", "Erf", "Exp", "Log", "Neg", "Reciprocal", "Sin", "Sqrt"}
POINTWISE |= {"Ceil", "Floor", "Round", "Sign"}
# These give the same memory another shape.
VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_MOVES = {"Concat", "DepthToSpace", "Slice", "SpaceToDepth", "Split", "Transpose"}
_LEAST_PATCH_SIZE = 4
_MOST_IMAGE_CHANNELS = 16


def only_copies(node: ir.Node) -> bool:
    """Whether each output value is one of the input's, so that a Q may come before or after."""
    match node.op_type:
        case "MaxPool":
            return len(node.outputs) == 1
        case "Gather":
            return operand(node, 1) is not None
        case "Resize":
            return node.attributes.get_string("mode", "nearest") == "nearest"
        case "Pad":
            return pads_with_zeros(node)
    return node.op_type in VIEWS or node.op_type in _MOVES


def pads_with_zeros(pad: ir.Node) -> bool:
    """Whether a Pad adds no value but zero or copies of its input."""
    if len(pad.inputs) < 3 or pad.inputs[2] is None:
        return True
    fill = operand(pad, 2)
    return fill is not None and not fill.any()


def copied_inputs(node: ir.Node) -> range:
    """Which inputs of a copying node hold what it copies."""
    return range(len(node.inputs) if node.op_type == "Concat" else 1)


def reduced_axes(node: ir.Node, rank: int) -> list[int] | None:
    """The axes of a ReduceMean or the like, if they are constant."""
    axes = node.attributes.get_ints("axes") or operand(node, 1)
    return None if axes is None or not rank else sorted(int(axis) % rank for axis in np.ravel(axes))


def is_average_pool(node: ir.Node) -> bool:
    if node.op_type == "ReduceMean" and node.inputs[0] is not None:
        rank = len(dimensions(node.inputs[0]))
        return rank >= 4 and reduced_axes(node, rank) == list(range(2, rank))
    return node.op_type in ("AveragePool", "GlobalAveragePool")


def weight_shape(layer: ir.Node) -> list[int]:
    """The shape of a layer's second input, with 0 for what is not known."""
    weights = layer.inputs[1]
    return [] if weights is None else [size or 0 for size in dimensions(weights)]


def is_depthwise(layer: ir.Node) -> bool:
    is_grouped = layer.op_type == "Conv" and layer.attributes.get_int("group", 1) > 1
    return is_grouped and weight_shape(layer)[1:2] == [1]


def embeds_patches(layer: ir.Node) -> bool:
    """Whether it is a convolution that cuts an image of few channels into tiles, as ViT's first."""
    if layer.op_type != "Conv" or layer.attributes.get_int("group", 1) > 1:
        return False
    shape = weight_shape(layer)
    strides = list(layer.attributes.get_ints("strides") or [1])
    is_tiling = strides == shape[2:] and min(strides) >= _LEAST_PATCH_SIZE
    return is_tiling and 0 < shape[1] <= _MOST_IMAGE_CHANNELS


def is_inside_kernel(value: ir.Value) -> bool:
    """Whether a tensor is never stored, since only a clamp, or a product's bias, reads it."""
    maker = value.producer()
    reader = sole_reader(value)
    if maker is None or reader is None or only_copies(maker):
        return False
    adds_bias = reader.op_type == "Add" and any(operand(reader, i) is not None for i in (0, 1))
    return reader.op_type in CLAMPS or (maker.op_type == "MatMul" and adds_bias)
