"""What a paired test needs of a model's predictions, in a form small enough to keep in git."""

import base64
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.intervals import Estimate, Flips, MeanDrop, Resampled
from narrowgauge.evaluation.metric import Metric


def identify(manifest: Manifest, *, with_outlines: bool = False) -> tuple[str, np.ndarray]:
    """A hash of the samples and their labels, and their rows in an order that is the set's own."""
    labels = manifest.labels or manifest.boxes or manifest.targets or manifest.texts
    truth: list[Any] = labels or [None] * len(manifest.sources)
    if with_outlines and manifest.outlines:
        # An object's corners are left out, since its mask stands for them.
        outlines = (
            [{key: value for key, value in each.items() if key != "corners"} for each in image]
            for image in manifest.outlines
        )
        truth = list(zip(truth, outlines, strict=True))
    for head in map(manifest.of_head, sorted(manifest.heads)):
        truth = list(zip(truth, head.labels or head.targets or head.texts or (), strict=True))
    keys = [json.dumps(pair) for pair in zip(manifest.sources, truth, strict=True)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest(), np.array(order, int)


def paired_drop(metric: Metric, before: np.ndarray, after: np.ndarray, samples: int) -> Estimate:
    """How much worse `after` is than `before`, in the metric's own unit."""
    if not metric.higher_is_better:
        before, after = after, before
    if metric.pairing == "flips":
        return Flips.between(before, after)
    if metric.pairing == "mean":
        return MeanDrop.between(before, after)
    return Resampled.between(before, after, samples, is_gradual=metric.is_gradual)


@dataclass(frozen=True)
class Outcomes:
    """For each paired metric, a value for each sample that counts, or for each resample."""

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
        content = {"samples": self.samples, "predictions": self.predictions, "arrays": texts}
        # Packed bits do not show where they end.
        counts = {name: len(each) for name, each in self.arrays.items() if each.dtype == bool}
        fewer = {name: count for name, count in counts.items() if count != self.samples}
        return content | ({"counted": fewer} if fewer else {})

    @classmethod
    def from_json(cls, content: Mapping[str, Any], metrics: Sequence[Metric]) -> "Outcomes":
        samples = content["samples"]
        pairings = {metric.name: metric.pairing for metric in metrics}
        arrays: dict[str, np.ndarray] = {}
        for name, text in content["arrays"].items():
            stored = np.frombuffer(base64.b64decode(text, validate=True), np.uint8)
            count = content.get("counted", {}).get(name, samples)
            if pairings[name] != "flips":
                arrays[name] = stored.view("<f4")
            elif len(stored) == math.ceil(count / 8):
                arrays[name] = np.unpackbits(stored, count=count).astype(bool)
            else:
                raise ValueError(f"{name} does not have {count} samples")
        return cls(samples, content["predictions"], arrays)
