"""Models that give a field: a depth, or a vector of motion, for each pixel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from .folding import finite
from .raw import RawReading, stacked
from .reading import Arrays

_POINTS = 1024
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def as_field(sample: np.ndarray, channels: int) -> np.ndarray | None:
    """One sample's array as (channel, row, column), if it has that many channels."""
    values = sample.squeeze()
    if channels == 1:
        return values[None] if values.ndim == 2 else None
    if values.ndim == 4:  # each of a model's refinements
        values = values[-1]
    if values.ndim != 3 or channels not in (values.shape[0], values.shape[2]):
        return None
    return values if len(values) == channels else values.transpose(2, 0, 1)


def at_points(field: np.ndarray) -> np.ndarray:
    """As (channel, point). The points lie evenly, on no grid that could miss a pattern."""
    numbers = np.arange(_POINTS)
    rows = ((numbers + 0.5) / _POINTS * field.shape[1]).astype(int)
    columns = (numbers * _GOLDEN_RATIO % 1 * field.shape[2]).astype(int)
    return np.asarray(finite(field[:, rows, columns].astype(np.float32)))


def gaps_and_sizes(expected: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample's points: how far `found` is from `expected`, and how far no answer is.

    No answer is no motion, or one depth for the whole image.
    """
    is_depth = expected.shape[1] == 1
    plain = np.median(expected, axis=2, keepdims=True) if is_depth else 0
    gaps, sizes = (
        np.linalg.norm(expected - other, axis=1).mean(axis=1, dtype=float)
        for other in (found, plain)
    )
    return gaps, sizes


def field_error(expected: np.ndarray, found: np.ndarray) -> float:
    gaps, sizes = gaps_and_sizes(expected, found)
    return float(gaps.sum() / (sizes.sum() or 1))


@dataclass(frozen=True)
class FieldReading(RawReading):
    output: str = ""
    channels: int = 1

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        answer = super().answer(outputs, inputs)
        field = as_field(outputs[self.output][0], self.channels)
        return answer if field is None else {**answer, "points": at_points(field)}

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        measure = "depth" if self.channels == 1 else "flow"
        return {measure: field_error(stacked(expected, "points"), stacked(found, "points"))}
