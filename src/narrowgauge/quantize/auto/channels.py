"""What each channel of a tensor holds, and the error that a grid would give it.

Samples are split in two halves. A range taken from one half is judged on the other, which shows
how much it would clip on images that calibration never saw.
"""

from collections.abc import Sequence

import numba
import numpy as np

from narrowgauge.quantize.scheme import HIGHEST, LOWEST

BINS = 128
SAMPLED_VALUES = 2**17
LEAST_SAMPLED_PER_CHANNEL = 128


@numba.njit(cache=True, nogil=True, fastmath=True)
def _widen(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for outer in range(values.shape[0]):
        for channel in range(values.shape[1]):
            least, most = low[channel], high[channel]
            for inner in range(values.shape[2]):
                least = min(least, values[outer, channel, inner])
                most = max(most, values[outer, channel, inner])
            low[channel], high[channel] = least, most


@numba.njit(cache=True, nogil=True, fastmath=True)
def _count(values: np.ndarray, low: np.ndarray, per_unit: np.ndarray, counts: np.ndarray) -> None:
    for outer in range(values.shape[0]):
        for channel in range(values.shape[1]):
            start, gain, row = low[channel], per_unit[channel], counts[channel]
            for inner in range(values.shape[2]):
                place = np.int32((values[outer, channel, inner] - start) * gain + np.float32(0.5))
                row[min(max(place, 0), BINS - 1)] += 1


@numba.njit(cache=True, nogil=True, fastmath=True)
def _clipping(
    points: np.ndarray, counts: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    errors = np.zeros(len(points))
    for channel in range(len(points)):
        for index in range(BINS):
            point = points[channel, index]
            excess = max(point - high[channel], low[channel] - point, 0.0)
            errors[channel] += counts[channel, index] * excess * excess
    return errors


@numba.njit(cache=True, nogil=True, fastmath=True)
def _rounding(values: np.ndarray, steps: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    errors = np.zeros(len(values))
    for channel in range(len(values)):
        gain, zero, total = (
            np.float32(1 / steps[channel]),
            np.float32(zeros[channel]),
            np.float32(0),
        )
        for index in range(values.shape[1]):
            level = values[channel, index] * gain + zero
            total += (level - np.rint(level)) ** 2
        errors[channel] = total * steps[channel] ** 2 / values.shape[1]
    return errors


class Channels:
    """`batches` are (outer, channel, inner). Ranges always include zero."""

    def __init__(self, batches: Sequence[np.ndarray], random: np.random.Generator) -> None:
        count = batches[0].shape[1]
        self.lows, self.highs = np.zeros((2, 2, count), np.float32)
        for index, batch in enumerate(batches):
            _widen(batch, self.lows[index % 2], self.highs[index % 2])
        self.low, self.high = self.lows.min(axis=0), self.highs.max(axis=0)

        span = np.maximum(self.high - self.low, np.float32(1e-30))
        self._points = self.low[:, None] + span[:, None] * np.linspace(0, 1, BINS)
        counts = np.zeros((2, count, BINS), np.int64)
        wanted = -(-max(SAMPLED_VALUES // count, LEAST_SAMPLED_PER_CHANNEL) // len(batches))
        sampled = []
        for index, batch in enumerate(batches):
            _count(batch, self.low, (BINS - 1) / span, counts[index % 2])
            outer, inner = (random.integers(batch.shape[axis], size=wanted) for axis in (0, 2))
            sampled.append(batch[outer, :, inner])
        self._sampled = np.ascontiguousarray(np.concatenate(sampled).T)
        self._shares = counts / counts[:, 0].sum()
        shares = self._shares.sum(axis=0)
        mean = (shares * self._points).sum(axis=1, keepdims=True)
        self.variance = (shares * (self._points - mean) ** 2).sum(axis=1)

    def clipping_error(self, half: int, steps: np.ndarray, zeros: np.ndarray) -> np.ndarray:
        """One half's part of each channel's mean squared error from clipping."""
        low, high = (LOWEST - zeros) * steps, (HIGHEST - zeros) * steps
        return _clipping(self._points, self._shares[half], low, high)

    def rounding_error(self, steps: np.ndarray, zeros: np.ndarray) -> np.ndarray:
        return _rounding(self._sampled, steps, zeros)
