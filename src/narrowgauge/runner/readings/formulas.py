"""Decoding a detector's outputs with NumPy, by the formulas that its layout wrote down.

A formula is plain JSON, so a device needs no layout's code, and export can turn it into nodes.
"""

from __future__ import annotations

import math
from typing import Any, Callable, List, Mapping, Sequence

import numpy as np

from .reading import DECODED, Arrays

# An operation's name, a dict of its settings, and then its operands, which are terms too.
Term = List[Any]
# The parts that formulas give, each with a row for every candidate.
CORNERS, SCORES, LABELS, EXTRAS, COUNT = (
    DECODED + part for part in ("corners", "scores", "labels", "extras", "count")
)
_ROUNDING = 0.01


def are_scores(values: np.ndarray) -> bool:
    return bool(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all())


def sigmoid(logits: np.ndarray) -> np.ndarray:
    # By tanh, which cannot overflow.
    return np.asarray(0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2))


def _softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(logits.astype(float) - logits.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def grid_shape(input_size: Sequence[float], stride: int) -> tuple[int, int]:
    """How many cells a level has down and across, in an input of this width and height."""
    return math.ceil(input_size[1] / stride), math.ceil(input_size[0] / stride)


def grid_cells(input_size: Sequence[float], strides: Sequence[int], anchors: int = 1) -> np.ndarray:
    """The column, row and stride of each cell: level by level, row by row, once for each anchor."""
    levels = []
    for stride in strides:
        rows, columns = np.indices(grid_shape(input_size, stride)).reshape(2, -1)
        levels.append(np.column_stack([columns, rows, np.full(len(rows), stride)]))
    return np.concatenate(levels).repeat(anchors, axis=0).astype(np.float32)


_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "Constant": lambda values: np.asarray(values, np.float32),
    "Columns": lambda table, start, stop: table[..., start:stop],
    "Reshape": lambda table, rows, columns: table.reshape(rows, columns),
    "Transpose": np.transpose,
    # The others are ONNX's operators of the same names.
    "Concat": lambda *tables, axis: np.concatenate(tables, axis),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
    "Softmax": _softmax,
}


def decoded(formulas: Mapping[str, Term], sample: Arrays, input_size: np.ndarray) -> Arrays:
    """The parts that one sample's outputs stand for. `input_size` is a width and a height."""

    def value(term: Term) -> np.ndarray:
        name, settings, *operands = term
        if name == "Output":
            return sample[settings["name"]]
        if name == "InputSize":
            return np.tile(input_size, 2)
        if name == "Cells":
            return grid_cells(input_size.tolist(), **settings)
        return _OPERATIONS[name](*map(value, operands), **settings)

    # An untrained cell's Exp may overflow, which is harmless unless the cell has a score.
    with np.errstate(invalid="ignore", over="ignore"):
        parts = {part: value(term) for part, term in formulas.items()}
    if COUNT in parts:
        is_real = np.arange(len(parts[SCORES]))[:, None] < parts.pop(COUNT)
        parts[SCORES] = np.where(is_real, parts[SCORES], 0)
    return parts
