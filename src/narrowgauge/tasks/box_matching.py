"""COCO's matching of detections with labelled boxes, compiled. It has no limit on their number."""

from dataclasses import dataclass

import numba
import numpy as np

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Matches:
    """The detections, by class and then by falling score, and the labelled objects."""

    classes: np.ndarray
    images: np.ndarray
    scores: np.ndarray
    # By IoU threshold and detection: the labelled object that it finds or -1, and if it is ignored.
    found: np.ndarray
    ignored: np.ndarray
    counts: np.ndarray  # whether each labelled object must be found


@numba.njit(cache=True)
def _overlap(found: np.ndarray, labelled: np.ndarray, is_crowd: bool) -> float:
    """The IoU of two boxes. With a crowd, it is the share of the detection that lies within."""
    width = min(found[0] + found[2], labelled[0] + labelled[2]) - max(found[0], labelled[0])
    height = min(found[1] + found[3], labelled[1] + labelled[3]) - max(found[1], labelled[1])
    if width <= 0 or height <= 0:
        return 0.0
    own = found[2] * found[3]
    shared = width * height
    return float(shared / (own if is_crowd else own + labelled[2] * labelled[3] - shared))


@numba.njit(cache=True)
def _match(
    boxes: np.ndarray, starts: np.ndarray, stops: np.ndarray, labelled: np.ndarray
) -> np.ndarray:
    """Each detection in turn takes the free box that it overlaps most, or else a crowd.

    Its candidates are the rows of `labelled` from its start to its stop, with the crowds last.
    """
    found = np.full((len(IOU_THRESHOLDS), len(boxes)), -1, np.int32)
    is_taken = np.zeros((len(IOU_THRESHOLDS), len(labelled)), np.bool_)
    for index in range(len(boxes)):
        for level in range(len(IOU_THRESHOLDS)):
            best = -1
            least = IOU_THRESHOLDS[level]
            for row in range(starts[index], stops[index]):
                is_crowd = labelled[row, 4] != 0
                if is_crowd and best >= 0 and labelled[best, 4] == 0:
                    break
                if is_crowd or not is_taken[level, row]:
                    overlap = _overlap(boxes[index], labelled[row], is_crowd)
                    if overlap >= least:
                        best = row
                        least = overlap
            if best >= 0:
                found[level, index] = best
                is_taken[level, best] = True
    return found


def match_boxes(labelled: np.ndarray, detections: np.ndarray, image_count: int) -> Matches:
    """Labelled rows have image, class, box and crowd, and detections image, class, score, box."""
    images, classes, scores = detections[:, :3].T
    detections = detections[np.lexsort((images, -scores, classes))]
    is_crowd = labelled[:, 6] != 0
    groups = labelled[:, 1] * image_count + labelled[:, 0]
    order = np.lexsort((is_crowd, groups))
    own = detections[:, 1] * image_count + detections[:, 0]
    starts = np.searchsorted(groups[order], own, "left")
    stops = np.searchsorted(groups[order], own, "right")
    places = _match(
        np.ascontiguousarray(detections[:, 3:7]), starts, stops, labelled[order, 2:7].copy()
    )
    found = np.append(order, -1).astype(np.int32)[places]
    return Matches(
        classes=detections[:, 1].astype(int),
        images=detections[:, 0].astype(int),
        scores=detections[:, 2],
        found=found,
        ignored=np.append(is_crowd, False)[found],
        counts=~is_crowd,
    )
