"""How far two models' detections in an image differ, whatever their order, and with no labels.

Each detection weighs its score squared, so that confident ones count most and the clutter of low
scores counts little. Detections of one class are paired. A pair keeps the smaller of its two
weights, times its likeness: the IoU of its boxes, or if that is less, the IoU of its masks or the
similarity of its keypoints. The error is the share of all weight that is not kept. It is 0 for the
same detections, and 1 if one model finds nothing.
"""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from .boxes import Objects, box_overlaps

# From the `rows` of some of the reference's objects and of the other's, to a matrix from 0 to 1.
Likeness = Callable[[np.ndarray, np.ndarray], np.ndarray]
# The share of its box that a person covers, which Ultralytics takes where no area is labelled.
AREA_SHARE = 0.53


def _pairs(worth: np.ndarray) -> list[tuple[int, int]]:
    """Rows and columns, each at most once, those that are worth most first."""
    firsts, seconds = np.nonzero(worth > 0)
    order = np.argsort(-worth[firsts, seconds], kind="stable")
    is_first_free = [True] * worth.shape[0]
    is_second_free = [True] * worth.shape[1]
    pairs = []
    for first, second in zip(firsts[order].tolist(), seconds[order].tolist()):
        if is_first_free[first] and is_second_free[second]:
            is_first_free[first] = is_second_free[second] = False
            pairs.append((first, second))
    return pairs


def weights_lost(
    before: Objects, after: Objects, likeness: Likeness | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """The weight that each side's objects lose, and all weight. A pair counts on the first side."""
    ours, theirs = (np.square(each.scores.astype(float)) for each in (before, after))
    whole = ours.sum() + theirs.sum()
    for label in np.intersect1d(before.labels, after.labels):
        own, other = (np.flatnonzero(each.labels == label) for each in (before, after))
        alike = box_overlaps(before.boxes[own], after.boxes[other])
        if likeness:
            alike = np.minimum(alike, likeness(before.rows[own], after.rows[other]))
        smaller = np.minimum.outer(ours[own], theirs[other])
        worth = smaller * alike
        for first, second in _pairs(worth):
            whole -= smaller[first, second]
            ours[own[first]] = max(ours[own[first]], theirs[other[second]]) - worth[first, second]
            theirs[other[second]] = 0
    return ours, theirs, float(whole)


def keypoint_similarities(
    before: np.ndarray, after: np.ndarray, boxes: np.ndarray, sigmas: Sequence[float]
) -> np.ndarray:
    """COCO's similarity of each of the first objects, whose `boxes` these are, with each other one.

    Keypoints are x, y and visibility. Each weighs its visibility, and loses as much as that moves.
    """
    areas = np.maximum(AREA_SHARE * boxes[:, 2:3] * boxes[:, 3:4], 1)
    kept, whole = np.zeros((2, len(before), len(after)))
    for point, sigma in enumerate(sigmas):
        ours, theirs = before[:, point].T[:, :, None], after[:, point].T[:, None]
        squares = np.square(ours[0] - theirs[0]) + np.square(ours[1] - theirs[1])
        near = np.exp(-squares / (8 * sigma**2 * areas))
        seen, seen_after = ours[2].clip(1e-3, 1), theirs[2].clip(1e-3, 1)
        kept += near * np.minimum(seen, seen_after)
        whole += np.maximum(seen, seen_after)
    return np.asarray(kept / whole)
