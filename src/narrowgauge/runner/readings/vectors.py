"""Models that give a vector for each sample, of which only the direction counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Sequence

import numpy as np

from .folding import as_rows, in_columns, signed_values
from .raw import RawReading, stacked
from .reading import Arrays

_MOST_VALUES = 2039  # a prime


def shortened(rows: np.ndarray) -> np.ndarray:
    """Rows of a size that can be stored, with about the same lengths and angles."""
    sums = in_columns(signed_values(rows), _MOST_VALUES).sum(axis=1)
    return np.asarray(sums[:, : rows.shape[1]])


def directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths, lengths, 1))


def cosines(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Of each pair of rows. Two equal rows have 1, even if they are all zeros."""
    products = (directions(expected) * directions(found)).sum(axis=1)
    return np.where((expected == found).all(axis=1), 1.0, products.clip(-1, 1))


def distance_at(mean_cosine: float) -> float:
    """The root mean square distance between the unit vectors: their relative error."""
    return float(np.sqrt(2 * (1 - mean_cosine)))


@dataclass(frozen=True)
class VectorReading(RawReading):
    output: str = ""

    greatest_limit: ClassVar[float] = 0.6  # a cosine of 0.82

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        vector = shortened(as_rows(outputs[self.output]))[0]
        return {**super().answer(outputs, inputs), "vector": vector}

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        similar = cosines(stacked(expected, "vector"), stacked(found, "vector"))
        return {"direction": distance_at(similar.mean())}
