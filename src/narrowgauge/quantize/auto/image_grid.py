"""The grid that holds a normalised image's own 256 values exactly."""

from collections.abc import Callable

import numpy as np

from narrowgauge.quantize.scheme import HIGHEST, LOWEST, Grid

# How far from a level, in steps, a value that was a byte may be.
_TOLERANCE = 0.01


def image_grid(
    images: np.ndarray, axis: int | None, storable: Callable[[float], float]
) -> Grid | None:
    """None unless each channel's values are 256 even steps from its least to its greatest."""
    others = tuple(each for each in range(images.ndim) if each != axis)
    low, high = images.min(others, keepdims=True)[0], images.max(others, keepdims=True)[0]
    steps = (high - low) / (HIGHEST - LOWEST)
    if not steps.all():
        return None
    levels = (images - low) / steps
    if np.abs(levels - np.rint(levels)).max() > _TOLERANCE:
        return None
    scale = storable(float(steps.max()))
    factors = scale / steps
    return Grid(scale, factors, low * factors - np.float32(LOWEST * scale))
