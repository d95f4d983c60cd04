"""A classifier's scores for every sample, with the runtime that produced them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from narrowgauge.array_files import load_arrays, save_arrays
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.progress import progress

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Predictions:
    runtime: str
    scores: np.ndarray  # samples by outputs, in the manifest's order
    measured: Mapping[str, float | str] = field(default_factory=dict)  # of an engine, on a GPU

    def save(self, path: Path) -> None:
        header = {"runtime": self.runtime, "measured": self.measured}
        save_arrays(path, FORMAT_VERSION, header, {"scores": self.scores})

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        header, arrays = load_arrays(path, FORMAT_VERSION)
        return cls(header["runtime"], arrays["scores"], header["measured"])


def class_scores(outputs: Mapping[str, np.ndarray], name: str | None, count: int) -> np.ndarray:
    if name is None and len(outputs) == 1:
        (name,) = outputs
    if name is None or name not in outputs:
        raise NarrowgaugeError(
            f"model.output is {name or 'not set'}. Set it to the output that holds the class "
            f"scores, one of: {', '.join(outputs)}."
        )
    scores = outputs[name]
    if scores.shape[:1] != (count,) or sum(size != 1 for size in scores.shape[1:]) != 1:
        raise NarrowgaugeError(
            f"The output {name!r} has the shape {scores.shape} for {count} samples, and a "
            "classifier's has one row of two or more scores for each. Set model.output to such an "
            "output, or build the engines alone with `dvc repro build`."
        )
    return scores.reshape(count, -1).astype(np.float32)


def predict(
    run_all: Callable[[Iterable[np.ndarray]], Iterable[Mapping[str, np.ndarray]]],
    batches: Iterable[np.ndarray],
    names: Sequence[str],
    *,
    output: str | None = None,
    task: str = "evaluating",
) -> np.ndarray:
    """The scores of the samples in `batches`, which `names` lists."""
    rows: list[np.ndarray] = []
    counts: list[int] = []

    def counted() -> Iterator[np.ndarray]:
        for batch in batches:
            counts.append(len(batch))
            yield batch

    with progress(task, len(names)) as advance:
        for outputs in run_all(counted()):
            rows.append(class_scores(outputs, output, counts[len(rows)]))
            advance(len(rows[-1]))
    scores = np.concatenate(rows)
    if len(scores) != len(names):
        raise NarrowgaugeError(
            f"The .batch files hold {len(scores)} samples and their manifest {len(names)}. Decode "
            "them again."
        )
    broken = ~np.isfinite(scores).all(axis=1)
    if broken.any():
        raise NarrowgaugeError(
            f"{task}: the scores of {broken.sum()} samples hold NaN or infinity, the first being "
            f"{names[broken.argmax()]}. Check the recipe, and calibrate on images like this one."
        )
    return scores
