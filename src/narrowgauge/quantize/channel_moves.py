"""Where each channel ends up after a node that only moves values, such as a channel shuffle."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import operand
from narrowgauge.common.operators import VIEWS, copied_inputs
from narrowgauge.models.shapes import Shape

_FOLLOWED = VIEWS | {"Concat", "Gather", "Slice", "Split", "Transpose"}


def _compact(numbers: np.ndarray) -> np.ndarray:
    """The array with a size of 1 along each axis that it does not vary along."""
    for axis in np.argsort(numbers.shape)[::-1]:
        first = numbers.take([0], axis)
        if (numbers == first).all():
            numbers = first
    return np.array(numbers)


def _sliced(node: ir.Node, numbers: np.ndarray) -> np.ndarray | None:
    starts, ends, axes, steps = (operand(node, index) for index in range(1, 5))
    given = sum(value is not None for value in node.inputs[1:])
    if starts is None or ends is None or sum(e is not None for e in (axes, steps)) + 2 != given:
        return None
    index = [slice(None)] * numbers.ndim
    for place, (start, end) in enumerate(zip(starts, ends, strict=True)):
        step = 1 if steps is None else steps[place]
        index[place if axes is None else axes[place]] = slice(start, end, step)
    return numbers[tuple(index)]


def _moved(node: ir.Node, inputs: list[np.ndarray], shapes: list[Shape]) -> list[np.ndarray] | None:
    first = inputs[0]
    axis = node.attributes.get_int("axis", 0)
    match node.op_type:
        case "Concat":
            return [np.concatenate(inputs, axis)]
        case "Split":
            return np.split(first, np.cumsum([shape[axis] for shape in shapes[:-1]]), axis)
        case "Transpose":
            return [first.transpose(node.attributes.get_ints("perm"))]
        case "Gather":
            indices = operand(node, 1)
            return None if indices is None else [np.asarray(first.take(indices, axis))]
        case "Slice":
            sliced = _sliced(node, first)
            return None if sliced is None else [sliced]
    return [first.reshape(shapes[0])]


def moved_numbers(
    node: ir.Node, numbers: Mapping[ir.Value, np.ndarray], shapes: Mapping[ir.Value, Shape]
) -> list[np.ndarray] | None:
    """The channel numbers of each of a node's outputs, or None if it does more than move values."""
    if node.op_type not in _FOLLOWED:
        return None
    inputs = []
    for value in (node.inputs[index] for index in copied_inputs(node)):
        if value is None or value not in numbers:
            return None
        inputs.append(np.broadcast_to(numbers[value].astype(np.int32), shapes[value]))
    moved = _moved(node, inputs, [shapes[value] for value in node.outputs])
    if moved is None or not all(each.size for each in moved):
        return None
    return list(map(_compact, moved))
