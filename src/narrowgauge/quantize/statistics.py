"""What calibration stores of each activation. No range method owns it.

Magnitudes are binned on the float's own bits: the exponent and the top of the mantissa. That
needs no first pass for the range, is finer than 0.2% at every magnitude, and adds up to the same
counts in any order.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from narrowgauge.common.array_files import load_arrays, save_arrays
from narrowgauge.common.stored_format import Content, StoredFormat

DROPPED_BITS = 14
BINS = 1 << (31 - DROPPED_BITS)
# The lowest bins hold only subnormal numbers, which count as zero.
ZERO_BINS = 8


def _add_single_samples(content: Content) -> None:
    """Version 1 stored nothing about single samples."""
    content["sample_names"] = []
    content["not_finite"] = {}
    content["arrays"]["sample_peaks"] = np.zeros((len(content["names"]), 0), np.float32)


FORMAT = StoredFormat([_add_single_samples])


def _lower_edges(bins: np.ndarray) -> np.ndarray:
    return (bins.astype(np.uint32) << DROPPED_BITS).view(np.float32).astype(np.float64)


@dataclass(frozen=True)
class TensorStatistics:
    minimum: float
    maximum: float
    bins: np.ndarray  # those that are not empty, ascending; bin 0 holds the zeros
    counts: np.ndarray
    sample_peaks: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    weighted_counts: np.ndarray | None = None  # with unusual samples weighed down, if there are any

    def weighted(self) -> "TensorStatistics":
        """The statistics in which no unusual sample outweighs the others."""
        return self if self.weighted_counts is None else replace(self, counts=self.weighted_counts)

    @property
    def peak(self) -> float:
        return max(-self.minimum, self.maximum)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper magnitude of each bin."""
        return _lower_edges(self.bins), np.minimum(_lower_edges(self.bins + 1), self.peak)


@dataclass(frozen=True)
class Statistics:
    samples: int
    tensors: dict[str, TensorStatistics]
    sample_names: tuple[str, ...] = ()
    # The tensors that held NaN or infinity, which are not counted, with the first such sample.
    not_finite: dict[str, str] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        tensors = self.tensors.values()
        arrays = {
            "ranges": np.array([(each.minimum, each.maximum) for each in tensors]),
            "lengths": np.array([len(each.bins) for each in tensors], np.int64),
            "bins": np.concatenate([each.bins for each in tensors]).astype(np.int32),
            "counts": np.concatenate([each.counts for each in tensors]),
            "sample_peaks": np.stack([each.sample_peaks for each in tensors]),
        }
        for index, each in enumerate(tensors):
            if each.weighted_counts is not None:
                arrays[f"weighted_counts.{index}"] = each.weighted_counts
        header = {
            "samples": self.samples,
            "names": list(self.tensors),
            "sample_names": self.sample_names,
            "not_finite": self.not_finite,
        }
        save_arrays(path, FORMAT, header, arrays)

    @classmethod
    def load(cls, path: Path) -> "Statistics":
        header, arrays = load_arrays(path, FORMAT)
        ends = np.cumsum(arrays["lengths"])[:-1]
        bins = np.split(arrays["bins"], ends)
        counts = np.split(arrays["counts"], ends)
        tensors = {
            name: TensorStatistics(
                low,
                high,
                bins[index],
                counts[index],
                sample_peaks=arrays["sample_peaks"][index],
                weighted_counts=arrays.get(f"weighted_counts.{index}"),
            )
            for index, (name, (low, high)) in enumerate(
                zip(header["names"], arrays["ranges"].tolist(), strict=True)
            )
        }
        return cls(header["samples"], tensors, tuple(header["sample_names"]), header["not_finite"])
