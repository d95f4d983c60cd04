"""What a paired test needs of a model's predictions, in a form small enough to keep in git."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.intervals import Estimate, Flips, Resampled


def identify(manifest: Manifest) -> tuple[str, np.ndarray]:
    """A hash of the samples and their labels, and their rows in an order that is the set's own."""
    truth: list[Any] = manifest.labels or manifest.boxes or [None] * len(manifest.sources)
    keys = [json.dumps(pair) for pair in zip(manifest.sources, truth, strict=True)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest(), np.array(order, int)


@dataclass(frozen=True)
class Outcomes:
    """`top1` and `agreement` are true or false for each sample. `map` is one for each resample."""

    samples: int
    predictions: str  # their hash
    arrays: Mapping[str, np.ndarray]

    def drop_to(self, other: "Outcomes", metric: str) -> Estimate:
        before, after = self.arrays[metric], other.arrays[metric]
        if self.predictions == other.predictions and np.array_equal(before, after, equal_nan=True):
            return Estimate(0.0, self.samples)  # the same model, so nothing is left to chance
        if before.dtype == bool:
            return Flips.between(before, after)
        return Resampled.between(before, after, self.samples)

    def to_json(self) -> dict[str, Any]:
        packed = {
            name: np.packbits(array) if array.dtype == bool else array.astype("<f4")
            for name, array in self.arrays.items()
        }
        texts = {name: base64.b64encode(array.tobytes()).decode() for name, array in packed.items()}
        return {"samples": self.samples, "predictions": self.predictions, "arrays": texts}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Outcomes":
        samples, arrays = content["samples"], {}
        for name, text in content["arrays"].items():
            stored = np.frombuffer(base64.b64decode(text, validate=True), np.uint8)
            if name != "map" and len(stored) != -(-samples // 8):
                raise ValueError(f"{name} does not have {samples} samples")
            is_true = np.unpackbits(stored, count=samples).astype(bool)
            arrays[name] = stored.view("<f4") if name == "map" else is_true
        return cls(samples, content["predictions"], arrays)
