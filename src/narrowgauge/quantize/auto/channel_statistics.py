"""A histogram of each channel of the quantised tensors, from one pass of the float model."""

import math
import threading
from collections.abc import Sequence

import numba
import numpy as np

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.common.feeds import Feeds
from narrowgauge.common.graphs import name_of
from narrowgauge.common.progress import progress
from narrowgauge.placement.regions import Region
from narrowgauge.quantize.auto.float_outputs import FloatOutputs
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.statistics import Statistics, TensorStatistics
from narrowgauge.quantize.unusual import sample_weights

# Magnitudes are binned on the float's exponent and three bits of its mantissa, down from the peak.
_DROPPED_BITS = 20
BINS = 128
# Zeros are spread over the lowest bins, since adding to one counter again and again is slow.
_ZERO_BINS = 4
# Counts are whole numbers, which add up alike in any order. A usual sample's count this much.
_FULL_WEIGHT = 256
ABOVE, BELOW = 0, 1


@numba.njit(cache=True, nogil=True)
def _count(
    bits: np.ndarray, first_bin: int, weight: int, counts: np.ndarray, peaks: np.ndarray
) -> None:
    """Add a tensor's values to the histogram of each of its channels.

    `bits` are floats as (outer, channel, inner). `peaks` gets each side's largest, as bits.
    """
    for outer in range(bits.shape[0]):
        for channel in range(bits.shape[1]):
            row = counts[channel]
            words = bits[outer, channel]
            above, below = peaks[channel, ABOVE], peaks[channel, BELOW]
            for index in range(len(words)):
                above = max(above, words[index])
                below = max(below, np.int32(words[index] ^ np.int32(-(2**31))))
            peaks[channel, ABOVE] = above
            peaks[channel, BELOW] = below
            for index in range(len(words)):
                word = words[index]
                place = ((word & 0x7FFFFFFF) >> _DROPPED_BITS) - first_bin
                place = min(max(place, index & (_ZERO_BINS - 1)), BINS - 1)
                row[np.uint32(place + ((word >> 31) & BINS))] += weight


class ChannelHistograms:
    """A histogram of each channel of one tensor, and each sample's peaks in it."""

    def __init__(
        self, shape: Sequence[int], axis: int | None, tensor: TensorStatistics, rows: Sequence[int]
    ) -> None:
        count = 1 if axis is None else shape[axis]
        self._layout = (-1, count, math.prod(shape[1 if axis is None else axis + 1 :]))
        self.is_pooled = math.prod(shape[1:]) == count
        self._peak = tensor.peak
        self._first_bin = (int(np.float32(self._peak).view(np.int32)) >> _DROPPED_BITS) - BINS + 1
        self._lock = threading.Lock()
        self._counts = np.zeros((count, 2 * BINS), np.int64)
        self._peaks = np.zeros((len(rows), count, 2), np.float32)
        # Statistics stored by release 0.1.0 have no peaks of single samples.
        has_peaks = tensor.sample_peaks.size > 0
        self._weights = (
            sample_weights(tensor.sample_peaks)[rows] if has_peaks else np.ones(len(rows))
        )

    def add(self, place: int, values: np.ndarray) -> None:
        """Count the tensor of the sample at this place among the rows."""
        bits = np.ascontiguousarray(values, np.float32).view(np.int32).reshape(self._layout)
        weight = round(_FULL_WEIGHT * self._weights[place])
        with self._lock:
            _count(bits, self._first_bin, weight, self._counts, self._peaks[place].view(np.int32))

    @property
    def magnitudes(self) -> np.ndarray:
        """The middle of each bin."""
        bins = np.maximum(self._first_bin + np.arange(BINS), 0)
        middles = ((2 * bins + 1) << (_DROPPED_BITS - 1)).astype(np.int32).view(np.float32)
        return np.where(np.arange(BINS) < _ZERO_BINS, 0, np.minimum(middles, self._peak)).astype(
            float
        )

    @property
    def values_per_channel(self) -> float:
        return max(float(self._counts[0].sum()) / _FULL_WEIGHT, 1)

    def shares(self) -> np.ndarray:
        """The share of a channel's values in each bin, as (channel, side, bin)."""
        return (self._counts / max(self._counts[0].sum(), 1)).reshape(-1, 2, BINS)

    def variance(self) -> np.ndarray:
        shares = self.shares()
        magnitudes = self.magnitudes
        mean = (shares[:, ABOVE] - shares[:, BELOW]) @ magnitudes
        return np.asarray(np.maximum(shares.sum(axis=1) @ magnitudes**2 - mean**2, 0))

    def largest_peaks(self, count: int) -> np.ndarray:
        """The largest peaks of the usual samples, in falling order, as (rank, channel, side)."""
        usual = self._peaks[self._weights >= self._weights.max()]
        return np.sort(usual, axis=0)[::-1][:count].astype(float)


def channel_histograms(
    plan: Plan,
    regions: Sequence[Region],
    statistics: Statistics,
    samples: Feeds,
    rows: Sequence[int],
    float_outputs: FloatOutputs,
) -> dict[str, ChannelHistograms]:
    """The statistics of the channels in these regions. The same pass fills `float_outputs`."""
    found = {
        name_of(value): ChannelHistograms(
            plan.channels.shapes[name_of(value)],
            plan.channels.axis(value),
            statistics.tensors[name_of(value)],
            rows,
        )
        for region in regions
        for value in region.readers
    }
    if not (watched := list(dict.fromkeys([*found, *float_outputs.names.values()]))):
        return found
    session = Session(plan.model, outputs=watched)

    def count(place: int) -> None:
        tensors = session.run_once(samples.batch([rows[place]]))
        float_outputs.keep(rows[place], tensors)
        for name, channels in found.items():
            channels.add(place, tensors[name])

    with progress("surveying channels", len(rows)) as advance:
        for _ in in_parallel(count, range(len(rows))):
            advance(1)
    return found
