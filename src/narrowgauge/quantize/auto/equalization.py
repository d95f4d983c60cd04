"""Cross-layer equalisation: a scale for each region and a factor for each channel, chosen together.

Both are indices into the geometric series of candidate steps in `step_errors`. A channel's step is
at the sum of the two, so the regions of a residual stream can share their factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.step_errors import CANDIDATES, STEPS_PER_OCTAVE, StepErrors
from narrowgauge.quantize.number_formats import NumberFormat

# Factors stay within 1/4 and 512, which leaves FP16 room for the rescaled constants.
_FACTOR_INDICES = np.arange(-9 * STEPS_PER_OCTAVE, 2 * STEPS_PER_OCTAVE + 1)
_ROUNDS = 5
# The largest weight of a row sets its step. This norm stands in for the largest, and is smooth.
_NORM = 8
_MOST_ROWS = 256


class WeightError:
    """A layer's error from rounding its weights, which equalising its input makes worse."""

    def __init__(
        self,
        linear: Linear,
        places: np.ndarray,
        variance: np.ndarray,
        sensitivities: np.ndarray,
        number_format: NumberFormat,
    ) -> None:
        """`places` says where each of its input channels is among the region's."""
        self.places = places
        peaks = np.abs(linear.per_channel(linear.matrix)).max(axis=3)
        stride = -(-peaks.shape[1] // _MOST_ROWS)
        peaks = peaks[:, ::stride].astype(float)
        largest = np.maximum(peaks.max(axis=2, keepdims=True), 1e-30)
        self._powers = (peaks / largest) ** _NORM
        sensitivities = sensitivities.reshape(linear.groups, -1, 1)[:, ::stride] * stride
        self._rows = sensitivities * (largest / number_format.highest) ** 2 * linear.taps / 12
        self._variance = variance.reshape(linear.groups, 1, -1)

    def terms(self, factor_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients `a` and `b` of each input channel's error.

        Near these factors, a channel's part of the error is `a * step**_NORM + b / step**2`.
        """
        steps = 2 ** (factor_indices.reshape(self._variance.shape) / STEPS_PER_OCTAVE)
        sums = np.maximum(self._powers @ (steps**_NORM).transpose(0, 2, 1), 1e-300)
        row_errors = self._rows * sums ** (2 / _NORM)
        power = (self._variance / steps**2).sum(axis=2, keepdims=True)
        rising = (row_errors / sums).transpose(0, 2, 1) @ self._powers * power * 2 / _NORM
        falling = row_errors.sum(axis=1, keepdims=True) * self._variance
        return rising.ravel(), falling.ravel()

    def error(self, factor_indices: np.ndarray) -> float:
        return float(self.terms(factor_indices)[1] @ 4 ** (-factor_indices / STEPS_PER_OCTAVE))


@dataclass(frozen=True)
class Problem:
    """One region's terms in the objective."""

    candidates: StepErrors
    variables: np.ndarray  # which factor each of its channels has
    weights: Sequence[WeightError]

    def errors_at(self, scale_indices: np.ndarray) -> np.ndarray:
        return np.take_along_axis(
            self.candidates.errors, scale_indices.clip(0, CANDIDATES - 1), axis=1
        )

    def best_scale_index(self, factor_indices: np.ndarray, among: np.ndarray) -> int:
        errors = self.errors_at(np.arange(CANDIDATES) + factor_indices[self.variables, None])
        return int(errors[among].sum(axis=0).argmin())

    def error(self, scale_index: int, factor_indices: np.ndarray) -> float:
        own = factor_indices[self.variables]
        of_weights = sum(each.error(own[each.places]) for each in self.weights)
        return float(self.errors_at(scale_index + own[:, None]).sum()) + of_weights


def _best_factor_indices(
    problems: Sequence[Problem],
    scale_indices: Sequence[int],
    factor_indices: np.ndarray,
    free: np.ndarray,
) -> np.ndarray:
    steps = 2 ** (_FACTOR_INDICES / STEPS_PER_OCTAVE)
    # Of factors that are equally good, the smallest wins.
    errors = np.tile(1e-30 * np.abs(_FACTOR_INDICES), (len(factor_indices), 1))
    for problem, scale_index in zip(problems, scale_indices, strict=True):
        if not free[problem.variables].any():
            continue
        own = problem.candidates.errors[:, (scale_index + _FACTOR_INDICES).clip(0, CANDIDATES - 1)]
        rising, falling = np.zeros((2, len(own)))
        for weights in problem.weights:
            terms = weights.terms(factor_indices[problem.variables[weights.places]])
            for total, term in zip((rising, falling), terms, strict=True):
                np.add.at(total, weights.places, term)
        own += np.outer(rising, steps**_NORM) + np.outer(falling, steps**-2)
        errors[problem.variables] += own
    return np.where(free, _FACTOR_INDICES[errors.argmin(axis=1)], 0)


def choose_steps(problems: Sequence[Problem], free: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Each region's scale and each factor, by coordinate descent. Only `free` factors change."""
    factor_indices = np.zeros(len(free), int)
    users = np.bincount(np.concatenate([each.variables for each in problems]), minlength=len(free))
    scale_indices = [
        each.best_scale_index(factor_indices, np.ones(len(each.variables), bool))
        for each in problems
    ]
    for _ in range(_ROUNDS if free.any() else 0):
        for index, problem in enumerate(problems):
            # A free factor that no other region shares suits any scale, so it does not count.
            bound = ~free[problem.variables] | (users[problem.variables] > 1)
            if bound.any():
                scale_indices[index] = problem.best_scale_index(factor_indices, bound)
        factor_indices = _best_factor_indices(problems, scale_indices, factor_indices, free)
    return scale_indices, factor_indices
