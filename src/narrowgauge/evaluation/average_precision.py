"""COCO's average precision, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def _coco(images: int, labels: Sequence[int], annotations: list[dict[str, Any]]) -> Any:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in labels],
        "annotations": [
            {**each, "id": number, "area": each["bbox"][2] * each["bbox"][3]}
            for number, each in enumerate(annotations, 1)
        ],
    }
    coco.createIndex()
    return coco


def by_class(truth: Sequence[Sequence[Sequence[float]]], detections: np.ndarray) -> pd.DataFrame:
    """`map`, `map50` and `recall` (at an IoU of 0.5) in percent, for each class that has boxes.

    `truth` has each image's boxes, and `detections` are rows of image, class, score and box. Boxes
    are fractions of their image, which gives the same IoU as pixels do.
    """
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
    found = [
        {"image_id": int(row[0]), "category_id": int(row[1]), "score": row[2], "bbox": row[3:]}
        for row in detections.tolist()
    ]
    labels = sorted({each["category_id"] for each in labelled if not each["iscrowd"]})
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            *(_coco(len(truth), labels, each) for each in (labelled, found)), "bbox"
        )
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, np.inf]], ["all"]
        evaluation.params.maxDets = [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0].mean(axis=1)  # by IoU threshold and class
    columns = {
        "map": precision.mean(axis=0),
        "map50": precision[0],
        "recall": evaluation.eval["recall"][0, :, 0, 0],
    }
    return 100 * pd.DataFrame(columns, index=pd.Index(labels, name="class"))
