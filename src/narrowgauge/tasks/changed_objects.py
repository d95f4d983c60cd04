"""Which object of an image to show on the page, and each model's answer for it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from narrowgauge.tasks.boxes import box_overlaps
from narrowgauge.tasks.object_distance import BOX, CLASS, ROW, SCORE
from narrowgauge.tasks.settings import CONFIDENT_SCORE

_LEAST_OVERLAP = 0.3
_FOUND_OVERLAP = 0.5
_NONE = np.empty(0, int)


def _rows_of(detections: np.ndarray, image: int) -> np.ndarray:
    return np.arange(
        bisect_left(detections[:, ROW], image), bisect_right(detections[:, ROW], image)
    )


def answer_for(detections: np.ndarray, image: int, box: Sequence[float], label: int) -> np.ndarray:
    """The row of the detection that best answers for an object, in an array that may be empty.

    That is a confident one of its class; or else the one on the object with the highest score.
    """
    rows = _rows_of(detections, image)
    overlaps = box_overlaps(np.array([box], float), detections[rows, BOX])[0]
    scores = detections[rows, SCORE]
    is_right = (detections[rows, CLASS] == label) & (overlaps >= _FOUND_OVERLAP)
    merits = np.where(is_right & (scores >= CONFIDENT_SCORE), 1, 0) + scores * overlaps
    is_near = overlaps >= _LEAST_OVERLAP
    return rows[[np.where(is_near, merits, -1).argmax()]] if is_near.any() else _NONE


def most_changed(before: np.ndarray, after: np.ndarray, image: int) -> np.ndarray:
    """The detection, of either model, whose weight the other model keeps least of."""
    ours, theirs = (each[_rows_of(each, image)] for each in (before, after))
    kept = np.minimum.outer(ours[:, SCORE], theirs[:, SCORE]) ** 2
    kept *= box_overlaps(ours[:, BOX], theirs[:, BOX]) * np.equal.outer(
        ours[:, CLASS], theirs[:, CLASS]
    )
    both = np.concatenate([ours, theirs])
    best_kept = np.concatenate([kept.max(axis=1, initial=0), kept.max(axis=0, initial=0)])
    return np.asarray(both[(both[:, SCORE] ** 2 - best_kept).argmax()])
