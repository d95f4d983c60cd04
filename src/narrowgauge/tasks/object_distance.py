"""How far two models' detections differ, whatever their order, and with no labels.

Each detection weighs its score squared, so that confident ones count most and the clutter of low
scores counts little. Detections of one class are paired. A pair keeps the smaller of its two
weights, times its likeness: the IoU of its boxes or masks, or the similarity of its keypoints. The
error is the share of all weight that is not kept. It is 0 for the same detections, and 1 if one
model finds nothing.
"""

from collections.abc import Callable, Iterator

import numpy as np

# The columns of decoded detections. The box is in fractions of its image.
ROW = 0
CLASS = 1
SCORE = 2
BOX = slice(3, 7)
# From rows of the reference's detections and rows of the other's, to a matrix from 0 to 1.
Likeness = Callable[[np.ndarray, np.ndarray], np.ndarray]
MOST_COMPARED = 100  # in one image


def rows_by_image(detections: np.ndarray, images: int) -> Iterator[np.ndarray]:
    starts = np.searchsorted(detections[:, ROW], np.arange(images + 1))
    return (np.arange(starts[image], starts[image + 1]) for image in range(images))


def _best(detections: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows[np.argsort(-detections[rows, SCORE], kind="stable")[:MOST_COMPARED]])


def _kept_and_whole(
    before: np.ndarray, after: np.ndarray, alike: np.ndarray
) -> tuple[float, float]:
    """The weight that one image's pairs keep, and all of its weight, with each pair's once."""
    ours, theirs = np.square(before[:, SCORE]), np.square(after[:, SCORE])
    smaller = np.minimum.outer(ours, theirs)
    worth = smaller * alike * np.equal.outer(before[:, CLASS], after[:, CLASS])
    kept = 0.0
    whole = ours.sum() + theirs.sum()
    firsts, seconds = np.nonzero(worth > 0)
    order = np.argsort(-worth[firsts, seconds], kind="stable")
    is_first_free = [True] * len(before)
    is_second_free = [True] * len(after)
    for first, second in zip(firsts[order].tolist(), seconds[order].tolist(), strict=True):
        if is_first_free[first] and is_second_free[second]:
            is_first_free[first] = is_second_free[second] = False
            kept += worth[first, second]
            whole -= smaller[first, second]
    return kept, whole


def weights_lost(
    before: np.ndarray, after: np.ndarray, images: int, likeness: Likeness
) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the weight that is not kept, and all of its weight."""
    lost, wholes = np.zeros((2, images))
    pairs = zip(rows_by_image(before, images), rows_by_image(after, images), strict=True)
    for image, (ours, theirs) in enumerate(pairs):
        ours, theirs = _best(before, ours), _best(after, theirs)
        alike = likeness(ours, theirs) if len(ours) and len(theirs) else np.zeros(())
        kept, wholes[image] = _kept_and_whole(before[ours], after[theirs], alike)
        lost[image] = round(wholes[image] - kept, 9)
    return lost, wholes
