"""From a YOLO output to boxes on the original image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from narrowgauge.common.bounded import Count
from narrowgauge.common.errors import NarrowgaugeError

Fraction = Annotated[float, Interval(ge=0, le=1)]
# From this score on, a person would count a box as found. mAP does not use it.
CONFIDENT_SCORE = 0.25


@dataclass(frozen=True)
class DetectionSettings:
    layout: Literal["auto", "yolov5", "yolov8"] = "auto"
    least_score: Fraction = 0.005
    nms_iou: Fraction = 0.45
    most_per_class: Count = 100


def _boxes_and_scores(output: np.ndarray, layout: str) -> tuple[np.ndarray, np.ndarray]:
    if output.ndim == 2 and layout == "auto":  # there are more boxes than classes
        layout = "yolov5" if output.shape[0] > output.shape[1] else "yolov8"
    rows = output if layout == "yolov5" else output.T
    if output.ndim != 2 or rows.shape[1] < (6 if layout == "yolov5" else 5):
        raise NarrowgaugeError(
            f"The output has the shape {output.shape} for one image, and a detector's is (boxes, "
            "5 + classes) as in YOLOv5, or (4 + classes, boxes) as in YOLOv8. Set model.output and "
            "detection.layout, or use dataset=images to compare raw outputs."
        )
    scores = rows[:, 4:5] * rows[:, 5:] if layout == "yolov5" else rows[:, 4:]
    return rows[:, :4].astype(np.float64), scores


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


def detect(output: np.ndarray, frame: Sequence[float], settings: DetectionSettings) -> np.ndarray:
    """Rows of class, score, left, top, width and height, the last four as fractions of the image.

    `frame` is the left, top, width and height of the whole image in the model's input.
    """
    boxes, scores = _boxes_and_scores(output, settings.layout)
    boxes[:, :2] -= boxes[:, 2:] / 2 + frame[:2]
    boxes /= [*frame[2:], *frame[2:]]
    # An untrained cell's Exp may overflow, which is harmless unless the cell has a score.
    usable = (scores > settings.least_score) & np.isfinite(boxes).all(axis=1, keepdims=True)
    found = [np.empty((0, 6))]
    for label in np.flatnonzero(usable.any(axis=0)):
        rows = np.flatnonzero(usable[:, label])
        rows = rows[np.argsort(-scores[rows, label], kind="stable")]
        rows = rows[suppress(boxes[rows], settings.nms_iou, settings.most_per_class)]
        found.append(np.column_stack([np.full(len(rows), label), scores[rows, label], boxes[rows]]))
    return np.concatenate(found)
