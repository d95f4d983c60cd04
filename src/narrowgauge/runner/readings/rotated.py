"""Rotated boxes: their corners, how they overlap, and NMS among them.

Corners are arrays of (box, 4, 2), in order around each box.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .boxes import Objects
from .candidates import boxes_in
from .detections import DetectionReading
from .formulas import EXTRAS
from .object_distance import Likeness
from .reading import Arrays

_AROUND = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_BLOCK = 64  # NMS compares this many boxes with the rest at once
_TINY = 1e-9


def turned(boxes: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """The corners of (left, top, width, height) rows, turned clockwise about their centres."""
    across, down = (_AROUND * boxes[:, None, 2:]).transpose(2, 0, 1)
    cos, sin = np.cos(radians)[:, None], np.sin(radians)[:, None]
    offsets = np.stack([across * cos - down * sin, across * sin + down * cos], axis=2)
    return np.asarray(boxes[:, None, :2] + boxes[:, None, 2:] / 2 + offsets)


def upright_boxes(corners: np.ndarray) -> np.ndarray:
    """The left, top, width and height of what each covers."""
    return np.hstack([corners.min(axis=1), np.ptp(corners, axis=1)])


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])


def _areas(corners: np.ndarray) -> np.ndarray:
    diagonals = corners[:, 2:] - corners[:, :2]
    return np.asarray(np.abs(_cross(diagonals[:, 0], diagonals[:, 1])) / 2)


def _area_in_unit_square(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of polygons, by Green's theorem: along each edge, the mean x within 0 to 1 times its rise."""
    next_x, next_y = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1)
    slope = (next_x - x) / np.where(np.abs(next_y - y) > _TINY, next_y - y, np.inf)
    bottom, top = y.clip(0, 1), next_y.clip(0, 1)
    start, end = x + slope * (bottom - y), x + slope * (top - y)
    low, high = np.minimum(start, end), np.maximum(start, end)
    within = high.clip(0, 1) - low.clip(0, 1)
    beyond = np.maximum(high, 1) - np.maximum(low, 1)
    middle = (high.clip(0, 1) + low.clip(0, 1)) / 2
    span = high - low
    mean = np.where(span > _TINY, (within * middle + beyond) / np.maximum(span, _TINY), middle)
    return np.asarray(np.abs((mean * (top - bottom)).sum(axis=1)))


def _shared_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each pair, measured where the first is the unit square."""
    along, beside = (boxes[:, [corner]] - boxes[:, :1] for corner in (1, 3))
    scale = _cross(along, beside)
    divisor = np.where(scale == 0, np.inf, scale)
    points = others - boxes[:, :1]
    x, y = _cross(points, beside) / divisor, _cross(along, points) / divisor
    return np.asarray(_area_in_unit_square(x, y) * np.abs(scale[:, 0]))


def rotated_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The IoU of each box with each of the others.

    The boxes may be stretched, as in fractions of an image. The others may have any four corners.
    """
    boxes, others = boxes.astype(float), others.astype(float)
    is_near = np.ones((len(boxes), len(others)), bool)
    for axis in (0, 1):
        ours, theirs = boxes[..., axis], others[..., axis]
        is_near &= ours.min(axis=1)[:, None] <= theirs.max(axis=1)
        is_near &= ours.max(axis=1)[:, None] >= theirs.min(axis=1)
    rows, columns = np.nonzero(is_near)
    first, second = boxes[rows], others[columns]
    shared = _shared_areas(first, second)
    union = _areas(first) + _areas(second) - shared
    is_same = (first == second).all(axis=(1, 2))  # also if it has no area
    overlaps = np.zeros(is_near.shape)
    overlaps[rows, columns] = np.where(is_same, 1, shared / np.where(union > 0, union, 1))
    return overlaps


def suppress_rotated(corners: np.ndarray, limit: float) -> list[int]:
    """Greedy NMS, the best first. Returns the rows kept."""
    kept = []
    rest = np.arange(len(corners))
    while rest.size:
        block = rest[:_BLOCK]
        covers = rotated_overlaps(corners[block], corners[rest]) > limit
        is_covered = np.zeros(len(rest), bool)
        for place, row in enumerate(block.tolist()):
            if not is_covered[place]:
                kept.append(row)
                is_covered |= covers[place]
        rest = rest[_BLOCK:][~is_covered[_BLOCK:]]
    return kept


@dataclass(frozen=True)
class OrientedReading(DetectionReading):
    """A row's one extra is its angle. An object's box is the upright one around its corners."""

    def shapes(self, sample: Arrays, rows: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return turned(boxes_in(sample, rows), sample[EXTRAS][rows, 0].astype(float))

    def overlaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return rotated_overlaps(first, second)

    def survivors(self, sample: Arrays, objects: Objects, limit: float) -> list[int]:
        return suppress_rotated(self.shapes(sample, objects.rows), limit)

    def candidates(self, sample: Arrays, least_score: float) -> Objects:
        found = super().candidates(sample, least_score)
        boxes = upright_boxes(self.shapes(sample, found.rows))
        return replace(found, boxes=boxes).only(np.isfinite(boxes).all(axis=1))

    def outlines(self, sample: Arrays, inputs: Arrays, objects: Objects) -> Arrays:
        return {"corners": self.shapes(sample, objects.rows).astype(np.float32)}

    def likeness(self, expected: Arrays, found: Arrays) -> Likeness:
        before, after = expected["corners"], found["corners"]
        return lambda ours, theirs: rotated_overlaps(before[ours], after[theirs])
