"""COCO's matching of detections with labelled objects, by any overlap and in any number."""

from dataclasses import dataclass

import numba
import numpy as np

from narrowgauge.runner.readings.object_distance import Likeness

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Matches:
    """The detections, by class and then by falling score."""

    classes: np.ndarray
    images: np.ndarray
    scores: np.ndarray
    # By IoU threshold and detection: the labelled object that it finds or -1, and if it is ignored.
    found: np.ndarray
    ignored: np.ndarray


@numba.njit(cache=True)
def _assigned(overlaps: np.ndarray, counts: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """Each detection in turn takes the free object that it overlaps most. A crowd is always free.

    The objects that do not count come last, and are taken only if no other is.
    """
    found = np.full((len(IOU_THRESHOLDS), len(overlaps)), -1)
    for level in range(len(IOU_THRESHOLDS)):
        is_free = np.ones(len(counts), np.bool_)
        for index in range(len(overlaps)):
            best = -1
            least = IOU_THRESHOLDS[level]
            for row in range(len(counts)):
                if best >= 0 and counts[best] and not counts[row]:
                    break
                if is_free[row] and overlaps[index, row] >= least:
                    best = row
                    least = overlaps[index, row]
            if best >= 0:
                found[level, index] = best
                is_free[best] = is_crowd[best]
    return found


def match(
    labelled: np.ndarray, detections: np.ndarray, counts: np.ndarray, overlaps: Likeness
) -> Matches:
    """Labelled rows have image, class, box and crowd, and detections image, class, score, box.

    `counts` says whether each labelled object must be found.
    """
    images, classes, scores = detections[:, :3].T
    is_crowd = labelled[:, 6] != 0
    # One number for each class in each image.
    image_count = 1 + max(images.max(initial=0), labelled[:, 0].max(initial=0))
    groups, own_groups = (rows[:, 1] * image_count + rows[:, 0] for rows in (labelled, detections))
    order, own_order = np.lexsort((~counts, groups)), np.lexsort((-scores, own_groups))
    shared = np.intersect1d(groups, own_groups)
    bounds = [
        np.searchsorted(in_order, shared, side)
        for in_order in (groups[order], own_groups[own_order])
        for side in ("left", "right")
    ]
    found = np.full((len(IOU_THRESHOLDS), len(detections)), -1, np.int32)
    for start, stop, own_start, own_stop in np.transpose(bounds).tolist():
        rows, own = order[start:stop], own_order[own_start:own_stop]
        places = _assigned(np.ascontiguousarray(overlaps(own, rows)), counts[rows], is_crowd[rows])
        found[:, own] = np.where(places < 0, -1, rows[places])
    best_first = np.lexsort((images, -scores, classes))
    found = found[:, best_first]
    return Matches(
        classes=classes[best_first].astype(int),
        images=images[best_first].astype(int),
        scores=scores[best_first],
        found=found,
        ignored=np.append(~counts, False)[found],
    )
