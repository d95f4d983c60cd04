"""Bias correction: a quantised layer's mean output is made the float layer's, on the same inputs.

A layer is linear, so its mean output follows from its mean input, and no output is needed.

Aiming at the float network's own means instead would also cancel earlier layers' errors, but in a
residual network each such correction feeds the next, and they grow without bound.
"""

from collections.abc import Iterable

import numpy as np

from narrowgauge.quantize.auto.linear import Linear


def mean_input(batches: Iterable[np.ndarray], linear: Linear) -> np.ndarray:
    """The mean over samples, as (channel, ...)."""
    total, count = np.zeros(()), 0
    for batch in map(linear.channels_second, batches):
        part = batch[0] if len(batch) == 1 else batch.sum(axis=0, dtype=float)
        total = np.add(total, part, out=total if total.ndim else None, dtype=float)
        count += len(batch)
    return total / count


def correction(
    matrix: np.ndarray, mean: np.ndarray, quantised: np.ndarray, quantised_mean: np.ndarray
) -> np.ndarray:
    """What to add to the bias, given each version's matrix and the mean patch that it reads."""
    return np.asarray((matrix @ mean - quantised @ quantised_mean).reshape(-1), np.float32)
