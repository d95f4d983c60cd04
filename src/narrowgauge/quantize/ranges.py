"""The plain calibration methods: each chooses the magnitude that maps to the highest level."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Interval

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.scheme import LEAST_SCALE
from narrowgauge.quantize.statistics import Statistics, TensorStatistics

# KL ignores how far a value moves, so on a histogram of a few spikes it would clip most of them.
MOST_CLIPPED = 0.1


class Calibration(ABC):
    """A source of activation scales. Subclasses are dataclasses whose fields are their settings."""

    def local_files(self) -> Iterable[Path]:
        return ()

    def for_floats(self) -> "Calibration":
        """What chooses the ranges of a floating-point format, such as FP8."""
        return self

    def known_tensors(self, statistics: Statistics) -> Collection[str]:
        """The tensors that it has a scale for. Others get a pair only where a layer needs one."""
        return statistics.tensors

    @abstractmethod
    def scales(self, names: Sequence[str], statistics: Statistics) -> dict[str, float]:
        """The INT8 scale of each of these tensors."""


class RangeMethod(Calibration):
    @abstractmethod
    def threshold(self, tensor: TensorStatistics) -> float:
        """The magnitude at which to clip a tensor that is not all zeros."""

    def scales(self, names: Sequence[str], statistics: Statistics) -> dict[str, float]:
        if missing := [name for name in names if name not in statistics.tensors]:
            raise NarrowgaugeError(f"The statistics lack {missing}. Calibrate this model.")
        scales = {}
        for name in names:
            tensor = statistics.tensors[name].weighted()
            threshold = 1.0 if is_dead(tensor) else float(self.threshold(tensor))
            if not 0 < threshold < np.inf:
                raise NarrowgaugeError(
                    f"{type(self).__name__} chose the range {threshold} for the tensor {name!r}. A "
                    "range must be positive and finite."
                )
            scales[name] = max(threshold / INT8.highest, LEAST_SCALE)
        return scales


def is_dead(tensor: TensorStatistics) -> bool:
    return tensor.peak < LEAST_SCALE * INT8.highest


@dataclass(frozen=True)
class Max(RangeMethod):
    def threshold(self, tensor: TensorStatistics) -> float:
        return tensor.peak


@dataclass(frozen=True)
class _WithHeadroom(RangeMethod):
    """Twice the peak. Floats keep their precision in a wider range, so clipping gains nothing."""

    def threshold(self, tensor: TensorStatistics) -> float:
        return 2 * tensor.peak


@dataclass(frozen=True)
class Percentile(RangeMethod):
    percentile: Annotated[float, Interval(gt=0, le=100)] = 99.99

    def threshold(self, tensor: TensorStatistics) -> float:
        running = np.cumsum(tensor.counts)
        index = min(
            int(np.searchsorted(running, running[-1] * self.percentile / 100)), len(running) - 1
        )
        # In a very sparse tensor the percentile is zero, which would erase all that it holds.
        return float(tensor.edges()[1][index]) if tensor.bins[index] else tensor.peak


def _mass_below(tensor: TensorStatistics, magnitudes: np.ndarray) -> np.ndarray:
    """How many non-zero values lie below each magnitude, taking them as even within a bin."""
    lower, upper = tensor.edges()
    counts = np.where(tensor.bins > 0, tensor.counts, 0)
    index = np.maximum(np.searchsorted(lower, magnitudes, side="right") - 1, 0)
    width = np.maximum(upper - lower, np.finfo(float).tiny ** 0.5)[index]
    share = np.clip((magnitudes - lower[index]) / width, 0, 1)
    return np.asarray((np.cumsum(counts) - counts)[index] + share * counts[index])


@dataclass(frozen=True)
class Mse(RangeMethod):
    """The threshold with the least squared error, from rounding and clipping together."""

    def for_floats(self) -> Calibration:
        return _WithHeadroom()

    def threshold(self, tensor: TensorStatistics) -> float:
        lower, upper = tensor.edges()
        # Smaller values round to zero under every candidate, so they cannot affect the choice.
        relevant = upper > tensor.peak / 2**16
        centres = ((lower + upper) / 2)[relevant]
        counts = tensor.counts[relevant]
        candidates = tensor.peak * np.geomspace(1, 2**-8, 321)
        # With running sums, each candidate costs one sum for each level, not for each bin.
        weight, first, second = (
            np.concatenate([[0], np.cumsum(counts * centres**power)]) for power in range(3)
        )
        grid = candidates[:, None] / INT8.highest * np.arange(INT8.highest + 1)
        inner = np.searchsorted(centres, (grid[:, :-1] + grid[:, 1:]) / 2)
        cuts = np.pad(inner, ((0, 0), (1, 1)), constant_values=(0, len(centres)))
        errors = (
            np.diff(second[cuts])
            - 2 * grid * np.diff(first[cuts])
            + grid**2 * np.diff(weight[cuts])
        )
        return float(candidates[errors.sum(axis=1).argmin()])


@dataclass(frozen=True)
class Entropy(RangeMethod):
    """TensorRT's method: the least KL divergence of INT8's levels from a 2,048-bin histogram.

    Exact zeros are left out. Every scale represents them, and after a ReLU their spike would
    otherwise decide the result.
    """

    def for_floats(self) -> Calibration:
        return _WithHeadroom()

    def threshold(self, tensor: TensorStatistics) -> float:
        bins = 2048
        below = _mass_below(tensor, np.linspace(0, tensor.peak, bins + 1))
        below[-1] = tensor.counts[tensor.bins > 0].sum()
        return tensor.peak * least_divergent_length(np.diff(below), INT8.highest + 1) / bins


@cache
def _levels_of_each_length(bins: int, levels: int) -> tuple[np.ndarray, ...]:
    """The lengths to try; a (width, start) table of where spans of bins end; for each length, the
    places in that table of all its levels but the last; and where its last level starts."""
    lengths = np.arange(levels, bins + 1)
    starts = -(-lengths[:, None] * np.arange(levels) // levels)
    widths = np.diff(starts)
    ends = np.minimum(np.arange(bins + 1) + np.arange(widths.max() + 1)[:, None], bins)
    return lengths, ends, widths * (bins + 1) + starts[:, :-1], starts[:, -1]


def least_divergent_length(histogram: np.ndarray, levels: int) -> int:
    """How many leading bins to keep, so that `levels` levels lose the least information.

    P is the kept bins, with the clipped mass added to the last. Q merges the kept bins, without
    that mass, into equal levels, and spreads each level evenly over the bins that P occupies.
    """

    def running(values: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(values)])

    def x_log_y(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray(x * np.log(np.where(x > 0, y, 1)))

    mass = running(histogram)
    occupied = running(histogram > 0)
    lengths, ends, spans, last_start = _levels_of_each_length(len(histogram), levels)
    kept = mass[lengths]
    last = histogram[lengths - 1]
    clipped = mass[-1] - kept
    with np.errstate(divide="ignore", invalid="ignore"):
        # A level's term depends only on its start and width, so it is worked out once.
        span_mass = mass[ends] - mass
        span_spread = occupied[ends] - occupied
        p_log_q = x_log_y(span_mass, span_mass / span_spread).take(spans).sum(axis=1)
        last_mass = kept - mass[last_start]
        spread = occupied[lengths] - occupied[last_start] + ((last == 0) & (clipped > 0))
        p_log_q += x_log_y(last_mass + clipped, last_mass / spread)
        p_log_p = running(x_log_y(histogram, histogram))[lengths - 1]
        p_log_p += x_log_y(last + clipped, last + clipped)
        divergence = (p_log_p - p_log_q) / mass[-1] + np.log(kept / mass[-1])
    divergence[np.isnan(divergence) | (clipped > MOST_CLIPPED * mass[-1])] = np.inf
    return int(lengths[::-1][np.round(divergence, 12)[::-1].argmin()])
