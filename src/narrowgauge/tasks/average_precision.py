"""COCO's average precision, of boxes or of anything else that detections are matched by."""

from collections.abc import Sequence

import numpy as np
from pycocotools.mask import iou

from narrowgauge.runner.parallel import ordered_map
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE
from narrowgauge.tasks.detected import BOX, Outlined
from narrowgauge.tasks.matching import match
from narrowgauge.tasks.resampled_precision import average_precisions


class Matching:
    """Detections matched with labelled boxes.

    `truth` has each image's boxes, and `detections` are rows of image, class, score and box. Boxes
    are fractions of their image, which gives the same IoU as pixels do.
    """

    def __init__(
        self,
        truth: Sequence[Sequence[Sequence[float]]],
        detections: np.ndarray,
        outlined: Outlined | None = None,
    ) -> None:
        rows = [(image, *box[:6]) for image, boxes in enumerate(truth) for box in boxes]
        labelled = np.array(rows, float).reshape(-1, 7)
        detections = np.asarray(detections, float).reshape(-1, 7)
        self._image_count = len(truth)

        def box_overlaps(own: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return np.asarray(iou(detections[own, BOX], labelled[rows, 2:6], labelled[rows, 6]))

        overlaps, has_outline = outlined or Outlined(box_overlaps)
        self._counts = (labelled[:, 6] == 0) & has_outline
        self._matches = match(labelled, detections, self._counts, overlaps)
        self._box_images, self._box_classes = labelled[self._counts, :2].astype(int).T
        self._labels, self._box_counts = np.unique(self._box_classes, return_counts=True)

    def _precisions(self, weights: np.ndarray) -> np.ndarray:
        """The average precision by class, row of `weights` and IoU threshold."""
        matches = self._matches

        def of_class(label: int) -> np.ndarray:
            own = slice(*np.searchsorted(matches.classes, [label, label + 1]))
            box_images = self._box_images[self._box_classes == label]
            flags = (
                np.ascontiguousarray(each)
                for each in (matches.found[:, own] >= 0, matches.ignored[:, own])
            )
            return average_precisions(weights, box_images, matches.images[own], *flags)

        return np.asarray(100 * np.array(list(ordered_map(of_class, self._labels))))

    def by_class(self) -> dict[str, np.ndarray]:
        """`map`, `map50` and `recall` (at an IoU of 0.5) in percent, for each class with boxes."""
        matches = self._matches
        precisions = self._precisions(np.ones((1, self._image_count), np.uint8))[:, 0]
        hits = matches.classes[(matches.found[0] >= 0) & ~matches.ignored[0]]
        hit_counts = np.bincount(np.searchsorted(self._labels, hits), minlength=len(self._labels))
        return {
            "class": self._labels,
            "map": precisions.mean(axis=1),
            "map50": precisions[:, 0],
            "recall": 100 * hit_counts / self._box_counts,
            "samples": self._box_counts,
        }

    def found_boxes(self) -> np.ndarray:
        """For each labelled box, whether a confident detection has an IoU of 0.5 with it."""
        matches = self._matches
        is_sure = (matches.scores >= CONFIDENT_SCORE) & ~matches.ignored[0]
        return np.isin(np.arange(len(self._counts)), matches.found[0, is_sure])

    def resampled(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The mAP and mAP50 of each row of `weights`, which says how often each image counts."""
        means = np.ma.masked_invalid(self._precisions(weights)).mean(axis=0).filled(np.nan)
        return {"map": means.mean(axis=1), "map50": means[:, 0]}
