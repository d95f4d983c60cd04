"""`task=detection`: boxes, scored by COCO's mAP. Masks and keypoints build on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import AGREEMENT, Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, output_errors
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
    Task,
    Truth,
    furthest_samples,
)
from narrowgauge.tasks.box_layouts import DENSE, BoxReader
from narrowgauge.tasks.boxes import Objects, box_overlaps, chosen, on_image
from narrowgauge.tasks.category_ids import labels_by_number
from narrowgauge.tasks.changed_objects import answer_for, most_changed
from narrowgauge.tasks.object_distance import BOX, CLASS, SCORE, Likeness, weights_lost
from narrowgauge.tasks.settings import CONFIDENT_SCORE, DetectionSettings

if TYPE_CHECKING:
    from narrowgauge.tasks.average_precision import Outlined

MAP = Metric("map", "mAP", pairing="resampled")
MAP50 = Metric("map50", "mAP50", pairing="resampled", drop_name="drop50")


def _has_boxes(truth: Truth) -> bool:
    """Whether any image has a labelled box that is not a crowd."""
    images = truth.manifest.boxes or ()
    return any(not is_crowd for boxes in images for *_, is_crowd in boxes)


def _image_count(predictions: Predictions) -> int:
    # 0.1.0 stored no list of the images, but always the raw outputs.
    return len(predictions.decoded.get("images", next(iter(predictions.outputs.values()), ())))


def _label_offset(found: Predictions, truth: Truth) -> int:
    """model.label_offset, unless the classes were matched in another way."""
    # With 0.1.0, an offset of -1 made up for Roboflow's category 0, which is left out now.
    is_outdated = truth.label_offset == -1 and truth.manifest.category_ids[:1] == [1]
    return 0 if is_outdated or "renumbered" in found.decoded else truth.label_offset


def _lost_and_gained(
    before: Marks, after: Marks, truth: Truth
) -> list[tuple[ChangedSample, int, Sequence[float]]]:
    """Each labelled object that only one of the two finds: its picture, its label and its box."""
    assert before.found is not None
    labelled = [(row, box) for row, boxes in enumerate(truth.manifest.boxes or ()) for box in boxes]
    changed = []
    for index in np.flatnonzero(before.found != after.found):
        row, (label, *box, _) = labelled[index]
        kind: ChangeKind = "lost" if before.found[index] else "gained"
        name = truth.class_name(int(label))
        sample = ChangedSample(row, [(kind, "")], {"truth": name}, [("truth", box)])
        changed.append((sample, int(label), box))
    # The largest first, since those can be made out in a thumbnail.
    return sorted(changed, key=lambda each: -each[2][2] * each[2][3])


@dataclass(frozen=True)
class BoxDetection(Task):
    detection: DetectionSettings = field(default_factory=DetectionSettings)

    metrics: ClassVar[tuple[Metric, ...]] = (MAP, MAP50, AGREEMENT, OUTPUT_ERROR)
    class_metric = MAP
    reads_any_layout = False
    # For a subclass: its own mAP and mAP50, and what the objects are matched by.
    outline_metrics: ClassVar[tuple[Metric, ...]] = ()
    likeness_name: ClassVar[str] = "an IoU"

    @property
    def name(self) -> str:
        return "detection"

    @property
    def keeps_outputs(self) -> bool:
        # Only there does a place in the output mean the same in two models.
        return self.detection.layout in DENSE

    def extra_columns(self, outputs: BatchOutputs) -> int:
        """How many columns follow each candidate's scores."""
        return 0

    def decode_extras(self, outputs: BatchOutputs, found: Sequence[Objects]) -> Arrays:
        """What those columns mean, given each sample's objects."""
        return {}

    def outlined(self, found: Predictions, truth: Truth) -> "Outlined | None":
        """The masks or keypoints to match by, if the labels have them."""
        return None

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness:
        before, after = (each.decoded["detections"][:, BOX] for each in (reference, found))
        return lambda ours, theirs: box_overlaps(before[ours], after[theirs])

    def illustrate(
        self, sample: ChangedSample, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        """Add these rows of each model's detections to a sample's picture."""
        for role, (predictions, rows) in shown.items():
            boxes = predictions.decoded["detections"][rows, BOX]
            sample.boxes += [(role, box) for box in boxes.tolist()]

    def suited_to(self, outputs: BatchOutputs) -> Task:
        layout = BoxReader(outputs, self.extra_columns(outputs)).settled(self.detection.layout)
        return replace(self, detection=replace(self.detection, layout=layout))

    def explain(self, outputs: BatchOutputs) -> str:
        layout = BoxReader(outputs, self.extra_columns(outputs)).settled(self.detection.layout)
        return f"{self.name}, in the layout {layout}"

    def decode(self, outputs: BatchOutputs) -> Arrays:
        settings = self.detection
        reader = BoxReader(outputs, self.extra_columns(outputs))
        renumbered = labels_by_number(outputs, reader.class_count(settings.layout), settings)
        found = []
        tables = []
        for index, row in enumerate(outputs.rows):
            objects = reader.objects(index, settings.layout, settings.least_score)
            if renumbered:
                labels = [renumbered.get(number, -1) for number in objects.labels.tolist()]
                objects = replace(objects, labels=np.array(labels, int))
            objects = chosen(objects, settings, needs_nms=settings.layout in DENSE)
            objects = on_image(objects, outputs.frame(row), settings)
            found.append(objects)
            rows = np.full(len(objects.scores), row)
            tables.append(np.column_stack([rows, objects.labels, objects.scores, objects.boxes]))
        return {
            "detections": np.concatenate(tables),
            "images": np.array([outputs.image_size(row) for row in outputs.rows]),
            **({"renumbered": np.ones(len(outputs.rows), bool)} if renumbered else {}),
            **self.decode_extras(outputs, found),
        }

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if not _has_boxes(truth):
            return Marks()
        # Imported late, since pycocotools and Numba are slow to load.
        from narrowgauge.tasks.average_precision import Matching

        detections = found.decoded["detections"].copy()
        detections[:, CLASS] -= _label_offset(found, truth)
        boxes = truth.manifest.boxes or ()
        matchings = [((MAP, MAP50), Matching(boxes, detections))]
        if outlined := self.outlined(found, truth):
            whole, at_half = self.outline_metrics
            matchings.insert(0, ((whole, at_half), Matching(boxes, detections, outlined)))
        figures: dict[str, float] = {}
        classes: dict[str, np.ndarray] = {}
        paired = {}
        for metrics, matching in matchings:
            by_class = matching.by_class()
            names = {"map": metrics[0].name, "map50": metrics[1].name}
            figures |= {names[key]: round(float(by_class[key].mean()), 4) for key in names}
            if not classes:  # the main metric's
                classes = {names.get(key, key): column for key, column in by_class.items()}
                resampled = matching.resampled(truth.resamples())
                paired = {names[key]: values for key, values in resampled.items()}
        return Marks(figures, paired, classes, found=matchings[0][1].found_boxes())

    def _weights_lost(
        self, reference: Predictions, found: Predictions
    ) -> tuple[np.ndarray, np.ndarray]:
        before, after = (each.decoded["detections"] for each in (reference, found))
        return weights_lost(before, after, _image_count(reference), self.likeness(reference, found))

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        raw = output_errors(reference, found) if reference.outputs and found.outputs else {}
        lost = whole = 0.0
        if found is not reference:
            lost, whole = (each.sum() for each in self._weights_lost(reference, found))
        # Where neither finds anything, only the raw outputs can show a difference.
        error = float(f"{lost / whole:.4g}") if whole else raw.get(OUTPUT_ERROR.name, 0.0)
        agreement = percent(1 - lost / whole) if whole else 100.0
        return {AGREEMENT.name: agreement, **raw, OUTPUT_ERROR.name: error}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if truth.manifest.boxes is None:
            return []
        if not _has_boxes(truth):
            return ["No image has a box, so there is no mAP. YOLO's `labels` go beside `images`."]
        if self.outline_metrics and self.outline_metrics[0].name not in reference.summary:
            title = self.outline_metrics[0].title
            return [f"The labels have only boxes, so there is no {title}, and box mAP is judged."]
        return []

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
        self,
        sample: ChangedSample,
        runs: Mapping[str, Predictions],
        truth: Truth,
        label: int,
        box: Sequence[float],
    ) -> None:
        """Add what FP32 and then the other model make of one object."""
        shown: dict[BoxRole, tuple[Predictions, np.ndarray]] = {}
        roles: tuple[BoxRole, ...] = ("before", "after")
        labels = []
        for role, (who, predictions) in zip(roles, runs.items(), strict=True):
            detections = predictions.decoded["detections"]
            offset = _label_offset(predictions, truth)
            rows = answer_for(detections, sample.row, box, label + offset)
            shown[role] = (predictions, rows)
            sample.answers[who] = "nothing"
            for found in detections[rows]:
                labels.append(f"{truth.class_name(int(found[CLASS]) - offset)} {found[SCORE]:.2f}")
                overlap = box_overlaps(np.array([box], float), found[None, BOX]).item()
                sample.answers[who] = labels[-1] + f", IoU {overlap:.2f}" * (
                    "truth" in sample.answers
                )
        sample.box_labels = dict(enumerate(labels, len(sample.boxes)))
        self.illustrate(sample, shown)

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        runs = {"FP32": before.predictions, subject: after.predictions}
        if _has_boxes(truth):
            objects = _lost_and_gained(before.marks, after.marks, truth)
            note = (
                f"{subject} lost {after.summary['lost']} labelled objects and gained "
                f"{after.summary['gained']}, at a score of {CONFIDENT_SCORE} and "
                f"{self.likeness_name} of 0.5. Each picture shows one of them, dashed."
            )
        else:
            lost, whole = self._weights_lost(*runs.values())
            ours, theirs = (each.decoded["detections"] for each in runs.values())
            offset = _label_offset(before.predictions, truth)
            objects = []
            for sample in furthest_samples(
                lost, lambda row: f"an error of {lost[row] / whole[row]:.2g}"
            ):
                found = most_changed(ours, theirs, sample.row)
                objects.append((sample, int(found[CLASS]) - offset, found[BOX].tolist()))
            note = (
                f"The images whose detections {subject} changed most come first, each with the "
                "object that changed most."
            )
        for sample, label, box in objects:
            self._show_answers(sample, runs, truth, label, box)
        samples = [sample for sample, _, _ in objects]
        return Changes(note, samples, classes_note="A class's samples are its labelled objects.")

    def label_count(self, shape: Sequence[int]) -> None:
        return None
