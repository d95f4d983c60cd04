"""The grid that holds a normalised image's own bytes exactly."""

import numpy as np

from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import Grid

# How far from a level, in steps, a value that was a byte may be.
_TOLERANCE = 0.01


def image_grid(
    images: np.ndarray, axis: int | None, plan: Plan, number_format: NumberFormat
) -> Grid | None:
    """The grid, if each channel's values lie on the format's levels from its least to its most."""
    others = tuple(each for each in range(images.ndim) if each != axis)
    low = images.min(others, keepdims=True)[0]
    high = images.max(others, keepdims=True)[0]
    steps = (high - low) / number_format.steps
    if not steps.all():
        return None
    levels = (images - low) / steps
    if np.abs(levels - np.rint(levels)).max() > _TOLERANCE:
        return None
    scale = plan.storable(float(steps.max()), number_format)
    factors = scale / steps
    return Grid(
        scale,
        factors,
        low * factors - np.float32(number_format.lowest * scale),
        number_format=number_format,
    )
