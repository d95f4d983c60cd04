"""The keypoints and masks of a detector's objects."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from .boxes import Objects, pixels_within
from .detections import DetectionReading
from .formulas import EXTRAS, are_scores
from .object_distance import Likeness, keypoint_similarities
from .reading import Arrays

_MOST_ANSWER_SIDE = 160  # of a mask


@dataclass(frozen=True)
class PoseReading(DetectionReading):
    sigmas: list[float] = field(default_factory=list)  # how far each keypoint may stray
    keypoint_width: int = 3

    def keypoints(self, sample: Arrays, rows: np.ndarray | slice) -> np.ndarray:
        """Each keypoint's x and y in pixels of the input, and its visibility."""
        count, width = len(self.sigmas), self.keypoint_width
        values = sample[EXTRAS][rows]
        points = np.ones((len(values), count, 3), np.float32)
        points[..., :width] = values.reshape(-1, count, width)
        return points

    def outlines(self, sample: Arrays, inputs: Arrays, objects: Objects) -> Arrays:
        return {"keypoints": self.keypoints(sample, objects.rows)}

    def outline_values(self, sample: Arrays) -> dict[str, np.ndarray]:
        return {"the keypoints": sample[EXTRAS]}

    def likeness(self, expected: Arrays, found: Arrays) -> Likeness:
        before, after = expected["keypoints"], found["keypoints"]
        return lambda ours, theirs: keypoint_similarities(
            before[ours], after[theirs], expected["boxes"][ours], self.sigmas
        )


@dataclass(frozen=True)
class MaskReading(DetectionReading):
    """YOLO's masks: each object's coefficients mix some prototypes, and its box cuts the result."""

    planes: str = ""  # the output
    is_channels_last: bool = False

    def stack(self, sample: Arrays) -> np.ndarray:
        """As (plane, row, column)."""
        stack = sample[self.planes]
        return stack.transpose(2, 0, 1) if self.is_channels_last else stack

    def logits(self, sample: Arrays, row: int) -> np.ndarray:
        """A plane over the whole input, which is above zero on the object in this row."""
        return np.tensordot(np.ascontiguousarray(sample[EXTRAS][row]), self.stack(sample), 1)

    def bounds(self, box: np.ndarray) -> np.ndarray:
        """The box that an object's mask is cut to. Both are in fractions."""
        return box

    def mark(self, marks: Arrays, objects: Objects) -> None:
        super().mark(marks, objects)
        marks[self.planes][...] = len(objects.rows) > 0

    def outlines(self, sample: Arrays, inputs: Arrays, objects: Objects) -> Arrays:
        step = math.ceil(max(self.stack(sample).shape[1:]) / _MOST_ANSWER_SIDE)
        height, width = self.stack(sample)[0, ::step, ::step].shape
        masks = np.zeros((len(objects.rows), height, width), bool)
        boxes = objects.boxes / np.tile(self.input_size(inputs), 2)
        for mask, row, box in zip(masks, objects.rows, boxes):
            left, top, across, down = self.bounds(box)
            inside = np.ix_(pixels_within(top, down, height), pixels_within(left, across, width))
            mask[inside] = self.logits(sample, row)[::step, ::step][inside] > 0
        return {"masks": np.packbits(masks.reshape(len(masks), height * width), axis=1)}

    def outline_values(self, sample: Arrays) -> dict[str, np.ndarray]:
        return {"the prototypes": self.stack(sample), "the mask coefficients": sample[EXTRAS]}

    def likeness(self, expected: Arrays, found: Arrays) -> Likeness:
        def overlaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            first, second = (
                np.unpackbits(masks, axis=1).astype(np.float32)
                for masks in (expected["masks"][ours], found["masks"][theirs])
            )
            shared = first @ second.T
            union = np.add.outer(first.sum(axis=1), second.sum(axis=1)) - shared
            return np.where(union > 0, shared / np.maximum(union, 1), 1)

        return overlaps


@dataclass(frozen=True)
class QueryMaskReading(MaskReading):
    """A DETR's masks: a plane of logits or probabilities for each query, which no box cuts."""

    def logits(self, sample: Arrays, row: int) -> np.ndarray:
        plane = self.stack(sample)[row].astype(np.float32)
        return np.asarray(plane - 0.5 if are_scores(plane) else plane)

    def bounds(self, box: np.ndarray) -> np.ndarray:
        return np.array([0, 0, 1, 1])

    def mark(self, marks: Arrays, objects: Objects) -> None:
        DetectionReading.mark(self, marks, objects)
        self.stack(marks)[objects.rows] = True

    def outline_values(self, sample: Arrays) -> dict[str, np.ndarray]:
        return {"the masks": self.stack(sample)}
