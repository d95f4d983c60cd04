"""GPTQ-style rounding: each weight's error is passed on to those not yet rounded.

With H = L Lᵀ the covariance of a layer's inputs, weight errors E cost |E L|² at its output. Column
j of E L involves only the errors from j on, so rounding from the last column to the first lets
each cancel what it can of those before it. This is the greedy step of GPTQ, without an inverse.
"""

import math

import numba
import numpy as np

from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.scheme import LEAST_SCALE

DAMPING = 0.01
# The tokens of one image are correlated, so their covariance overfits without more damping.
DAMPING_OF_TOKENS = 0.3
# Wider layers are rounded in parts, which bounds time and memory, and needs fewer patches.
MOST_COLUMNS = 1152
_BLOCK = 64
# With this few weights to an output, some scales fit them much better than others.
_FEW_COLUMNS = 32
_SCALE_TRIALS = np.linspace(1, 1.1, 16, dtype=np.float32)
# A floating-point format's levels repeat in every octave, so its trials cover one.
_OCTAVE_TRIALS = 2 ** np.linspace(0, 1, 8, endpoint=False, dtype=np.float32)


def _row_scales(matrix: np.ndarray, number_format: NumberFormat) -> np.ndarray:
    peaks = np.abs(matrix).max(axis=2, keepdims=True)
    return np.asarray(np.maximum(peaks / number_format.highest, LEAST_SCALE), np.float32)


def _best_fitting_scales(
    matrix: np.ndarray, patches: np.ndarray, number_format: NumberFormat
) -> np.ndarray:
    """For each row, the scale whose floating-point levels lie nearest to the weights that count."""
    scales = _row_scales(matrix, number_format)
    power = np.einsum("gpc,gpc->gc", patches, patches)[:, :, None]
    losses = []
    for trial in _OCTAVE_TRIALS:
        levels = matrix / (scales * trial)
        levels -= number_format.round(levels)
        losses.append(np.square(levels, out=levels) @ power * trial**2)
    return np.asarray(scales * _OCTAVE_TRIALS[np.argmin(losses, axis=0)])


def nearest(matrix: np.ndarray, number_format: NumberFormat) -> tuple[np.ndarray, np.ndarray]:
    scales = _row_scales(matrix, number_format)
    return number_format.stored_weights(matrix / scales), scales


@numba.njit(cache=True, nogil=True, fastmath=True)
def _round_block(
    exact: np.ndarray,
    wanted: np.ndarray,
    feedback: np.ndarray,
    highest: int,
    finest_step: float,
    relative_step: float,
) -> None:
    """Turn `wanted` into levels, in place. The last three arguments are the number format's."""
    for group in range(exact.shape[0]):
        for row in range(exact.shape[1]):
            values = wanted[group, row]
            for column in range(exact.shape[2] - 1, -1, -1):
                value = min(max(values[column], -highest), highest)
                step = finest_step
                if relative_step and value:
                    step = max(math.ldexp(relative_step, math.frexp(value)[1] - 1), step)
                values[column] = np.rint(value / step) * step
                error = exact[group, row, column] - values[column]
                for earlier in range(column):
                    values[earlier] += error * feedback[group, column, earlier]


def _rounded(levels: np.ndarray, feedback: np.ndarray, number_format: NumberFormat) -> np.ndarray:
    errors = np.zeros_like(levels)
    grid = (number_format.highest, number_format.finest_step, number_format.relative_step)
    for stop in range(levels.shape[2], 0, -_BLOCK):
        block = slice(max(stop - _BLOCK, 0), stop)
        exact = np.ascontiguousarray(levels[:, :, block])
        wanted = exact + errors[:, :, stop:] @ feedback[:, stop:, block]
        _round_block(exact, wanted, np.ascontiguousarray(feedback[:, block, block]), *grid)
        errors[:, :, block] = exact - wanted
    return number_format.round(levels - errors)


def _factor(patches: np.ndarray, damping: float) -> tuple[np.ndarray, np.ndarray]:
    """An order of the columns, the strongest last, and L in that order."""
    covariance = patches.transpose(0, 2, 1) @ patches
    power = np.einsum("gii->gi", covariance)
    order = np.argsort(power, axis=1, kind="stable")
    mean_power = power.mean(axis=1, keepdims=True)
    power += np.where(mean_power > 0, damping * mean_power, 1)
    covariance = np.take_along_axis(covariance, order[:, :, None], axis=1)
    return order[:, None], np.linalg.cholesky(
        np.take_along_axis(covariance, order[:, None], axis=2)
    )


def compensated(
    matrix: np.ndarray,
    patches: np.ndarray,
    taps: int,
    number_format: NumberFormat,
    *,
    damping: float = DAMPING,
    keeps_peaks: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Integers and row scales, from a (group, output, column) matrix and its inputs.

    `patches` are (group, patch, column), in steps of their grid. With `keeps_peaks`, each row's
    largest weight is at the highest level, so that its scale can be told from the weights alone.
    """
    if number_format.is_floating:
        scales = _best_fitting_scales(matrix, patches, number_format)
    else:
        scales = _row_scales(matrix, number_format)
    integers = np.empty(matrix.shape, number_format.dtype)
    columns = matrix.shape[2]
    parts = -(-columns // MOST_COLUMNS)
    width = -(-columns // taps // parts) * taps
    for part in (slice(start, start + width) for start in range(0, columns, width)):
        order, lower = _factor(patches[:, :, part], damping)
        feedback = lower / np.einsum("gii->gi", lower)[:, None]
        weights = np.take_along_axis(matrix[:, :, part], order, axis=2)
        best = _rounded(weights / scales, feedback, number_format)
        if columns <= _FEW_COLUMNS and not keeps_peaks:
            least = np.square((weights - best * scales) @ lower).sum(axis=2, keepdims=True)
            for trial in scales[None] * _SCALE_TRIALS[1:, None, None, None]:
                rounded = _rounded(weights / trial, feedback, number_format)
                loss = np.square((weights - rounded * trial) @ lower).sum(axis=2, keepdims=True)
                better = loss < least
                least = np.minimum(loss, least)
                best = np.where(better, rounded, best)
                scales = np.where(better, trial, scales)
        np.put_along_axis(integers[:, :, part], order, best.astype(number_format.dtype), axis=2)
    if keeps_peaks:
        places = np.abs(matrix).argmax(axis=2, keepdims=True)
        peaks = np.take_along_axis(matrix / scales, places, axis=2)
        np.put_along_axis(integers, places, number_format.stored_weights(peaks), axis=2)
    return integers, scales
