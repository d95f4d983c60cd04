"""Turning a model's raw outputs into the predictions that its task calls for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.tasks.yolo_outputs import DetectionSettings, detect
from narrowgauge.tasks.scores import is_score_row
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.common.progress import progress

Outputs = Mapping[str, np.ndarray]
# Of each sample's output, so that a segmentation model's predictions stay a reasonable size.
MOST_VALUES_KEPT = 8192
_MISCOUNTED = "The .batch files and their manifest differ in their samples. Decode them again."


@dataclass(frozen=True)
class Task:
    output: str | None = None
    detection: DetectionSettings = DetectionSettings()  # noqa: RUF009 - it is frozen


def _chosen(outputs: Outputs, name: str | None) -> np.ndarray:
    if name is None and len(outputs) == 1:
        (name,) = outputs
    if name is None or name not in outputs:
        raise NarrowgaugeError(
            f"model.output is {name or 'not set'}. Set it to the output that holds the scores, one "
            f"of: {', '.join(outputs)}."
        )
    return outputs[name]


def class_scores(outputs: Outputs, name: str | None) -> np.ndarray:
    scores = _chosen(outputs, name)
    if not is_score_row(scores):
        raise NarrowgaugeError(
            f"The output has the shape {scores.shape}, and this needs a classifier's row of scores "
            "for each sample. Set model.output to such an output, or set no budget."
        )
    return scores.reshape(len(scores), -1).astype(np.float32)


def _is_classifier(outputs: Outputs, name: str | None, manifest: Manifest) -> bool:
    if manifest.frames is not None:
        return False
    if name is None and len(outputs) > 1:  # with labels, the user must say which to score
        return manifest.labels is not None and any(map(is_score_row, outputs.values()))
    return is_score_row(_chosen(outputs, name))


def _kept_values(output: np.ndarray) -> np.ndarray:
    rows = output.reshape(len(output), -1)
    if rows.shape[1] > MOST_VALUES_KEPT:
        # A large prime stride reaches every row and column of whatever shape the output has.
        rows = rows[:, np.arange(MOST_VALUES_KEPT, dtype=np.int64) * (2**31 - 1) % rows.shape[1]]
    return rows.astype(np.float32)


def collect(
    run_all: Callable[[Iterable[np.ndarray]], Iterable[Outputs]],
    batches: Iterable[np.ndarray],
    manifest: Manifest,
    runtime: str,
    task: Task = Task(),
    title: str = "evaluating",
) -> Predictions:
    counts: list[int] = []
    scores, detections, done = [], [], 0
    kept: dict[str, list[np.ndarray]] = {}

    def counted() -> Iterator[np.ndarray]:
        for batch in batches:
            counts.append(len(batch))
            yield batch

    with progress(title, len(manifest.names)) as advance:
        for index, outputs in enumerate(run_all(counted())):
            count = counts[index]
            _require_usable(outputs, manifest.names[done : done + count], count, title)
            if _is_classifier(outputs, task.output, manifest):
                scores.append(class_scores(outputs, task.output))
            else:
                for name, output in outputs.items():
                    kept.setdefault(name, []).append(_kept_values(output))
            if manifest.frames is not None:
                for row, output in enumerate(_chosen(outputs, task.output), done):
                    found = detect(output, manifest.frames[row], task.detection)
                    detections.append(np.insert(found, 0, row, axis=1))
            done += count
            advance(count)
    if done != len(manifest.names):
        raise NarrowgaugeError(_MISCOUNTED)
    return Predictions(
        runtime,
        np.concatenate(scores) if scores else None,
        {name: np.concatenate(kept[name]) for name in sorted(kept)},
        np.concatenate(detections) if detections else None,
    )


def _require_usable(outputs: Outputs, names: list[str], count: int, title: str) -> None:
    if len(names) != count:
        raise NarrowgaugeError(_MISCOUNTED)
    for name, output in outputs.items():
        if output.shape[:1] != (count,):
            raise NarrowgaugeError(
                f"The output {name!r} has the shape {output.shape} for {count} samples. Export the "
                "model with the batch as the first dimension of its outputs, and without NMS."
            )
        faulty = ~np.isfinite(output) if is_score_row(output) else np.isnan(output)
        if (broken := faulty.reshape(count, -1).any(axis=1)).any():
            raise NarrowgaugeError(
                f"{title}: the output {name!r} holds NaN or infinity for {names[broken.argmax()]}. "
                "Check the recipe, and calibrate on images like this one."
            )
