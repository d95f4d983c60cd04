"""COCO's average precision. pycocotools matches masks and keypoints, and `box_matching` boxes."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from narrowgauge.common.parallel import ordered_map
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE
from narrowgauge.tasks.box_matching import Matches, match_boxes
from narrowgauge.tasks.resampled_precision import average_precisions


def _coco(images: int, labels: Sequence[int], annotations: list[dict[str, Any]]) -> Any:
    coco = COCO()
    coco.dataset = {
        # Masks come as run lengths, which have their own size.
        "images": [{"id": image, "width": 0, "height": 0} for image in range(images)],
        "categories": [{"id": label} for label in labels],
        "annotations": [
            {"id": number, "area": each["bbox"][2] * each["bbox"][3], **each}
            for number, each in enumerate(annotations, 1)
        ],
    }
    coco.createIndex()
    return coco


@dataclass(frozen=True)
class Outlined:
    """Masks or keypoints to match by, as COCO's keys for each labelled and each found object."""

    kind: Literal["segm", "keypoints"]
    labelled: Sequence[Mapping[str, Any]]
    found: Sequence[Mapping[str, Any]]
    sigmas: np.ndarray | None = None  # how far each keypoint may stray


def _match_outlines(
    labelled: np.ndarray, detections: np.ndarray, image_count: int, outlined: Outlined
) -> Matches:
    truths = [
        {
            "image_id": int(row[0]),
            "category_id": int(row[1]),
            "bbox": row[2:6],
            "iscrowd": int(row[6]),
        }
        | dict(outline)
        for row, outline in zip(labelled.tolist(), outlined.labelled, strict=True)
    ]
    answers = [
        {"image_id": int(row[0]), "category_id": int(row[1]), "score": row[2], "bbox": row[3:]}
        | dict(outline)
        for row, outline in zip(detections.tolist(), outlined.found, strict=True)
    ]
    counts = np.array([not each["iscrowd"] and each.get("num_keypoints") != 0 for each in truths])
    labels = np.unique(labelled[counts, 1]).astype(int).tolist()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            *(_coco(image_count, labels, each) for each in (truths, answers)), outlined.kind
        )
        if outlined.sigmas is not None:
            evaluation.params.kpt_oks_sigmas = outlined.sigmas
        evaluation.params.areaRng = [[0, np.inf]]
        evaluation.params.maxDets = [len(answers)]  # COCO's limits would cut crowded images short
        evaluation.evaluate()
    groups = list(filter(None, evaluation.evalImgs))
    rows, found, ignored = (
        np.concatenate([each[key] for each in groups], axis=-1).astype(int)
        for key in ("dtIds", "dtMatches", "dtIgnore")
    )
    # Its ids start at 1, and 0 stands for no match.
    images, classes, scores = detections[rows - 1, :3].T
    order = np.lexsort((-scores, classes))
    return Matches(
        classes=classes[order].astype(int),
        images=images[order].astype(int),
        scores=scores[order],
        found=found[:, order] - 1,
        ignored=ignored[:, order] != 0,
        counts=counts,
    )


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
        if outlined:
            self._matches = _match_outlines(labelled, detections, len(truth), outlined)
        else:
            self._matches = match_boxes(labelled, detections, len(truth))
        self._box_images, self._box_classes = labelled[self._matches.counts, :2].astype(int).T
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
        return np.isin(np.arange(len(matches.counts)), matches.found[0, is_sure])

    def resampled(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The mAP and mAP50 of each row of `weights`, which says how often each image counts."""
        means = np.ma.masked_invalid(self._precisions(weights)).mean(axis=0).filled(np.nan)
        return {"map": means.mean(axis=1), "map50": means[:, 0]}
