"""Rescaling: a step of its own for each channel, which the layer's weights make up for.

A full rescale gives every channel all the levels, but makes the weights' columns uneven and trusts
each channel's own few samples. So there is a family of them to choose from.
"""

from typing import NamedTuple

import numpy as np


class Rescaling(NamedTuple):
    strength: float  # 0 gives every channel the tensor's range, and 1 its own
    floor: float  # the least share of the tensor's range that a channel is taken to have

    def reach(self, extremes: np.ndarray) -> np.ndarray:
        """How far each channel's range goes, given the largest magnitude seen in each."""
        largest = float(extremes.max())
        shares = np.maximum(extremes / (largest or 1), self.floor).astype(float)
        return np.asarray(largest * shares**self.strength)


NONE = Rescaling(0, 1)
FULL = Rescaling(1, 1e-3)
CHOICES = (
    Rescaling(0.25, 1e-3),
    Rescaling(0.5, 1e-3),
    Rescaling(0.75, 1e-3),
    Rescaling(0.75, 0.05),
    Rescaling(1, 0.2),
    FULL,
)
