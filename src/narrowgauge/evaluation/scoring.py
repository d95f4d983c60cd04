"""The metrics of any task's predictions, against the labels and against a reference."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation import checks
from narrowgauge.evaluation.output_errors import distance
from narrowgauge.evaluation.intervals import Flips, Resampled
from narrowgauge.tasks.scores import classification_metrics
from narrowgauge.evaluation.outcomes import Outcomes, identify
from narrowgauge.evaluation.predictions import Predictions


@dataclass(frozen=True)
class Scored:
    metrics: dict[str, Any]
    classes: pd.DataFrame
    outcomes: Outcomes
    found_boxes: np.ndarray | None  # a detector's: whether it found each labelled box


@dataclass(frozen=True)
class _Marks:
    """What can be said of one model's predictions by themselves."""

    classes: pd.DataFrame
    resampled: dict[str, np.ndarray] = field(default_factory=dict)
    found_boxes: np.ndarray | None = None


class Scorer:
    """Scores predictions for the samples of one manifest."""

    def __init__(self, reference: Predictions, manifest: Manifest, label_offset: int) -> None:
        self._reference, self._manifest, self._offset = reference, manifest, label_offset
        self._labels = None if manifest.labels is None else np.array(manifest.labels)
        self._has_boxes = any(not box[5] for boxes in manifest.boxes or () for box in boxes)
        self.data_hash, self._order = identify(manifest)
        if self._labels is not None and reference.scores is not None:
            checks.require_settled_labels(manifest, reference.scores.shape[1], label_offset)
        self._reference_marks = self._marks(reference)

    def warnings(self) -> list[str]:
        if (scores := self._reference.scores) is not None:
            if self._labels is None:
                return []
            return checks.label_warnings(scores, self._labels, self._offset)
        if self._reference.detections is None:
            return ["The model's task is not known, so only its outputs are compared with FP32's."]
        if not self._has_boxes:
            return ["No image has a box, so there is no mAP. YOLO's `labels` go beside `images`."]
        if self._reference_marks.classes["map50"].mean() < 1:
            return [
                "FP32 mAP50 is under 1%. Likely causes: the recipe, the order of the classes, "
                "detection.layout, or boxes that are not in pixels of the input."
            ]
        return []

    def _marks(self, found: Predictions) -> _Marks:
        if found.scores is not None and self._reference.scores is not None:
            answers = self._reference.scores.argmax(axis=1) - self._offset
            classes = answers if self._labels is None else self._labels
            right = pd.Series(100.0 * (found.scores.argmax(axis=1) - self._offset == classes))
            grouped = right.groupby(classes)
            columns = {"recall": grouped.mean(), "samples": grouped.size()}
            return _Marks(pd.DataFrame(columns).rename_axis("class"))
        if found.detections is not None and self._has_boxes:
            from narrowgauge.tasks.average_precision import Matching
            from narrowgauge.tasks.resampled_precision import image_weights

            shifted = found.detections - np.eye(7)[1] * self._offset
            matching = Matching(self._manifest.boxes or (), shifted)
            resampled = matching.resampled(image_weights(self._order))
            return _Marks(matching.by_class(), resampled, matching.found_boxes())
        return _Marks(pd.DataFrame({"recall": []}).rename_axis("class"))

    def _detection_metrics(self, marks: _Marks) -> dict[str, float]:
        reference = self._reference_marks
        assert reference.found_boxes is not None
        assert marks.found_boxes is not None
        metrics = {name: round(float(marks.classes[name].mean()), 4) for name in marks.resampled}
        for name, key in (("map", "drop"), ("map50", "drop50")):
            pair = reference.resampled[name], marks.resampled[name]
            drop = Resampled.between(*pair, len(self._order))
            low, high = (0.0, 0.0) if marks is reference else drop.interval
            metrics |= {key: drop.value, f"{key}_low": low, f"{key}_high": high}
        flips = Flips.between(reference.found_boxes, marks.found_boxes)
        return metrics | {"lost": flips.lost, "gained": flips.gained}

    def score(self, found: Predictions) -> Scored:
        reference, metrics, arrays = self._reference, distance(self._reference, found), {}
        marks = self._reference_marks if found is reference else self._marks(found)
        if found.scores is not None and reference.scores is not None:
            answers = found.scores.argmax(axis=1)
            arrays["agreement"] = (answers == reference.scores.argmax(axis=1))[self._order]
            if self._labels is not None:
                targets = self._labels + self._offset
                metrics = classification_metrics(reference.scores, found.scores, targets)
                arrays["top1"] = (answers == targets)[self._order]
        elif marks.resampled:
            metrics = self._detection_metrics(marks) | metrics
            arrays["map"] = marks.resampled["map"].astype(np.float32)
        samples = len(self._manifest.names)
        outcomes = Outcomes(samples, found.content_hash(), arrays)
        return Scored(
            {**metrics, "samples": samples}, marks.classes.round(4), outcomes, marks.found_boxes
        )
