"""Confidence intervals for a difference between two models on the same samples."""

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def _upper_limit(lost: int, gained: int, samples: int) -> float:
    def rejects(drop: float) -> bool:
        # The share of gains that is most likely if `drop` is the true difference.
        linear = (2 * samples - lost + gained) * drop - lost - gained
        root = math.sqrt(max(0.0, linear**2 + 8 * samples * gained * drop * (1 - drop)))
        gain_rate = (root - linear) / (4 * samples)
        variance = samples * (2 * gain_rate + drop * (1 - drop))
        return samples * drop - (lost - gained) > _Z * math.sqrt(max(0.0, variance))

    low, high = (lost - gained) / samples, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if rejects(middle) else (middle, high)
    return high


def drop_interval(lost: int, gained: int, samples: int) -> tuple[float, float]:
    """Tango's 95% score interval for `(lost - gained) / samples`.

    `lost` counts the samples that only the reference gets right, and `gained` the reverse.
    """
    return -_upper_limit(gained, lost, samples), _upper_limit(lost, gained, samples)
