"""COCO's average precision, by pycocotools."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from narrowgauge.tasks.resampled_precision import average_precisions
from narrowgauge.tasks.settings import CONFIDENT_SCORE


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
        labelled: list[dict[str, Any]] = [
            {
                "image_id": image,
                "category_id": int(box[0]),
                "bbox": list(box[1:5]),
                "iscrowd": int(box[5]),
            }
            for image, boxes in enumerate(truth)
            for box in boxes
        ]
        found: list[dict[str, Any]] = [
            {"image_id": int(row[0]), "category_id": int(row[1]), "score": row[2], "bbox": row[3:]}
            for row in detections.tolist()
        ]
        if outlined:
            labelled = [{**a, **b} for a, b in zip(labelled, outlined.labelled, strict=True)]
            found = [{**a, **b} for a, b in zip(found, outlined.found, strict=True)]
        kind = outlined.kind if outlined else "bbox"
        counted = (e for e in labelled if not e["iscrowd"] and e.get("num_keypoints") != 0)
        self._labels = sorted({each["category_id"] for each in counted})
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(
                *(_coco(len(truth), self._labels, each) for each in (labelled, found)), kind
            )
            if outlined and outlined.sigmas is not None:
                evaluation.params.kpt_oks_sigmas = outlined.sigmas
            evaluation.params.areaRng = [[0, np.inf]]
            evaluation.params.areaRngLbl = ["all"]
            evaluation.params.maxDets = [20 if kind == "keypoints" else 100]  # COCO's limits
            evaluation.evaluate()
            evaluation.accumulate()
        self._curves = evaluation.eval
        self._box_count = len(labelled)
        self._matches: dict[int, list[dict[str, Any]]] = {label: [] for label in self._labels}
        for each in filter(None, evaluation.evalImgs):
            self._matches[each["category_id"]].append(each)

    def by_class(self) -> dict[str, np.ndarray]:
        """`map`, `map50` and `recall` (at an IoU of 0.5) in percent, for each class with boxes."""
        precision = self._curves["precision"][..., 0, 0].mean(axis=1)  # by IoU threshold and class
        return {
            "class": np.array(self._labels),
            "map": 100 * precision.mean(axis=0),
            "map50": 100 * precision[0],
            "recall": 100 * self._curves["recall"][0, :, 0, 0],
        }

    def found_boxes(self) -> np.ndarray:
        """For each labelled box, whether a confident detection has an IoU of 0.5 with it."""
        found = np.zeros(1 + self._box_count, bool)  # ids start at 1, and 0 stands for no match
        for matches in self._matches.values():
            for each in matches:
                sure = (np.array(each["dtScores"]) >= CONFIDENT_SCORE) & ~each["dtIgnore"][0]
                found[each["dtMatches"][0][sure].astype(int)] = True
        return found[1:]

    def resampled(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The mAP and mAP50 of each row of `weights`, which says how often each image counts."""
        classes = []
        for matches in self._matches.values():
            images = [each["image_id"] for each in matches]
            box_images = np.repeat(images, [(each["gtIgnore"] == 0).sum() for each in matches])
            sources = np.repeat(images, [len(each["dtScores"]) for each in matches])
            scores, hits, ignored = (
                np.concatenate([each[key] for each in matches], axis=-1)
                for key in ("dtScores", "dtMatches", "dtIgnore")
            )
            order = np.argsort(-scores, kind="stable")
            flags = (np.ascontiguousarray(each[:, order], bool) for each in (hits, ignored))
            classes.append(average_precisions(weights, box_images, sources[order], *flags))
        means = 100 * np.ma.masked_invalid(classes).mean(axis=0).filled(np.nan)
        return {"map": means.mean(axis=1), "map50": means[:, 0]}
