"""Shifting: symmetric int8 wastes half its levels on a one-sided tensor, unless zero is moved.

Both functions take how far each channel reaches below and above zero, and return each channel's
step and the level at which its zero lies.
"""

import numpy as np

from narrowgauge.quantize.scheme import HIGHEST, LEAST_SCALE, LOWEST


def unshifted(below: np.ndarray, above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    steps = np.maximum(np.maximum(below, above) / HIGHEST, LEAST_SCALE)
    return steps, np.zeros_like(steps)


def shifted(
    below: np.ndarray, above: np.ndarray, *, exact_zero: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Without `exact_zero` the two ends are levels instead, which suits an image's 256 values."""
    steps = np.maximum((below + above) / (HIGHEST - LOWEST), LEAST_SCALE)
    zeros = LOWEST + below / steps
    return steps, np.rint(zeros) if exact_zero else zeros
