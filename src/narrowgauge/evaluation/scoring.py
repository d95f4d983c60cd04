"""The metrics of any task's predictions, against the labels and against a reference."""

from typing import Any

import numpy as np
import pandas as pd

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation import checks
from narrowgauge.evaluation.distance import distance
from narrowgauge.evaluation.metrics import classification_metrics
from narrowgauge.evaluation.predictions import Predictions


class Scorer:
    """Scores predictions for the samples of one manifest."""

    def __init__(self, reference: Predictions, manifest: Manifest, label_offset: int) -> None:
        self._reference, self._manifest, self._offset = reference, manifest, label_offset
        self._labels = None if manifest.labels is None else np.array(manifest.labels)
        self._has_boxes = any(not box[5] for boxes in manifest.boxes or () for box in boxes)
        if self._labels is not None and reference.scores is not None:
            checks.require_settled_labels(manifest, reference.scores.shape[1], label_offset)
        self._reference_classes = self._by_class(reference)

    def warnings(self) -> list[str]:
        scores, table = self._reference.scores, self._reference_classes
        if scores is not None:
            return (
                []
                if self._labels is None
                else checks.label_warnings(scores, self._labels, self._offset)
            )
        if self._reference.detections is None:
            return ["The model's task is not known, so only its outputs are compared with FP32's."]
        if not self._has_boxes:
            return ["No image has a box, so there is no mAP. YOLO's `labels` go beside `images`."]
        if table["map50"].mean() < 1:
            return [
                "FP32 mAP50 is under 1%. Likely causes: the recipe, the order of the classes, "
                "detection.layout, or boxes that are not in pixels of the input."
            ]
        return []

    def _by_class(self, found: Predictions) -> pd.DataFrame:
        if found.scores is not None and self._reference.scores is not None:
            answers = self._reference.scores.argmax(axis=1) - self._offset
            classes = answers if self._labels is None else self._labels
            right = pd.Series(100.0 * (found.scores.argmax(axis=1) - self._offset == classes))
            grouped = right.groupby(classes)
            columns = {"recall": grouped.mean(), "samples": grouped.size()}
            return pd.DataFrame(columns).rename_axis("class")
        if found.detections is not None and self._has_boxes:
            from narrowgauge.evaluation.average_precision import by_class

            shifted = found.detections - np.eye(7)[1] * self._offset
            return by_class(self._manifest.boxes or (), shifted)
        return pd.DataFrame({"recall": []}).rename_axis("class")

    def score(self, found: Predictions) -> tuple[dict[str, Any], pd.DataFrame]:
        """The overall metrics, and those of each class."""
        reference, metrics = self._reference, distance(self._reference, found)
        table = self._reference_classes if found is reference else self._by_class(found)
        if found.scores is not None and reference.scores is not None and self._labels is not None:
            metrics = classification_metrics(
                reference.scores, found.scores, self._labels + self._offset
            )
        elif "map" in table:
            ours, theirs = table.mean(), self._reference_classes.mean()
            overall = {"map": ours["map"], "map50": ours["map50"]}
            overall |= {
                "drop": theirs["map"] - ours["map"],
                "drop50": theirs["map50"] - ours["map50"],
            }
            metrics = {name: round(float(value), 4) for name, value in overall.items()} | metrics
        return {**metrics, "samples": len(self._manifest.names)}, table.round(4)
