"""Choosing among a detector's candidates, and mapping them back to the original image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from narrowgauge.tasks.settings import DetectionSettings

# 0.1.0 read these, and did not clip their boxes.
_NOT_CLIPPED = ("yolov5", "yolov8")


@dataclass(frozen=True)
class Objects:
    """What a detector finds in one image, a row each."""

    boxes: np.ndarray  # left, top, width and height
    labels: np.ndarray
    scores: np.ndarray
    extras: np.ndarray  # what else the model gives each, such as keypoints

    @classmethod
    def of_each_class(
        cls, boxes: np.ndarray, scores: np.ndarray, extras: np.ndarray, least_score: float
    ) -> "Objects":
        """An object for every class of every box that is above the least score."""
        rows, labels = np.nonzero(scores > least_score)
        return cls(boxes[rows], labels, scores[rows, labels], extras[rows])

    def only(self, rows: np.ndarray | Sequence[int]) -> "Objects":
        return Objects(self.boxes[rows], self.labels[rows], self.scores[rows], self.extras[rows])


def from_centres(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(float)
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])


def from_corners(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(float)
    return np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:] - boxes[:, :2], 0)])


def box_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each of the first boxes with each of the second."""
    # A column at a time, since NumPy is slow along an axis of two.
    a, b = first.T[:, :, None], second.T[:, None]
    width = np.minimum(a[0] + a[2], b[0] + b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[1] + a[3], b[1] + b[3]) - np.maximum(a[1], b[1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    union = a[2] * a[3] + b[2] * b[3] - shared
    is_same = (a == b).all(axis=0)  # also if it has no area
    return np.where(is_same, 1, shared / np.where(union > 0, union, 1))


def suppress(boxes: np.ndarray, limit: float, most: int) -> list[int]:
    """Greedy NMS over (left, top, width, height) rows, the best first. Returns the rows kept."""
    starts = boxes[:, :2]
    ends = boxes[:, :2] + boxes[:, 2:]
    areas = boxes[:, 2] * boxes[:, 3]
    kept: list[int] = []
    left = np.arange(len(boxes))
    while left.size and len(kept) < most:
        best = left[0]
        left = left[1:]
        kept.append(int(best))
        sides = np.minimum(ends[best], ends[left]) - np.maximum(starts[best], starts[left])
        shared = np.maximum(sides, 0).prod(axis=1)
        left = left[shared <= limit * (areas[best] + areas[left] - shared)]
    return kept


def chosen(objects: Objects, settings: DetectionSettings, *, needs_nms: bool) -> Objects:
    """The objects that count: by class, and the best of each class first."""
    # An untrained cell's Exp may overflow, which is harmless unless the cell has a score.
    is_usable = (objects.scores > settings.least_score) & np.isfinite(objects.boxes).all(axis=1)
    objects = objects.only(is_usable & (objects.labels >= 0))
    kept = [np.empty(0, int)]
    for label in np.unique(objects.labels):
        rows = np.flatnonzero(objects.labels == label)
        rows = rows[np.argsort(-objects.scores[rows], kind="stable")]
        if needs_nms:
            rows = rows[suppress(objects.boxes[rows], settings.nms_iou, settings.most_per_class)]
        kept.append(rows[: settings.most_per_class])
    objects = objects.only(np.concatenate(kept))
    best = np.argsort(-objects.scores, kind="stable")[: settings.most_per_image]
    return objects.only(np.sort(best))


def on_image(objects: Objects, frame: Sequence[float], settings: DetectionSettings) -> Objects:
    """With boxes in fractions of the image, whose left, top, width and height are `frame`."""
    boxes = (objects.boxes - [*frame[:2], 0, 0]) / [*frame[2:], *frame[2:]]
    clips = settings.layout not in _NOT_CLIPPED if settings.clip is None else settings.clip
    if clips:
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        boxes = from_corners(corners.clip(0, 1))
    return replace(objects, boxes=boxes)
