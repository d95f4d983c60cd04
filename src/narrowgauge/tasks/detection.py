"""`task=detection`: boxes, scored by COCO's mAP. Masks and keypoints build on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import AGREEMENT, Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, output_errors
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    BoxRole,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
)
from narrowgauge.runner.readings.boxes import Objects, box_overlaps
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE, DetectionReading
from narrowgauge.runner.readings.object_distance import Likeness
from narrowgauge.tasks.category_ids import (
    class_record,
    class_warnings,
    label_offset,
    labels_by_number,
)
from narrowgauge.tasks.changed_objects import (
    FOUND_OVERLAP,
    ChangedObject,
    answer_for,
    beside_threshold,
    lost_and_gained,
    most_changed,
)
from narrowgauge.tasks.detected import (
    BOX,
    CLASS,
    Outlined,
    as_table,
    objects_in,
    on_image,
    weights_lost_by_image,
)
from narrowgauge.tasks.layouts.choice import layout_class, layout_of
from narrowgauge.tasks.layouts.head import Head
from narrowgauge.tasks.layouts.layout import Layout
from narrowgauge.tasks.settings import DetectionSettings

Sample = dict[str, np.ndarray]
MAP = Metric("map", "mAP", pairing="resampled")
MAP50 = Metric("map50", "mAP50", pairing="resampled", drop_name="drop50")
# Masks and keypoints may be right though their boxes are not, so both are judged.
BESIDE_OUTLINES = (replace(MAP, stands_for_accuracy=True), MAP50, AGREEMENT, OUTPUT_ERROR)


def _has_boxes(truth: Truth) -> bool:
    """Whether any image has a labelled box that is not a crowd."""
    images = truth.manifest.boxes or ()
    return any(not is_crowd for boxes in images for *_, is_crowd in boxes)


@dataclass(frozen=True)
class BoxDetection(Task):
    detection: DetectionSettings = field(default_factory=DetectionSettings)

    metrics: ClassVar[tuple[Metric, ...]] = (MAP, MAP50, AGREEMENT, OUTPUT_ERROR)
    class_metric = MAP
    scored_by = "boxes"
    reads_any_layout = False
    # For a subclass: its own mAP and mAP50, and what the objects are matched by.
    outline_metrics: ClassVar[tuple[Metric, ...]] = ()
    likeness_name: ClassVar[str] = "an IoU"
    name = "detection"

    @property
    def keeps_outputs(self) -> bool:
        # Only there does a place in the output mean the same in two models.
        return self.detection.layout != "auto" and layout_class(self.detection.layout).is_dense

    def extra_columns(self, outputs: BatchOutputs) -> int:
        """How many columns follow each candidate's scores."""
        return 0

    def decode_extras(
        self, outputs: BatchOutputs, samples: Sequence[Sample], found: Sequence[Objects]
    ) -> Arrays:
        """What those columns mean, given each image's decoded outputs and its objects."""
        return {}

    def outlined(self, found: Predictions, truth: Truth) -> Outlined | None:
        """The masks, keypoints or corners to match by, if the labels have them."""
        return None

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness | None:
        """How alike the masks or keypoints of two models' detections are."""
        return None

    def overlaps_with(
        self, changed: ChangedObject, predictions: Predictions, objects: Objects
    ) -> np.ndarray:
        """The IoU of each of these detections with an object that is shown."""
        return np.asarray(box_overlaps(np.array([changed.box], float), objects.boxes)[0])

    def illustrate(
        self, changed: ChangedObject, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        """Add these rows of each model's detections to a sample's picture."""
        for role, (predictions, rows) in shown.items():
            boxes = predictions.decoded["detections"][rows, BOX]
            changed.sample.boxes += [(role, box) for box in boxes.tolist()]

    def head(self, outputs: BatchOutputs) -> Head:
        return Head(outputs, self.extra_columns(outputs))

    def layout(self, outputs: BatchOutputs) -> Layout:
        return layout_of(self.head(outputs), self.detection.layout)

    def _layout_name(self, outputs: BatchOutputs) -> str:
        layout = self.layout(outputs)  # which may refuse them
        return layout.name if self.detection.layout == "auto" else self.detection.layout

    def suited_to(self, outputs: BatchOutputs) -> Task:
        return replace(self, detection=replace(self.detection, layout=self._layout_name(outputs)))

    def explain(self, outputs: BatchOutputs) -> str:
        return f"{self.name}, in the layout {self._layout_name(outputs)}"

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(*self.layout(outputs).outputs)

    def reading(self, outputs: BatchOutputs) -> DetectionReading:
        settings = self.detection
        layout = self.layout(outputs)
        facts = outputs.facts
        unread = [name for name in self.unread_outputs(outputs) if name not in facts.data_sized]
        return DetectionReading(
            unordered=sorted(facts.selected),
            outputs=unread,
            least_score=layout.least_score
            if settings.least_score is None
            else settings.least_score,
            nms_iou=layout.nms_iou if settings.nms_iou is None else settings.nms_iou,
            most_per_class=settings.most_per_class,
            most_per_image=settings.most_per_image,
            **layout.for_reading(),
        )

    def decode(self, outputs: BatchOutputs) -> Arrays:
        reading = self.reading(outputs)
        layout = self.layout(outputs)
        renumbered = labels_by_number(outputs, layout, self.detection)
        arrays, inputs = {**outputs.by_name, **outputs.decoded}, dict(outputs.inputs)
        samples = [reading.sample(arrays, inputs, index) for index in range(len(outputs.rows))]
        found = []
        for sample, row in zip(samples, outputs.rows, strict=True):
            objects = reading.objects_in(sample)
            if renumbered:
                labels = np.array([renumbered.get(each, -1) for each in objects.labels.tolist()])
                objects = replace(objects, labels=labels).only(labels >= 0)
            found.append(on_image(objects, outputs.frame(row), clip=self.detection.clip))
        return {
            "detections": np.concatenate(list(map(as_table, found, outputs.rows))),
            "images": np.array([outputs.image_size(row) for row in outputs.rows]),
            **class_record(outputs, layout, renumbered),
            **self.decode_extras(outputs, samples, found),
        }

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if not _has_boxes(truth):
            return Marks()
        # Imported late, since pycocotools and Numba are slow to load.
        from narrowgauge.tasks.average_precision import Matching

        detections = found.decoded["detections"].copy()
        detections[:, CLASS] -= label_offset(found, truth)
        boxes = truth.manifest.boxes or ()
        matchings = []
        if outlined := self.outlined(found, truth):
            own = self.outline_metrics or (MAP, MAP50)  # rotated boxes have only their own
            matchings.append((own, Matching(boxes, detections, outlined)))
        if self.outline_metrics or not outlined:
            matchings.append(((MAP, MAP50), Matching(boxes, detections)))
        figures: dict[str, float] = {}
        classes: dict[str, np.ndarray] = {}
        paired: dict[str, np.ndarray] = {}
        for metrics, matching in matchings:
            by_class = matching.by_class()
            names = {"map": metrics[0].name, "map50": metrics[1].name}
            figures |= {names[key]: round(float(by_class[key].mean()), 4) for key in names}
            if not classes:  # the main metric's
                classes = {names.get(key, key): column for key, column in by_class.items()}
            resampled = matching.resampled(truth.resamples())
            paired |= {names[key]: values for key, values in resampled.items()}
        return Marks(figures, paired, classes, found=matchings[0][1].found_boxes())

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        has_raw = reference.outputs and found.outputs
        raw = output_errors(reference, found) if has_raw else {}
        losses = []
        if found is not reference:
            losses = weights_lost_by_image(reference, found, self.likeness(reference, found))
        lost = round(sum(ours.sum() + theirs.sum() for ours, theirs, _ in losses), 12)
        whole = sum(weight for *_, weight in losses)
        # Where neither finds anything, only the raw outputs can show a difference.
        error = float(f"{lost / whole:.4g}") if whole else raw.get(OUTPUT_ERROR.name, 0.0)
        agreement = percent(1 - lost / whole) if whole else 100.0
        return {AGREEMENT.name: agreement, **raw, OUTPUT_ERROR.name: error}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if truth.manifest.boxes is None:
            return []
        if not _has_boxes(truth):
            return ["No image has a box, so there is no mAP. YOLO's `labels` go beside `images`."]
        warnings = class_warnings(reference.predictions, truth)
        if self.outline_metrics and self.outline_metrics[0].name not in reference.summary:
            title = self.outline_metrics[0].title
            warnings.append(
                f"The labels have only boxes, so there is no {title}, and box mAP is judged."
            )
        return warnings

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        for metric in (MAP50, *self.outline_metrics[1:]):
            if reference.summary.get(metric.name, 100) < 1:
                return (
                    f"FP32 {metric.title} is under 1%. Likely causes: the recipe, the order of the "
                    "classes (see dataset.classes), detection.layout, or boxes that are not in "
                    "pixels of the input."
                )
        return None

    def _show_answers(
        self, changed: ChangedObject, runs: Mapping[str, Predictions], truth: Truth
    ) -> None:
        """Add what FP32 and then the other model make of one object."""
        sample = changed.sample
        shown: dict[BoxRole, tuple[Predictions, np.ndarray]] = {}
        roles: tuple[BoxRole, ...] = ("before", "after")
        labels = []
        for role, (who, predictions) in zip(roles, runs.items(), strict=True):
            offset = label_offset(predictions, truth)
            objects = objects_in(predictions, sample.row)
            overlaps = self.overlaps_with(changed, predictions, objects)
            answer = answer_for(objects, overlaps, changed.label + offset)
            shown[role] = (predictions, answer.rows)
            sample.answers[who] = "nothing"
            if answer.rows.size:
                score = beside_threshold(answer.scores.item(), CONFIDENT_SCORE)
                labels.append(f"{truth.class_name(answer.labels.item() - offset)} {score}")
                sample.answers[who] = labels[-1]
                if "truth" in sample.answers:
                    overlap = self.overlaps_with(changed, predictions, answer).item()
                    title = "box IoU" if self.outline_metrics else "IoU"
                    sample.answers[who] += f", {title} {beside_threshold(overlap, FOUND_OVERLAP)}"
        sample.box_labels = dict(enumerate(labels, len(sample.boxes)))
        self.illustrate(changed, shown)

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        runs = {"FP32": before.predictions, subject: after.predictions}
        if _has_boxes(truth):
            objects = lost_and_gained(before.marks, after.marks, truth)
            note = (
                f"{subject} lost {after.summary['lost']} labelled objects and gained "
                f"{after.summary['gained']}, at a score of {CONFIDENT_SCORE} and "
                f"{self.likeness_name} of 0.5. Each picture shows one of them, dashed."
            )
        else:
            likeness = self.likeness(before.predictions, after.predictions)
            objects = most_changed(before.predictions, after.predictions, likeness, truth)
            note = (
                f"The images whose detections {subject} changed most come first, each with the "
                "object that changed most."
            )
        for each in objects:
            self._show_answers(each, runs, truth)
        samples = [each.sample for each in objects]
        return Changes(note, samples, classes_note="A class's samples are its labelled objects.")
