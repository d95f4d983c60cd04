"""Calibration samples whose activations are far beyond the others'.

Squared error grows with the square of a value, so one such sample would set every range and leave
all the others a few levels. Each is weighed down, tensor by tensor, and the user is told of it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from narrowgauge.quantize.statistics import Statistics

# A sample's peak is compared with the one that three quarters of the samples stay under.
_USUAL_QUANTILE = 0.75
# Beyond this many times the usual peak, a sample's weight begins to fall.
FULL_WEIGHT_RATIO = 3.0
_LEFT_OUT_RATIO = 4.0
NAMED_RATIO = 5.0
_NAMES_SHOWN = 5


def _peak_ratios(peaks: np.ndarray) -> np.ndarray:
    """Each sample's peak in a tensor over the usual one. A mostly zero tensor has no usual peak."""
    usual = np.quantile(peaks, _USUAL_QUANTILE, method="higher") if peaks.size else 0
    return peaks / usual if usual else np.ones_like(peaks)


def sample_weights(peaks: np.ndarray) -> np.ndarray:
    """What each sample counts for in one tensor, from 0 to 1, given all the samples' peaks."""
    excess = np.maximum(_peak_ratios(peaks) / FULL_WEIGHT_RATIO, 1)
    # Clipping costs thousands of times what rounding does, so a gentler fall would change little.
    return np.asarray(excess**-8)


def _largest_ratios(statistics: Statistics, tensors: Iterable[str]) -> np.ndarray:
    """For each sample, its largest ratio in any of these tensors."""
    ratios = [
        _peak_ratios(statistics.tensors[name].sample_peaks)
        for name in tensors
        if name in statistics.tensors and statistics.tensors[name].sample_peaks.size
    ]
    return np.max(ratios, axis=0) if ratios else np.ones(statistics.samples)


def usual_rows(statistics: Statistics, tensors: Iterable[str], rows: Sequence[int]) -> list[int]:
    """These rows without the unusual samples. At least half of them are left."""
    ratios = _largest_ratios(statistics, tensors)
    limit = max(_LEFT_OUT_RATIO, np.median(ratios[rows]))
    return [row for row in rows if ratios[row] <= limit]


def unusual_samples(statistics: Statistics, tensors: Iterable[str]) -> dict[str, float]:
    """The samples to tell the user of, worst first, with each one's largest ratio."""
    largest = _largest_ratios(statistics, tensors)
    rows = (row for row in np.argsort(-largest, kind="stable") if largest[row] >= NAMED_RATIO)
    return {statistics.sample_names[row]: float(largest[row]) for row in rows}


def unusual_warnings(samples: dict[str, float], *, sets_ranges: bool) -> list[str]:
    """A warning that names these samples, if there are any.

    `sets_ranges` says that the method takes the largest value, whatever its sample's weight.
    """
    if not samples:
        return []
    named = [f"{name} ({ratio:.0f} times)" for name, ratio in samples.items()]
    if len(named) > _NAMES_SHOWN:
        named[_NAMES_SHOWN:] = [f"and {len(named) - _NAMES_SHOWN} more"]
    advice = (
        "With calibration=max they set the ranges, and cost all other images precision. Use "
        "calibration=auto or mse, which weigh them down, or leave them out."
        if sets_ranges
        else "They were weighed down, so INT8 clips images like them. If those matter most, use "
        "calibration=max."
    )
    return [
        f"Calibration samples with far larger activations than usual: {', '.join(named)}. {advice}"
    ]
