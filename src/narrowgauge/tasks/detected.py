"""Decoded detections: one table for all images, with a row for each object."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Truth
from narrowgauge.runner.readings.boxes import Objects, from_corners
from narrowgauge.runner.readings.object_distance import Likeness, weights_lost

# The table's columns. The box is in fractions of its image.
ROW = 0
CLASS = 1
SCORE = 2
BOX = slice(3, 7)


class Outlined(NamedTuple):
    """How detections are matched with labelled objects, if not by their boxes."""

    overlaps: Likeness  # from rows of the table, and of all images' labelled objects
    has_outline: np.ndarray | bool = True  # a labelled object without one need not be found


def labelled_objects(truth: Truth) -> list[tuple[Sequence[float], dict[str, Any], list[int]]]:
    """Each one's row of class, box and crowd, its outline, and its image's width and height."""
    manifest = truth.manifest
    images = zip(manifest.boxes or (), manifest.outlines or (), manifest.sizes or (), strict=False)
    return [
        (box, outline, size)
        for boxes, outlines, size in images
        for box, outline in zip(boxes, outlines, strict=True)
    ]


def on_image(objects: Objects, frame: Sequence[float], *, clip: bool) -> Objects:
    """With boxes in fractions of the image, whose left, top, width and height are `frame`."""
    boxes = (objects.boxes - [*frame[:2], 0, 0]) / [*frame[2:], *frame[2:]]
    if clip:
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        boxes = from_corners(corners.clip(0, 1))
    return replace(objects, boxes=boxes)


def as_table(objects: Objects, row: int) -> np.ndarray:
    rows = np.full(len(objects.scores), row)
    return np.column_stack([rows, objects.labels, objects.scores, objects.boxes])


def objects_in(predictions: Predictions, image: int) -> Objects:
    """One image's objects. Their `rows` are those of the table."""
    table = predictions.decoded["detections"]
    rows = np.arange(*(bisect_left(table[:, ROW], each) for each in (image, image + 1)))
    return Objects(table[rows, BOX], table[rows, CLASS].astype(int), table[rows, SCORE], rows)


def _image_count(predictions: Predictions) -> int:
    # 0.1.0 stored no list of the images, but always the raw outputs.
    return len(predictions.decoded.get("images", next(iter(predictions.outputs.values()), ())))


def weights_lost_by_image(
    reference: Predictions, found: Predictions, likeness: Likeness | None
) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """For each of the reference's images: what each model's objects lose, and all weight."""
    return [
        weights_lost(objects_in(reference, image), objects_in(found, image), likeness)
        for image in range(_image_count(reference))
    ]


def image_sizes(predictions: Predictions) -> np.ndarray:
    """The width and height of each detection's image."""
    images = predictions.decoded["detections"][:, ROW].astype(int)
    return np.asarray(predictions.decoded["images"][images])
