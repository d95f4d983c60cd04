"""Raw outputs in a size that can be stored, with every value still counting.

Outputs are kept whole where they fit. Otherwise each sample's is folded: its values get fixed
random signs and are added into a few thousand sums. Sums of squares survive that to about 1%, of
an output and of its difference from another, wherever in the output that difference lies.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

# "ids" are whole numbers that name things, such as classes, so that only their equality counts.
Folding = Literal["values", "ids"]
MOST_WHOLE_VALUES = 2**23
# Primes, so that no row or channel of an output falls into just a few of them.
SUMS = 8191
_GROUPS = 509
_PLACES = 31


def folding_for(output: np.ndarray, samples: int, *, varies: bool) -> Folding | None:
    """How an output is kept in a set of this many samples. `None` keeps it whole."""
    width = output[0].size
    if not varies and (width <= SUMS or width * samples <= MOST_WHOLE_VALUES):
        return None
    return "values" if output.dtype.kind == "f" else "ids"


def finite(values: np.ndarray) -> np.ndarray:
    """With 0 for what is not finite, so that a number which became infinite counts as lost."""
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def _random_signs(numbers: np.ndarray) -> np.ndarray:
    """A sign for each number, from the top bit of the SplitMix64 hash."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.where(mixed >> np.uint64(63), np.int8(1), np.int8(-1))


@lru_cache(maxsize=16)
def _signs_by_place(width: int) -> np.ndarray:
    return _random_signs(np.arange(width))


def _in_columns(rows: np.ndarray, columns: int) -> np.ndarray:
    """Each row cut into lengths of `columns`, and filled up with zeros."""
    padded = np.pad(rows, [(0, 0), (0, columns - rows.shape[1] % columns)])
    return padded.reshape(len(rows), -1, columns)


def kept(output: np.ndarray, folding: Folding | None) -> np.ndarray:
    """A row for each sample. A folded one has the fields of `Folded` in turn."""
    rows = output.reshape(len(output), output.size // len(output))
    if folding is None:
        return rows.astype(np.float32) if rows.dtype.kind == "f" else rows
    width = rows.shape[1]
    if folding == "ids":
        places = np.arange(width, dtype=np.int64) << 32
        values = signed = _random_signs(rows.astype(np.int64) + places).astype(np.float32)
    else:
        values = finite(rows.astype(np.float32, copy=False))
        signed = values * _signs_by_place(width)
    groups = _in_columns(values, _GROUPS)
    sums = _in_columns(signed, SUMS).sum(axis=1)
    widths = np.full((len(rows), 1), width, np.float32)
    return np.hstack([sums, groups.max(axis=1), groups.min(axis=1), widths])


@dataclass(frozen=True)
class Folded:
    sums: np.ndarray
    extremes: np.ndarray  # the greatest and least value of each of some groups
    widths: np.ndarray  # how many values the output had

    @classmethod
    def of(cls, rows: np.ndarray) -> "Folded":
        return cls(rows[:, :SUMS], rows[:, SUMS:-1], rows[:, -1])


def infinities(output: np.ndarray) -> np.ndarray:
    """How many of each sample's values are infinite, by their sign and roughly by their place."""
    rows = output.reshape(len(output), output.size // len(output))
    counts = np.zeros((len(rows), 2 * _PLACES), np.int32)
    if rows.dtype.kind == "f" and (is_infinite := np.isinf(rows)).any():
        samples, places = np.nonzero(is_infinite)
        np.add.at(counts, (samples, 2 * (places % _PLACES) + (rows[is_infinite] > 0)), 1)
    return counts
