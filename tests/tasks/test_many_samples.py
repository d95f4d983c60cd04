"""The quick ways to score large sets, against the plain ones."""

import numpy as np
import pytest
from predicted import manifest_for, predicted, scored
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from narrowgauge.data.labels.outlines import encoded_mask
from narrowgauge.evaluation.predictions import Predictions, packed
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.average_precision import Matching
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation
from narrowgauge.tasks.pose import Pose


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def coco(rows, images):
    found = COCO()
    found.dataset = {
        "images": [{"id": image, "width": 0, "height": 0} for image in range(images)],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [{"id": n, "area": 1, **row} for n, row in enumerate(rows, 1)],
    }
    found.createIndex()
    return found


@pytest.mark.parametrize("seed", range(8))
def test_map_is_that_of_pycocotools(seed):
    """On a coarse grid, so that scores and overlaps tie. Some images have over 100 of a class."""
    random = np.random.default_rng(seed)

    def box():
        return [*random.integers(0, 4, 2).tolist(), *random.integers(3, 7, 2).tolist()]

    truth = [
        [(random.integers(3), *box(), random.random() < 0.15) for _ in range(random.integers(9))]
        for _ in range(12)
    ]
    rows = [
        (image, random.integers(3), random.integers(1, 20) / 20, *box())
        for image in range(12)
        for _ in range(random.choice([0, 5, 20, 400]))
    ]
    labelled = [
        {"image_id": image, "category_id": int(row[0]), "bbox": [*row[1:5]], "iscrowd": int(row[5])}
        for image, boxes in enumerate(truth)
        for row in boxes
    ]
    found = [
        {"image_id": row[0], "category_id": int(row[1]), "score": row[2], "bbox": [*row[3:]]}
        for row in rows
    ]
    evaluation = COCOeval(coco(labelled, 12), coco(found, 12), "bbox")
    evaluation.params.maxDets = [len(rows)]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = 100 * evaluation.eval["precision"][..., 0, -1].mean(axis=1)
    ours = Matching(truth, np.array(rows, float)).by_class()
    np.testing.assert_allclose(ours["map"], precision.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(ours["map50"], precision[0], atol=1e-6)
    np.testing.assert_allclose(ours["recall"], 100 * evaluation.eval["recall"][0, :, 0, -1])


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_many_classes_keep_exact_accuracy_and_a_marked_estimate(as_probabilities):
    random = np.random.default_rng(0)
    before = 3 * random.standard_normal((420, 21_000), np.float32)
    after = before + 0.3 * random.standard_normal(before.shape, np.float32)
    labels = np.argsort(-before, axis=1)[np.arange(420), random.integers(0, 8, 420)]
    kl = (softmax(before) * np.log(softmax(before) / softmax(after))).sum(axis=1).mean()
    places = (after > after[np.arange(420), labels][:, None]).sum(axis=1)
    outputs = [{"y": softmax(y) if as_probabilities else y} for y in (before, after)]
    found = scored(Classification(), *outputs, labels=labels.tolist())
    assert found["top1"] == pytest.approx(100 * np.mean(places == 0), abs=1e-3)
    assert found["top5"] == pytest.approx(100 * np.mean(places < 5), abs=1e-3)
    assert found["kl"] == pytest.approx(kl, rel=0.1)
    assert found["distance_is_estimate"] is True
    kept = predicted(Classification(), outputs[0]).decoded
    assert sum(each.nbytes for each in kept.values()) < before.nbytes / 50


def test_keypoint_and_mask_map_are_those_of_pycocotools():
    """With crowds, objects that have no keypoint or only some, and several answers for each."""
    random, side, images = np.random.default_rng(0), 32, 8

    def drawn(image, near=None):
        corner = random.integers(0, 8, 2) if near is None else near + random.integers(0, 3, 2)
        mask = np.zeros((side, side), np.uint8)
        mask[corner[1] : corner[1] + 16, corner[0] : corner[0] + 16] = 1
        points = np.c_[corner + random.normal(8, 0.7, (17, 2)), 2 * (random.random(17) < 0.7)]
        points[:, 2] *= random.random() < 0.8
        return {
            "image_id": image,
            "category_id": int(random.integers(2)),
            "bbox": [*corner.tolist(), 16, 16],
            "area": 200,
            "segmentation": {"size": [side, side], "counts": encoded_mask(mask).decode()},
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int(np.count_nonzero(points[:, 2])),
            "iscrowd": int(near is None and random.random() < 0.15),
            "score": random.random(),
        }

    labelled = [drawn(image) for image in range(images) for _ in range(5)]
    found = [drawn(each["image_id"], each["bbox"][:2]) for each in labelled for _ in range(3)]
    boxes, outlines = ([[] for _ in range(images)] for _ in range(2))
    for each in labelled:
        box = [each["category_id"], *np.divide(each["bbox"], side), each["iscrowd"]]
        boxes[each["image_id"]].append(box)
        points = (np.reshape(each["keypoints"], (17, 3)) / [side, side, 1]).ravel().tolist()
        outline = {"mask": each["segmentation"]["counts"], "keypoints": points}
        outlines[each["image_id"]].append(outline | {"area": each["area"] / side**2})
    fields = {"boxes": boxes, "outlines": outlines, "sizes": [[side, side]] * images}
    truth = Truth(manifest_for({"y": boxes}, **fields))
    table = [[x["image_id"], x["category_id"], x["score"], 0, 0, 1, 1] for x in found]
    decoded = {
        "detections": np.array(table),
        "images": np.full((images, 2), side),
        "keypoints": np.reshape([x["keypoints"] for x in found], (-1, 17, 3)) / side,
        **packed("masks", [x["segmentation"]["counts"].encode() for x in found]),
    }
    for task, kind in ((Pose(), "keypoints"), (InstanceSegmentation(), "segm")):
        evaluation = COCOeval(coco(labelled, images), coco(found, images), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        expected = 100 * evaluation.eval["precision"][:, :, :2, 0, -1].mean()
        predictions = Predictions("test", task.name, decoded)
        figure = task.mark(predictions, predictions, truth).figures[task.metrics[0].name]
        assert 5 < figure == pytest.approx(expected, abs=1e-3)
