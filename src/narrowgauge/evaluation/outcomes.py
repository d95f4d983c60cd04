"""What a paired test needs of a model's predictions, in a form small enough to keep in git."""

import base64
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.intervals import Estimate, Flips, Resampled
from narrowgauge.evaluation.metric import Metric


def identify(manifest: Manifest) -> tuple[str, np.ndarray]:
    """A hash of the samples and their labels, and their rows in an order that is the set's own."""
    truth: list[Any] = manifest.labels or manifest.boxes or [None] * len(manifest.sources)
    keys = [json.dumps(pair) for pair in zip(manifest.sources, truth, strict=True)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest(), np.array(order, int)


def paired_drop(metric: Metric, before: np.ndarray, after: np.ndarray, samples: int) -> Estimate:
    """How much worse `after` is than `before`, in the metric's own unit."""
    if not metric.higher_is_better:
        before, after = after, before
    if metric.pairing == "flips":
        return Flips.between(before, after)
    return Resampled.between(before, after, samples)


@dataclass(frozen=True)
class Outcomes:
    """An array for each paired metric: true or false for each sample, or a figure by resample."""

    samples: int
    predictions: str  # their hash
    arrays: Mapping[str, np.ndarray]

    def drop_to(self, other: "Outcomes", metric: Metric) -> Estimate:
        before = self.arrays[metric.name]
        after = other.arrays[metric.name]
        if self.predictions == other.predictions and np.array_equal(before, after, equal_nan=True):
            return Estimate(0.0, self.samples)  # the same model, so nothing is left to chance
        return paired_drop(metric, before, after, self.samples)

    def to_json(self) -> dict[str, Any]:
        packed = {
            name: np.packbits(array) if array.dtype == bool else array.astype("<f4")
            for name, array in self.arrays.items()
        }
        texts = {name: base64.b64encode(array.tobytes()).decode() for name, array in packed.items()}
        return {"samples": self.samples, "predictions": self.predictions, "arrays": texts}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], metrics: Sequence[Metric]) -> "Outcomes":
        samples = content["samples"]
        pairings = {metric.name: metric.pairing for metric in metrics}
        arrays: dict[str, np.ndarray] = {}
        for name, text in content["arrays"].items():
            stored = np.frombuffer(base64.b64decode(text, validate=True), np.uint8)
            if pairings[name] == "resampled":
                arrays[name] = stored.view("<f4")
            elif len(stored) == math.ceil(samples / 8):
                arrays[name] = np.unpackbits(stored, count=samples).astype(bool)
            else:
                raise ValueError(f"{name} does not have {samples} samples")
        return cls(samples, content["predictions"], arrays)
