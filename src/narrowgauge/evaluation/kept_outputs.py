"""Raw outputs in a size that can be stored, with every value still counting.

Outputs are kept whole where they fit. Otherwise each sample's is folded into a few thousand sums,
from which its error follows to about 1%.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from narrowgauge.runner.readings.folding import (
    as_rows,
    finite,
    in_columns,
    signed_ids,
    signed_values,
)
from narrowgauge.runner.readings.units import SKETCH_SHAPE, sketch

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


def kept(output: np.ndarray, folding: Folding | None) -> np.ndarray:
    """A row for each sample. A folded one has the fields of `Folded` in turn."""
    rows = as_rows(output)
    if folding is None:
        return rows.astype(np.float32) if rows.dtype.kind == "f" else rows
    signed = signed_ids(rows) if folding == "ids" else signed_values(rows)
    groups = in_columns(finite(rows.astype(np.float32, copy=False)), _GROUPS)
    sums = in_columns(signed, SUMS).sum(axis=1)
    widths = np.full((len(rows), 1), rows.shape[1], np.float32)
    fields = [sums, groups.max(axis=1), groups.min(axis=1), widths]
    if folding == "values":
        fields.append(as_rows(sketch(signed.reshape(output.shape))))
    return np.hstack(fields)


@dataclass(frozen=True)
class Folded:
    sums: np.ndarray
    extremes: np.ndarray  # the greatest and least value of each of some groups
    widths: np.ndarray  # how many values the output had
    sketches: np.ndarray | None  # of its channels; ids have none, nor have 0.2.0's predictions

    @classmethod
    def of(cls, rows: np.ndarray) -> "Folded":
        sums, extremes, widths, rest = np.split(rows, np.cumsum([SUMS, 2 * _GROUPS, 1]), axis=1)
        sketches = rest.reshape(-1, *SKETCH_SHAPE) if rest.size else None
        return cls(sums, extremes, widths[:, 0], sketches)


def infinities(output: np.ndarray) -> np.ndarray:
    """How many of each sample's values are infinite, by their sign and roughly by their place."""
    rows = as_rows(output)
    counts = np.zeros((len(rows), 2 * _PLACES), np.int32)
    if rows.dtype.kind == "f" and (is_infinite := np.isinf(rows)).any():
        samples, places = np.nonzero(is_infinite)
        np.add.at(counts, (samples, 2 * (places % _PLACES) + (rows[is_infinite] > 0)), 1)
    return counts
