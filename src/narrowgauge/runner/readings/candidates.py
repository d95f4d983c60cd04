"""From a detector's decoded rows to the objects that have a score."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .boxes import Objects, from_corners
from .formulas import CORNERS, LABELS, SCORES
from .reading import Arrays

# Which of a row's classes count: all, only its best, or those among the image's best scores, of
# which as many count as there are rows.
Counted = Literal["all", "best of the row", "best of the image"]
# A broken head may give every class to every box, which would take NMS minutes for an image. So
# beside each box's best class, which always counts, only this many others do.
_MOST_SECOND_CLASSES = 10_000


def boxes_in(parts: Arrays, rows: np.ndarray | slice) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return from_corners(parts[CORNERS][rows])


def candidates(parts: Arrays, least_score: float, counted: Counted) -> Objects:
    scores = parts[SCORES]
    is_counted = scores > least_score
    if counted == "best of the row":
        is_counted &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    rows, columns = np.nonzero(is_counted)
    labels = parts[LABELS][rows, 0] if LABELS in parts else columns
    found = Objects(boxes_in(parts, rows), labels, scores[rows, columns], rows)
    is_finite = np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)
    found = found.only(is_finite & (labels >= 0))
    if counted == "best of the image":
        return found.best(len(scores))
    if len(found.rows) <= _MOST_SECOND_CLASSES:
        return found
    order = np.argsort(-found.scores, kind="stable")
    _, firsts = np.unique(found.rows[order], return_index=True)
    seconds = np.delete(order, firsts)[:_MOST_SECOND_CLASSES]
    return found.only(np.union1d(order[firsts], seconds))
