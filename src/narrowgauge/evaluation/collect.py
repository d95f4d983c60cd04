"""Running a model over a set of samples, and keeping what its task needs of the outputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, sample_count
from narrowgauge.common.progress import progress
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, BatchOutputs, Task

# Of each sample's output, so that a segmentation model's predictions stay a reasonable size.
MOST_VALUES_KEPT = 8192
_MISCOUNTED = "The .batch files and their manifest differ in their samples. Decode them again."


@dataclass(frozen=True)
class Decoding:
    """How a model's outputs are read: by which task, and from which output."""

    task: Task
    output: str | None = None


def _kept_values(output: np.ndarray) -> np.ndarray:
    rows = output.reshape(len(output), -1)
    if rows.shape[1] > MOST_VALUES_KEPT:
        # A large prime stride spreads the values that are kept over the output.
        rows = rows[:, np.arange(MOST_VALUES_KEPT, dtype=np.int64) * (2**31 - 1) % rows.shape[1]]
    return rows.astype(np.float32)


def _require_usable(outputs: BatchOutputs, title: str) -> None:
    names = outputs.manifest.names
    count = len(outputs.rows)
    if outputs.rows.stop > len(names):
        raise NarrowgaugeError(_MISCOUNTED)
    for name, output in outputs.by_name.items():
        if output.shape[:1] != (count,):
            raise NarrowgaugeError(
                f"The output {name!r} has the shape {output.shape} for {count} samples. Export the "
                "model with the batch as the first dimension of its outputs, and without NMS."
            )
        # A large output may overflow in cells that nothing reads. In a single row, each counts.
        is_one_row = sum(size != 1 for size in output.shape[1:]) == 1
        faulty = ~np.isfinite(output) if is_one_row else np.isnan(output)
        broken = faulty.reshape(count, -1).any(axis=1)
        if broken.any():
            raise NarrowgaugeError(
                f"{title}: the output {name!r} holds NaN or infinity for "
                f"{names[outputs.rows[broken.argmax()]]}. Check the recipe, and calibrate on "
                "images like this one."
            )


def collect(
    run_all: Callable[[Iterable[Feed]], Iterable[Arrays]],
    feeds: Iterable[Feed],
    manifest: Manifest,
    runtime: str,
    decoding: Decoding,
    title: str = "evaluating",
    *,
    quiet: bool = False,
) -> Predictions:
    """The predictions for the manifest's samples, which `feeds` gives in order."""
    counts: list[int] = []

    def counted() -> Iterator[Feed]:
        for feed in feeds:
            counts.append(sample_count(feed))
            yield feed

    task = decoding.task
    decoded = defaultdict(list)
    kept = defaultdict(list)
    done = 0
    with progress(title, len(manifest.names), quiet=quiet) as advance:
        for index, arrays in enumerate(run_all(counted())):
            rows = range(done, done + counts[index])
            outputs = BatchOutputs(arrays, decoding.output, manifest, rows)
            _require_usable(outputs, title)
            task = task.suited_to(outputs)
            for name, array in task.decode(outputs).items():
                decoded[name].append(array)
            if task.keeps_outputs:
                for name, array in arrays.items():
                    kept[name].append(_kept_values(array))
            done = rows.stop
            advance(len(rows))
    if done != len(manifest.names):
        raise NarrowgaugeError(_MISCOUNTED)
    return Predictions(
        runtime,
        task.name,
        decoded={name: np.concatenate(parts) for name, parts in decoded.items()},
        outputs={name: np.concatenate(kept[name]) for name in sorted(kept)},
    )
