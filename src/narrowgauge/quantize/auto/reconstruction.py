"""Layer-wise reconstruction: a least-squares change so that quantised inputs give float outputs.

That compensates for some of the error of earlier layers. Outputs are compared after the block's
Adds and ReLU. Otherwise errors that the ReLU removes would move the bias, and in a residual network
such corrections accumulate.
"""

from dataclasses import dataclass

import numpy as np

# Only narrow layers have enough patches for each weight. In wide ones, just the bias changes.
MOST_COLUMNS = 300
_DAMPING = 0.1
# A channel that is nearly always clamped gives too little signal for a large correction.
_LEAST_ACTIVE_SHARE = 0.1
# The step size of the weights' update is validated on every fourth sample.
_SHARES = np.array([0, 0.125, 0.25, 0.5, 0.75, 1], np.float32)
_CHECK_EVERY = 4


@dataclass(frozen=True)
class Observed:
    """A block at some places. The arrays are (group, patch, output), by place and then sample."""

    wanted: np.ndarray  # the float model's outputs
    unclamped: np.ndarray  # the outputs from quantised inputs, before the bounds
    bounds: tuple[float, float]
    samples: int

    def active_shares(self) -> np.ndarray:
        low, high = self.bounds
        is_active = (self.wanted > low) & (self.wanted < high)
        shares = is_active.mean(axis=1, keepdims=True, dtype=np.float32)
        return np.asarray(np.maximum(shares, np.float32(_LEAST_ACTIVE_SHARE)))

    def errors(self, change: np.ndarray | float = 0.0) -> np.ndarray:
        return np.asarray(self.wanted - np.clip(self.unclamped + change, *self.bounds))


def bias_change(observed: Observed) -> np.ndarray:
    """What to add to each output, as (group, 1, output), shrunk by its sampling variance."""
    errors = observed.errors()
    mean = errors.mean(axis=1, keepdims=True)
    chance = float(errors.var(axis=1).sum(dtype=float)) / errors.shape[1]
    size = float(np.square(mean).sum(dtype=float))
    trusted = 1 - chance / size if size > chance else 0.0
    return np.asarray(trusted * mean / observed.active_shares())


def _ridge(patches: np.ndarray, errors: np.ndarray) -> np.ndarray:
    columns = patches.transpose(0, 2, 1)
    covariance = columns @ patches
    power = np.einsum("gii->gi", covariance)
    power += _DAMPING * power.mean(axis=1, keepdims=True) + 1
    return np.linalg.solve(covariance, columns @ errors)


def weight_change(observed: Observed, patches: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """What to add to the matrix that multiplies these centred patches, once `bias` is added."""
    errors = observed.errors(bias) / observed.active_shares()
    is_checked = np.arange(patches.shape[1]) % observed.samples % _CHECK_EVERY == 0
    trial = patches[:, is_checked] @ _ridge(patches[:, ~is_checked], errors[:, ~is_checked])
    wanted = observed.wanted[:, is_checked]
    unclamped = observed.unclamped[:, is_checked]
    checked = Observed(wanted, unclamped + bias, observed.bounds, observed.samples)
    share = min(_SHARES, key=lambda each: np.square(checked.errors(each * trial)).sum())
    return np.asarray(share * _ridge(patches, errors).transpose(0, 2, 1))
