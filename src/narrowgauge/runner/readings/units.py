"""The error of an output that mixes units, such as pixels and scores, taken for each on its own.

Channels lie along a sample's first axis or its last, so both are looked at. Channels of like size
are taken to have the same unit, and a wide gap in size parts one unit from the next.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Iterator

import numpy as np

from .folding import in_columns, squares

# Of more channels than this, those in the middle count as one. Outputs are joined at their ends.
_CHANNELS = 128
_SUMS = 16
# For each end and each channel: its signed sums, its peak and how many values it has.
SKETCH_SHAPE = (2, _CHANNELS, _SUMS + 2)
_GAP = 5
# Channels that are all but silent, as the scores of absent classes are, make no unit of their own.
# Their peaks must add up to this for each of the output's channels, as a share of 1 or of its peak.
_LEAST_PEAK = 0.002


def _by_channel(output: np.ndarray, figures: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """As (sample, end, channel, figure). `figures` takes (sample, channel, value)."""
    samples = len(output)
    sizes = [size for size in output.shape[1:] if size != 1] or [1]
    first = output.reshape(samples, sizes[0], int(np.prod(sizes[1:])))
    last = output.reshape(samples, int(np.prod(sizes[:-1])), sizes[-1]).transpose(0, 2, 1)
    ends = []
    for channels in (first, last):
        parts = [channels]
        if channels.shape[1] > _CHANNELS:
            head, middle, tail = np.split(channels, [_CHANNELS // 2, 1 - _CHANNELS // 2], axis=1)
            parts = [head, middle.reshape(samples, 1, middle[0].size), tail]
        found = np.concatenate([figures(part) for part in parts], axis=1)
        ends.append(np.pad(found, [(0, 0), (0, _CHANNELS - found.shape[1]), (0, 0)]))
    return np.stack(ends, axis=1)


def _peak_and_count(channels: np.ndarray) -> np.ndarray:
    peaks = np.abs(channels).max(axis=2, initial=0)
    return np.stack([peaks, np.full_like(peaks, channels.shape[2])], axis=2)


def sketch(signed: np.ndarray) -> np.ndarray:
    """What `ChannelErrors` needs of each sample, whose values have had their random signs."""
    sums = _by_channel(signed, lambda channels: in_columns(channels, _SUMS).sum(axis=2))
    return np.concatenate([sums, _by_channel(signed, _peak_and_count)], axis=3)


@dataclass(frozen=True)
class ChannelErrors:
    """How each channel differs from the reference's. The arrays are (sample, end, channel)."""

    wrong: np.ndarray  # the sum of the squared errors
    whole: np.ndarray  # the sum of the reference's squares
    peaks: np.ndarray
    counts: np.ndarray

    @classmethod
    def of_outputs(cls, expected: np.ndarray, found: np.ndarray) -> ChannelErrors:
        wrong, whole = (
            _by_channel(each, lambda channels: squares(channels)[..., None])[..., 0]
            for each in (found - expected, expected)
        )
        sizes = _by_channel(expected, _peak_and_count)
        return cls(wrong, whole, sizes[..., 0], sizes[..., 1])

    @classmethod
    def of_sketches(cls, expected: np.ndarray, found: np.ndarray) -> ChannelErrors:
        sums = expected[..., :_SUMS]
        wrong = squares(found[..., :_SUMS] - sums)
        return cls(wrong, squares(sums), expected[..., _SUMS], expected[..., _SUMS + 1])

    def _units(self, end: int) -> list[np.ndarray]:
        """The channels of each unit, the largest first."""
        counts = self.counts[:, end].sum(axis=0, dtype=float)
        sizes = np.sqrt(self.whole[:, end].sum(axis=0) / np.maximum(counts, 1))
        order = np.argsort(-sizes, kind="stable")
        peaks = self.peaks[:, end].max(axis=0)[order]
        is_gap = sizes[order[:-1]] > _GAP * sizes[order[1:]]
        peaks_below = np.cumsum(peaks[::-1])[::-1][1:]
        least = _LEAST_PEAK * np.count_nonzero(counts) * min(1, peaks.max())
        return np.split(order, 1 + np.flatnonzero(is_gap & (peaks_below > least)))

    def by_unit(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each sample's `wrong` and `whole` in each unit, if the output has several."""
        for end in range(2):
            units = self._units(end)
            for unit in units if len(units) > 1 else ():
                yield self.wrong[:, end, unit].sum(axis=1), self.whole[:, end, unit].sum(axis=1)

    def largest_error(self) -> float:
        """The relative error of the whole output, or of its worst unit."""
        sums = [(self.wrong, self.whole), *self.by_unit()]
        return float(np.max([np.sqrt(wrong.sum() / (whole.sum() or 1)) for wrong, whole in sums]))
