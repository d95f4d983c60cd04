"""COCO's average precision over many resamples of the images, from one matching of the boxes."""

import numba
import numpy as np

_RECALLS = np.linspace(0, 1, 101)


@numba.njit(cache=True, nogil=True)
def average_precisions(
    weights: np.ndarray,
    box_images: np.ndarray,
    images: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
) -> np.ndarray:
    """One class's average precision, by resample and IoU threshold.

    It is NaN where a resample has no box of the class. `images` has each detection's image, the
    best first. `hits` and `ignored` have a row of those detections for each threshold.
    """
    found = np.full((len(weights), len(hits)), np.nan)
    # Few detections meet a box at all. The others only need counting, once for all thresholds.
    matched = np.flatnonzero(hits.sum(axis=0) + ignored.sum(axis=0))
    last = matched[-1] + 1 if len(matched) else 0
    so_far = np.zeros(last, np.int64)
    for row in range(len(weights)):
        counts = weights[row]
        boxes = counts[box_images].sum()
        total = 0
        for place in range(last):
            total += counts[images[place]]
            so_far[place] = total
        for threshold in range(len(hits) if boxes else 0):
            best = np.zeros(len(_RECALLS))
            right = 0
            skipped = 0
            level = 0
            for index in matched:
                drawn = counts[images[index]]
                if ignored[threshold, index]:
                    skipped += drawn
                elif drawn and hits[threshold, index]:
                    right += drawn
                    while level + 1 < len(_RECALLS) and _RECALLS[level + 1] <= right / boxes:
                        level += 1
                    best[level] = max(best[level], right / (so_far[index] - skipped))
            for lower in range(level - 1, -1, -1):
                best[lower] = max(best[lower], best[lower + 1])
            found[row, threshold] = best.mean()
    return found
