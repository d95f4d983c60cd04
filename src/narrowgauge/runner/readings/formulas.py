"""Decoding a detector's outputs with NumPy, by the formulas that its layout wrote down.

A formula is plain JSON, so a device needs no layout's code, and export can turn it into nodes.
"""

from __future__ import annotations

from typing import Any, Callable, List, Mapping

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


_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "Constant": lambda values: np.asarray(values, np.float32),
    "Columns": lambda table, start, stop: table[:, start:stop],
    "Reshape": lambda table, rows, columns: table.reshape(rows, columns),
    "Transpose": np.transpose,
    # The others are ONNX's operators of the same names.
    "Concat": lambda *tables, axis: np.concatenate(tables, axis),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Exp": np.exp,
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
        return _OPERATIONS[name](*map(value, operands), **settings)

    # An untrained cell's Exp may overflow, which is harmless unless the cell has a score.
    with np.errstate(invalid="ignore", over="ignore"):
        parts = {part: value(term) for part, term in formulas.items()}
    if COUNT in parts:
        is_real = np.arange(len(parts[SCORES]))[:, None] < parts.pop(COUNT)
        parts[SCORES] = np.where(is_real, parts[SCORES], 0)
    return parts
