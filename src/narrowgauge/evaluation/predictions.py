"""What a model gave for every sample, with the runtime that produced it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from narrowgauge.common.array_files import load_arrays, save_arrays

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Predictions:
    """A classifier has `scores`. Any other model has `outputs`, and a detector `detections` too."""

    runtime: str
    scores: np.ndarray | None = None  # a row for each sample, in the manifest's order
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)  # a row of values for each
    detections: np.ndarray | None = None  # rows of sample, class, score, left, top, width, height
    measured: Mapping[str, float | str] = field(default_factory=dict)  # of an engine, on a GPU

    def content_hash(self) -> str:
        hashed = hashlib.sha256()
        for array in (self.scores, self.detections, *self.outputs.values()):
            hashed.update(b"" if array is None else array.tobytes())
        return hashed.hexdigest()

    def save(self, path: Path) -> None:
        header = {"runtime": self.runtime, "measured": self.measured, "outputs": list(self.outputs)}
        arrays = {"scores": self.scores, "detections": self.detections}
        arrays |= {f"output{index}": each for index, each in enumerate(self.outputs.values())}
        present = {name: array for name, array in arrays.items() if array is not None}
        save_arrays(path, FORMAT_VERSION, header, present)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        header, arrays = load_arrays(path, FORMAT_VERSION)
        outputs = {name: arrays[f"output{index}"] for index, name in enumerate(header["outputs"])}
        scores, detections = arrays.get("scores"), arrays.get("detections")
        return cls(header["runtime"], scores, outputs, detections, header["measured"])
