"""Which object of an image to show on the page, and each model's answer for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import ChangedSample, ChangeKind, Marks, Truth, furthest_samples
from narrowgauge.runner.readings.boxes import Objects
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE
from narrowgauge.runner.readings.object_distance import Likeness
from narrowgauge.tasks.category_ids import label_offset
from narrowgauge.tasks.detected import labelled_objects, objects_in, weights_lost_by_image

_LEAST_OVERLAP = 0.3
FOUND_OVERLAP = 0.5


@dataclass(frozen=True)
class ChangedObject:
    sample: ChangedSample
    label: int
    box: Sequence[float]
    corners: Sequence[float] = ()  # x, y, x, y, ... if it has four


def lost_and_gained(before: Marks, after: Marks, truth: Truth) -> list[ChangedObject]:
    """Each labelled object that only one of the two finds."""
    assert before.found is not None
    labelled = [(row, box) for row, boxes in enumerate(truth.manifest.boxes or ()) for box in boxes]
    corners = [outline.get("corners", ()) for _, outline, _ in labelled_objects(truth)]
    changed = []
    for index in np.flatnonzero(before.found != after.found):
        row, (label, *box, _) = labelled[index]
        kind: ChangeKind = "lost" if before.found[index] else "gained"
        name = truth.class_name(int(label))
        sample = ChangedSample(row, [(kind, "")], {"truth": name}, [("truth", box)])
        changed.append(ChangedObject(sample, int(label), box, corners[index] if corners else ()))
    # The largest first, since those can be made out in a thumbnail.
    return sorted(changed, key=lambda each: -each.box[2] * each.box[3])


def most_changed(
    reference: Predictions, found: Predictions, likeness: Likeness | None, truth: Truth
) -> list[ChangedObject]:
    """The object that lost most weight in each image, those images that lost most first."""
    losses = weights_lost_by_image(reference, found, likeness)
    lost = np.array([ours.sum() + theirs.sum() for ours, theirs, _ in losses]).round(9)
    samples = furthest_samples(lost, lambda row: f"an error of {lost[row] / losses[row][2]:.2g}")
    changed = []
    for sample in samples:
        ours, theirs, _ = losses[sample.row]
        is_ours = ours.max(initial=0) >= theirs.max(initial=0)
        predictions, weights = (reference, ours) if is_ours else (found, theirs)
        objects = objects_in(predictions, sample.row)
        place = weights.argmax()
        label = int(objects.labels[place]) - label_offset(predictions, truth)
        rotated = predictions.decoded.get("corners")
        corners = () if rotated is None else rotated[objects.rows[place]].ravel().tolist()
        changed.append(ChangedObject(sample, label, objects.boxes[place].tolist(), corners))
    return changed


def answer_for(objects: Objects, overlaps: np.ndarray, label: int) -> Objects:
    """The one of an image's objects that best answers for one that they overlap so, if any.

    That is a confident one of its class; or else the one on the object with the highest score.
    """
    is_right = (objects.labels == label) & (overlaps >= FOUND_OVERLAP)
    merits = (is_right & (objects.scores >= CONFIDENT_SCORE)) + objects.scores * overlaps
    near = np.flatnonzero(overlaps >= _LEAST_OVERLAP)
    return objects.only(near[np.argsort(-merits[near], kind="stable")[:1]])


def beside_threshold(value: float, threshold: float) -> str:
    """With two decimals, or three where two would put it on the threshold."""
    if round(value, 2) != threshold or value == threshold:
        return f"{value:.2f}"
    away = math.floor if value < threshold else math.ceil
    return f"{away(value * 1000) / 1000:.3f}"
