"""`task=detection`: YOLO's boxes, scored by COCO's mAP."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    BoxRole,
    ChangedSample,
    ChangeKind,
    Changes,
    Marks,
    Scored,
    Truth,
)
from narrowgauge.tasks.outputs import GuessingTask
from narrowgauge.tasks.yolo_outputs import CONFIDENT_SCORE, DetectionSettings, detect

MAP = Metric("map", "mAP", pairing="resampled")
MAP50 = Metric("map50", "mAP50", pairing="resampled", drop_name="drop50")
# The columns of the decoded detections. The box is in fractions of its image.
_ROW = 0
_CLASS = 1
_SCORE = 2
_BOX = slice(3, 7)


def _has_boxes(truth: Truth) -> bool:
    """Whether any image has a labelled box that is not a crowd."""
    images = truth.manifest.boxes or ()
    return any(not is_crowd for boxes in images for *_, is_crowd in boxes)


def _in_pixels(box: Sequence[float], frame: Sequence[float]) -> list[float]:
    """Where a box lies in the model's input, given where its whole image does."""
    left, top, width, height = frame
    pixels = np.multiply(box, [width, height, width, height]) + np.array([left, top, 0, 0])
    return [float(value) for value in pixels.round(1)]


def _changed_samples(before: Scored, after: Scored, truth: Truth) -> list[ChangedSample]:
    """The images with a labelled box that only one of the two finds."""
    was = before.marks.found
    frames = truth.manifest.frames
    assert was is not None
    assert frames is not None
    labelled = [(row, box) for row, boxes in enumerate(truth.manifest.boxes or ()) for box in boxes]
    changed: dict[int, ChangedSample] = {}
    for index in np.flatnonzero(was != after.marks.found):
        row, (label, *box, _) = labelled[index]
        kind: ChangeKind = "lost" if was[index] else "gained"
        sample = changed.setdefault(row, ChangedSample(row, captions=[]))
        sample.captions.append((kind, truth.class_name(int(label))))
        sample.boxes.append(("truth", _in_pixels(box, frames[row])))
    runs: dict[BoxRole, Scored] = {"before": before, "after": after}
    for role, scored in runs.items():
        detections = scored.predictions.decoded["detections"]
        for found in detections[detections[:, _SCORE] >= CONFIDENT_SCORE]:
            row = int(found[_ROW])
            if row in changed:
                changed[row].boxes.append((role, _in_pixels(found[_BOX], frames[row])))
    return list(changed.values())


@dataclass(frozen=True)
class BoxDetection(GuessingTask):
    detection: DetectionSettings = field(default_factory=DetectionSettings)

    metrics = (MAP, MAP50, OUTPUT_ERROR)
    class_metric = MAP

    @property
    def name(self) -> str:
        return "detection"

    def decode(self, outputs: BatchOutputs) -> Arrays:
        frames = outputs.manifest.frames
        if frames is None:
            raise NarrowgaugeError(
                "task=detection needs a dataset of boxes. Use dataset=detection, or task=outputs "
                "to compare raw outputs."
            )
        rows = []
        for row, output in zip(outputs.rows, outputs.main(), strict=True):
            found = detect(output, frames[row], self.detection)
            rows.append(np.insert(found, _ROW, row, axis=1))
        return {"detections": np.concatenate(rows)}

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if not _has_boxes(truth):
            return Marks()
        # Imported late, since pycocotools and Numba are slow to load.
        from narrowgauge.tasks.average_precision import Matching

        detections = found.decoded["detections"].copy()
        detections[:, _CLASS] -= truth.label_offset
        matching = Matching(truth.manifest.boxes or (), detections)
        by_class = matching.by_class()
        return Marks(
            figures={m.name: round(float(by_class[m.name].mean()), 4) for m in (MAP, MAP50)},
            paired=matching.resampled(truth.resamples()),
            classes=by_class,
            found=matching.found_boxes(),
        )

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if not _has_boxes(truth):
            return ["No image has a box, so there is no mAP. YOLO's `labels` go beside `images`."]
        if reference.summary[MAP50.name] < 1:
            return [
                "FP32 mAP50 is under 1%. Likely causes: the recipe, the order of the classes, "
                "detection.layout, or boxes that are not in pixels of the input."
            ]
        return []

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes | None:
        if not _has_boxes(truth):
            return None
        note = (
            f"{subject} lost {after.summary['lost']} labelled boxes and gained "
            f"{after.summary['gained']}, at a score of {CONFIDENT_SCORE} and an IoU of 0.5."
        )
        return Changes(note, _changed_samples(before, after, truth))

    def label_count(self, shape: Sequence[int]) -> None:
        return None

    def deployment_obstacles(self) -> list[str]:
        return ["a detector's output needs a box parser of your own"]
