import json

import numpy as np
import pytest
from helpers import pixels, refused, save_image
from predicted import predicted, scored

from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.data.decode import decode
from narrowgauge.data.recipe import Recipe
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.pose import Pose

SIZE = (40, 40)


def labelled(folder, labels):
    """One image of 80x40, which a letterbox puts in rows 10 to 30 of the input at half its size."""
    save_image(folder / "images/a.png", pixels(40, 80, 3))
    source = folder / "images"
    if isinstance(labels, str):
        (source / "a.txt").write_text(labels)
    else:
        content = {
            "categories": [{"id": 1, "name": "thing"}],
            "images": [{"id": 7, "file_name": "a.png", "width": 80, "height": 40}],
            "annotations": [{"image_id": 7, "category_id": 1, "bbox": [0, 0, 40, 40], **labels}],
        }
        (source := folder / "labels.json").write_text(json.dumps(content))
    samples = Detection(evaluation=str(source)).read("evaluation", None)
    return decode(
        samples, Recipe("letterbox"), ModelInputs.of(ModelInput(3, *SIZE)), folder / "out"
    )


def masked(rows):
    """A box on the image's left half, with a mask on these rows of the input."""
    prototypes = np.full((1, 2, *SIZE), -1, np.float32)
    prototypes[0, 0, rows] = 1
    return {"y": np.float32([[[0, 10, 20, 30, 0.9, 0, 1, 0]]]), "prototypes": prototypes}


@pytest.mark.parametrize(
    "labels",
    [
        "0 0 0 .5 0 .5 1 0 1",
        {"segmentation": [[0, 0, 40, 0, 40, 40, 0, 40]]},
        {"segmentation": {"size": [40, 80], "counts": [0, 1600, 1600]}},
    ],
)
def test_mask_map_worked_out_by_hand(tmp_path, labels):
    manifest = labelled(tmp_path, labels)
    whole, part = masked(slice(None)), masked(slice(0, 23))
    assert scored(AutoTask(), whole, whole, SIZE, manifest=manifest)["mask_map"] == 100
    # 13 of 20 rows are an IoU of 0.65, which passes 4 thresholds of 10.
    summary = scored(AutoTask(), whole, part, SIZE, manifest=manifest)
    assert (summary["mask_map"], summary["drop"], summary["map"]) == pytest.approx((40, 60, 100))
    assert summary["output_error"] == 0.35


def test_labels_with_only_boxes_are_judged_by_box_map(tmp_path):
    manifest = labelled(tmp_path, "0 .25 .5 .5 1")
    summary = scored(AutoTask(), masked(slice(None)), masked(slice(12)), SIZE, manifest=manifest)
    assert "mask_map" not in summary
    assert (summary["map"], summary["drop"]) == (100, 0)


def posed(moved):
    """Two keypoints, at (10, 10) and (30, 30) of the image, moved right by pixels of the image."""
    table = np.zeros((1, 11, 30), np.float32)
    table[0, :, 0] = [10, 20, 20, 20, 0.9, 5 + moved / 2, 15, 1, 15 + moved / 2, 25, 1]
    return {"y": table}


@pytest.mark.parametrize(
    "labels",
    [
        "0 .25 .5 .5 1 .125 .25 2 .375 .75 2",
        {"keypoints": [10, 10, 2, 30, 30, 2], "area": 848},
    ],
)
def test_keypoint_map_worked_out_by_hand(tmp_path, labels):
    manifest = labelled(tmp_path, labels)
    facts = {"metadata": {"task": "pose", "kpt_shape": "[2, 3]"}}
    assert scored(AutoTask(), posed(0), posed(0), SIZE, facts, manifest)["keypoint_map"] == 100
    # The area is 0.53 * 40 * 40 = 848, and each sigma 1/2. So the similarity is
    # exp(-24 ** 2 / (2 * 848)) = 0.712, which passes 5 thresholds of 10.
    summary = scored(AutoTask(), posed(0), posed(24), SIZE, facts, manifest)
    assert (summary["keypoint_map"], summary["drop"], summary["map"]) == pytest.approx(
        (50, 50, 100)
    )
    assert summary["output_error"] == pytest.approx(1 - 0.712, abs=1e-3)


def test_keypoints_are_recognised_without_metadata():
    assert predicted(AutoTask(), posed(0), SIZE).decoded["keypoints"].shape == (1, 2, 3)


def test_another_number_of_keypoints_is_named(tmp_path):
    manifest = labelled(tmp_path, "0 .25 .5 .5 1 .125 .25 2")
    with refused("labels have 1 keypoints", "model gives 2"):
        scored(Pose(), posed(0), posed(0), SIZE, manifest=manifest)
