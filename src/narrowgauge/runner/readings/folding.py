"""Many values as a few sums, with every value still counting.

The values get fixed random signs before they are added. Sums of squares survive that, of an output
and of its difference from another, wherever in the output that difference lies.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np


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


def as_rows(output: np.ndarray) -> np.ndarray:
    return output.reshape(len(output), output.size // len(output))


def signed_values(rows: np.ndarray) -> np.ndarray:
    return np.asarray(finite(rows.astype(np.float32, copy=False)) * _signs_by_place(rows.shape[1]))


def signed_ids(rows: np.ndarray) -> np.ndarray:
    """1 or -1 for each id. One that differs has the other sign half of the time."""
    places = np.arange(rows.shape[1], dtype=np.int64) << 32
    return _random_signs(rows.astype(np.int64) + places).astype(np.float32)


def in_columns(values: np.ndarray, columns: int) -> np.ndarray:
    """The last axis cut into lengths of `columns`, and filled up with zeros."""
    filling = [(0, 0)] * (values.ndim - 1) + [(0, columns - values.shape[-1] % columns)]
    padded = np.pad(values, filling)
    return padded.reshape(*values.shape[:-1], padded.shape[-1] // columns, columns)


def squares(values: np.ndarray) -> np.ndarray:
    """Their sums along the last axis."""
    return np.asarray(np.einsum("...i,...i->...", values, values, dtype=float))
