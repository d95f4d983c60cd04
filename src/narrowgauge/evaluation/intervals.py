"""95% intervals for the difference between two models on the same samples."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

_Z = NormalDist().inv_cdf(0.975)
MOST_SAMPLES = 10**7
# Revisions are paired resample by resample, so the count and the draws are part of a stored format.
RESAMPLES = 1000
# How large a gradual change may be that no sample shows, in standard deviations of those seen.
_RARE_CHANGE = 4


def percent(share: float) -> float:
    return round(100 * float(share), 4) + 0.0


def resampling_weights(order: np.ndarray) -> np.ndarray:
    """How often each sample is drawn: once in the first row, and at random in the others."""
    draws = np.random.RandomState(0)  # the generator whose stream NumPy never changes
    weights = np.ones((1 + RESAMPLES, len(order)), np.uint8)
    for row in weights[1:]:
        drawn = draws.randint(len(order), size=len(order), dtype=np.int64)
        row[order] = np.bincount(drawn, minlength=len(order))
    return weights


def _upper_limit(lost: float, gained: float, samples: int) -> float:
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


@dataclass(frozen=True)
class Estimate:
    """A figure in points. This base is exact, and its subclasses rest on a sample."""

    value: float
    samples: int

    def interval_at(self, samples: int) -> tuple[float, float]:
        """The interval that this many samples would give, if they behaved as these did."""
        return self.value, self.value

    @property
    def interval(self) -> tuple[float, float]:
        return self.interval_at(self.samples)

    def samples_to_decide(self, limit: float) -> int | None:
        """About how many samples would put the interval on one side of `limit`, if any would."""
        samples = self.samples
        while samples <= MOST_SAMPLES:
            low, high = self.interval_at(samples)
            if not low <= limit <= high:
                return samples
            step = 10 ** max(0, len(str(samples)) - 2)  # so that it has two significant digits
            samples += step - samples % step
        return None


@dataclass(frozen=True)
class Share(Estimate):
    """A percentage of the samples, with Wilson's score interval."""

    def interval_at(self, samples: int) -> tuple[float, float]:
        share = self.value / 100
        weight = _Z**2 / samples
        centre = share + weight / 2
        reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
        return percent((centre - reach) / (1 + weight)), percent((centre + reach) / (1 + weight))


@dataclass(frozen=True)
class Flips(Estimate):
    """A drop in the share of right answers, with Tango's score interval for paired proportions."""

    lost: int
    gained: int

    @classmethod
    def between(cls, was_right: np.ndarray, right: np.ndarray) -> "Flips":
        lost = int((was_right & ~right).sum())
        gained = int((right & ~was_right).sum())
        return cls(percent((lost - gained) / len(right)), len(right), lost, gained)

    def interval_at(self, samples: int) -> tuple[float, float]:
        lost, gained = (count * samples / self.samples for count in (self.lost, self.gained))
        low = -_upper_limit(gained, lost, samples)
        high = _upper_limit(lost, gained, samples)
        return percent(low), percent(high)


@dataclass(frozen=True)
class Resampled(Estimate):
    """A drop in a figure of the whole set, with a bootstrap's percentile interval."""

    below: float
    above: float
    largest_change: float  # the drop if every sample changed as much as one can

    @classmethod
    def between(
        cls, before: np.ndarray, after: np.ndarray, samples: int, *, is_gradual: bool = False
    ) -> "Resampled":
        """Each array has the figure for the set itself, and then for the same resamples of it."""
        drops = before.astype(float) - after
        low, high = np.nanpercentile(drops[1:], [2.5, 97.5])
        drop = float(drops[0])
        largest = abs(float(before[0]))
        if is_gradual:
            # A sample does not lose all that it has, so those that were seen give the scale.
            deviation = float(np.nanstd(drops[1:])) * math.sqrt(samples)
            largest = min(largest, _RARE_CHANGE * deviation)
        return cls(round(drop, 4) + 0.0, samples, drop - low, high - drop, largest)

    def interval_at(self, samples: int) -> tuple[float, float]:
        # A bootstrap cannot see a change that no sample shows. This share of them could have one.
        unseen = self.largest_change * _Z**2 / (samples + _Z**2)
        below, above = (
            math.hypot(max(reach, 0) * math.sqrt(self.samples / samples), unseen)
            for reach in (self.below, self.above)
        )
        return round(self.value - below, 4), round(self.value + above, 4)


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t: tabled where Fisher's series is too rough."""
    if freedom <= 4:
        return (12.7062, 4.3027, 3.1824, 2.7764)[freedom - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


@dataclass(frozen=True)
class MeanDrop(Estimate):
    """A drop in the mean of each sample's own figure, with Student's paired interval."""

    deviation: float

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray) -> "MeanDrop":
        drops = before.astype(float) - after
        # One sample shows no spread, so the figure itself stands in for one.
        deviation = drops.std(ddof=1) if len(drops) > 1 else abs(float(before[0]))
        return cls(round(float(drops.mean()), 6) + 0.0, len(drops), float(deviation))

    def interval_at(self, samples: int) -> tuple[float, float]:
        reach = _student(max(samples - 1, 1)) * self.deviation / math.sqrt(samples)
        return round(self.value - reach, 6), round(self.value + reach, 6)
