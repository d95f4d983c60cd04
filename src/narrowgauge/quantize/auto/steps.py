"""Choosing all the steps together: a scale for each region, and a factor for each channel number.

Both are counted in rungs of the ladder in `costs`. A channel's step is its region's rung plus its
number's, so the regions of a residual stream agree on their factors by construction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from narrowgauge.quantize.auto.costs import RUNGS, RUNGS_PER_OCTAVE, Costs
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.number_formats import NumberFormat

# Factors stay within 1/4 and 512, which leaves FP16 room for the rescaled constants.
_MOVES = np.arange(-9 * RUNGS_PER_OCTAVE, 2 * RUNGS_PER_OCTAVE + 1)
_ROUNDS = 5
# The largest weight of a row sets its step. This norm stands in for the largest, and is smooth.
_NORM = 8
_MOST_ROWS = 256


class WeightCost:
    """A layer's error from rounding its weights, which uneven steps of its input make worse."""

    def __init__(
        self,
        linear: Linear,
        places: np.ndarray,
        variance: np.ndarray,
        gains: np.ndarray,
        number_format: NumberFormat,
    ) -> None:
        """`places` says where each of its input channels is among the region's."""
        self.places = places
        peaks = np.abs(linear.per_channel(linear.matrix)).max(axis=3)
        stride = -(-peaks.shape[1] // _MOST_ROWS)
        peaks = peaks[:, ::stride].astype(float)
        largest = np.maximum(peaks.max(axis=2, keepdims=True), 1e-30)
        self._powers = (peaks / largest) ** _NORM
        gains = gains.reshape(linear.groups, -1, 1)[:, ::stride] * stride
        self._rows = gains * (largest / number_format.highest) ** 2 * linear.taps / 12
        self._variance = variance.reshape(linear.groups, 1, -1)

    def terms(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients `a` and `b` of each input channel's error.

        Near these moves, a channel's part of the error is `a * step**_NORM + b / step**2`.
        """
        steps = 2 ** (moves.reshape(self._variance.shape) / RUNGS_PER_OCTAVE)
        sums = np.maximum(self._powers @ (steps**_NORM).transpose(0, 2, 1), 1e-300)
        row_errors = self._rows * sums ** (2 / _NORM)
        power = (self._variance / steps**2).sum(axis=2, keepdims=True)
        rising = (row_errors / sums).transpose(0, 2, 1) @ self._powers * power * 2 / _NORM
        falling = row_errors.sum(axis=1, keepdims=True) * self._variance
        return rising.ravel(), falling.ravel()

    def error(self, moves: np.ndarray) -> float:
        return float(self.terms(moves)[1] @ 4 ** (-moves / RUNGS_PER_OCTAVE))


@dataclass(frozen=True)
class Problem:
    """One region's part in the choice."""

    costs: Costs
    variables: np.ndarray  # which factor each of its channels has
    weights: Sequence[WeightCost]

    def errors_at(self, rungs: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.costs.errors, rungs.clip(0, RUNGS - 1), axis=1)

    def best_rung(self, moves: np.ndarray, among: np.ndarray) -> int:
        errors = self.errors_at(np.arange(RUNGS) + moves[self.variables, None])
        return int(errors[among].sum(axis=0).argmin())

    def error(self, rung: int, moves: np.ndarray) -> float:
        own = moves[self.variables]
        of_weights = sum(each.error(own[each.places]) for each in self.weights)
        return float(self.errors_at(rung + own[:, None]).sum()) + of_weights


def _best_moves(
    problems: Sequence[Problem], rungs: Sequence[int], moves: np.ndarray, free: np.ndarray
) -> np.ndarray:
    steps = 2 ** (_MOVES / RUNGS_PER_OCTAVE)
    # Of moves that are equally good, the smallest wins.
    errors = np.tile(1e-30 * np.abs(_MOVES), (len(moves), 1))
    for problem, rung in zip(problems, rungs, strict=True):
        if not free[problem.variables].any():
            continue
        own = problem.costs.errors[:, (rung + _MOVES).clip(0, RUNGS - 1)]
        rising, falling = np.zeros((2, len(own)))
        for weights in problem.weights:
            terms = weights.terms(moves[problem.variables[weights.places]])
            for total, term in zip((rising, falling), terms, strict=True):
                np.add.at(total, weights.places, term)
        own += np.outer(rising, steps**_NORM) + np.outer(falling, steps**-2)
        errors[problem.variables] += own
    return np.where(free, _MOVES[errors.argmin(axis=1)], 0)


def choose_steps(problems: Sequence[Problem], free: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Each region's rung, and each variable's move from it. Those that are not `free` stay at 0."""
    moves = np.zeros(len(free), int)
    users = np.bincount(np.concatenate([each.variables for each in problems]), minlength=len(free))
    rungs = [each.best_rung(moves, np.ones(len(each.variables), bool)) for each in problems]
    for _ in range(_ROUNDS if free.any() else 0):
        for index, problem in enumerate(problems):
            # A channel that is free and in no other region can follow any rung, so it has no say.
            bound = ~free[problem.variables] | (users[problem.variables] > 1)
            if bound.any():
                rungs[index] = problem.best_rung(moves, bound)
        moves = _best_moves(problems, rungs, moves, free)
    return rungs, moves
