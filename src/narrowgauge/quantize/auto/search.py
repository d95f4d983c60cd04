"""Choosing a tensor's range, rescaling and shift together, by the error in its layers."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from narrowgauge.quantize.auto import rescaling
from narrowgauge.quantize.auto.channels import Channels
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.auto.shifting import shifted, unshifted
from narrowgauge.quantize.scheme import HIGHEST, Grid

# Multiples of the range that was seen. Above 1, they leave room for what was not.
MARGINS = (0.25, 0.35, 0.5, 0.62, 0.75, 0.87, 1.0, 1.15, 1.35, 1.7)
# Each Mul, Sub or Pad must lower the error by this factor.
NODE_COST = 1.1
# Clipping always errs one way, on the values that matter most, so pooling does not average it out.
CLIPPING_WEIGHT = 2
# What error-compensated rounding leaves of the weights' error, roughly.
LEFT_BY_ROUNDING = 0.3


class _Candidate(NamedTuple):
    rescaling: rescaling.Rescaling
    shift: bool
    margin: float
    exact_zero: bool = True


class _Search:
    def __init__(
        self, channels: Channels, readers: Sequence[Linear], has_skip: bool, method: Auto
    ) -> None:
        self._channels, self._readers, self._method = channels, readers, method
        self._is_padded = any(reader.is_padded for reader in readers)
        # An end that both halves reach is a hard bound, such as ReLU6's, and needs no margin.
        ends = (-channels.lows.min(axis=1), channels.highs.max(axis=1))
        self._bounds = [
            end.max() if np.isclose(end[0], end[1], rtol=1e-3) else np.inf for end in ends
        ]
        # A channel's error reaches a layer's output through the squares of its weights.
        gains = [
            np.einsum("goct,goct->gc", *[reader.per_channel(reader.matrix)] * 2).reshape(-1)
            for reader in readers
        ]
        gains += [np.ones_like(channels.variance)] * has_skip
        self._signals = [float(gain @ channels.variance) or 1.0 for gain in gains]
        self._gain = sum(gain / signal for gain, signal in zip(gains, self._signals, strict=True))
        self._peaks = [np.abs(each.per_channel(each.matrix)).max(axis=3) for each in readers]
        self._weight_errors: dict[tuple[rescaling.Rescaling, bool], float] = {}

    def candidates(self) -> Iterator[_Candidate]:
        method = self._method
        can_shift = method.shifting and (method.shifting_padded or not self._is_padded)
        rescalings = (rescaling.NONE, *(rescaling.CHOICES if method.rescaling else ()))
        margins = MARGINS if method.range_selection else (1.0,)
        shifts = (False, True) if can_shift else (False,)
        yield from itertools.starmap(_Candidate, itertools.product(rescalings, shifts, margins))
        if can_shift:
            yield _Candidate(rescaling.NONE, True, 1.0, exact_zero=False)
            yield _Candidate(rescalings[-1], True, 1.0, exact_zero=False)

    def steps_and_zeros(
        self, candidate: _Candidate, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        below, above = (
            np.minimum(candidate.rescaling.reach(extremes) * candidate.margin, bound)
            for extremes, bound in zip((-low, high), self._bounds, strict=True)
        )
        if candidate.shift:
            return shifted(below, above, exact_zero=candidate.exact_zero)
        return unshifted(below, above)

    def _weight_error(self, steps: np.ndarray) -> float:
        """The layers' error from weights that have been multiplied by these steps, then rounded."""
        total = 0.0
        for reader, peaks, signal in zip(self._readers, self._peaks, self._signals, strict=False):
            relative = (steps / steps.max()).reshape(reader.groups, 1, -1)
            weight_steps = (peaks * relative.astype(np.float32)).max(axis=2) / HIGHEST
            power = (self._channels.variance.reshape(relative.shape) / relative**2).sum(axis=2)
            total += float((weight_steps**2 / 12 * power).sum()) * reader.taps / signal
        return total * (LEFT_BY_ROUNDING if self._method.rounding else 1)

    def cost(self, candidate: _Candidate) -> float:
        channels = self._channels
        steps, zeros = self.steps_and_zeros(candidate, channels.low, channels.high)
        errors = channels.rounding_error(steps, zeros)
        for seen, unseen in ((0, 1), (1, 0)):
            grid = self.steps_and_zeros(candidate, channels.lows[seen], channels.highs[seen])
            errors += CLIPPING_WEIGHT * channels.clipping_error(unseen, *grid)
        # A margin scales all steps alike, which leaves the weights' error as it is.
        if (key := (candidate.rescaling, candidate.shift)) not in self._weight_errors:
            self._weight_errors[key] = self._weight_error(steps)
        nodes = (candidate.rescaling != rescaling.NONE) + candidate.shift * (1 + self._is_padded)
        # An inexact zero is for a tensor that lies on a lattice, where the gain is plain to see.
        nodes += 0 if candidate.exact_zero else 4
        return (float(errors @ self._gain) + self._weight_errors[key]) * NODE_COST**nodes


def best_grid(channels: Channels, readers: Sequence[Linear], has_skip: bool, method: Auto) -> Grid:
    search = _Search(channels, readers, has_skip, method)
    best = min(search.candidates(), key=search.cost)
    steps, zeros = search.steps_and_zeros(best, channels.low, channels.high)
    scale = float(np.float32(steps.max()))
    shape = (-1, *(1,) * readers[0].layer.spatial_rank)
    return Grid(
        scale,
        (scale / steps).astype(np.float32).reshape(shape) if np.ptp(steps) else None,
        (-zeros * scale).astype(np.float32).reshape(shape) if zeros.any() else None,
    )
