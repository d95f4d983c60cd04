"""Boxes, how they overlap, and choosing among a detector's candidates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

import numpy as np


@dataclass(frozen=True)
class Objects:
    """What a detector finds in one image, a row each."""

    boxes: np.ndarray  # left, top, width and height
    labels: np.ndarray
    scores: np.ndarray
    rows: np.ndarray  # where each is in the outputs, which may have its mask or keypoints there

    def only(self, some: np.ndarray) -> Objects:
        return Objects(self.boxes[some], self.labels[some], self.scores[some], self.rows[some])

    def best(self, count: int | None) -> Objects:
        """Those with the highest scores, in the order that they had."""
        return self.only(np.sort(np.argsort(-self.scores, kind="stable")[:count]))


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


def pixels_within(start: float, length: float, side: int) -> np.ndarray:
    """The pixels whose centres lie in a box, along one axis. The box is in fractions."""
    centres = (np.arange(side) + 0.5) / side
    return np.flatnonzero((centres >= start) & (centres < start + length))


def suppress(boxes: np.ndarray, limit: float) -> list[int]:
    """Greedy NMS over (left, top, width, height) rows, the best first. Returns the rows kept."""
    left, top, width, height = boxes.T
    right, bottom, areas = left + width, top + height, width * height
    kept = []
    rest = np.arange(len(boxes))
    while rest.size > 1:
        best, rest = rest[0], rest[1:]
        kept.append(int(best))
        across = np.minimum(right[best], right[rest]) - np.maximum(left[best], left[rest])
        down = np.minimum(bottom[best], bottom[rest]) - np.maximum(top[best], top[rest])
        shared = np.maximum(across, 0) * np.maximum(down, 0)
        rest = rest[shared <= limit * (areas[best] + areas[rest] - shared)]
    return kept + list(map(int, rest))


def chosen(
    objects: Objects,
    nms: Callable[[Objects], list[int]] | None,
    most_per_class: int | None = None,
    most_per_image: int | None = None,
) -> Objects:
    """The objects that count: by class, and the best of each class first."""
    kept = [np.empty(0, int)]
    for label in np.unique(objects.labels):
        own = np.flatnonzero(objects.labels == label)
        own = own[np.argsort(-objects.scores[own], kind="stable")]
        if nms is not None:
            own = own[nms(objects.only(own))]
        kept.append(own[:most_per_class])
    return objects.only(np.concatenate(kept)).best(most_per_image)
