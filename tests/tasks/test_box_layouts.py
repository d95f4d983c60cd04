"""One dog, written out in each layout, and the measure of error between detections."""

import numpy as np
import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from predicted import FRACTIONS, LAYOUTS, SIZE, among, predicted, scored

from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.settings import DetectionSettings

DOG = [[0, 1, 0.8, 0.1, 0.3, 0.2, 0.6]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised_and_read(layout):
    outputs, facts = LAYOUTS[layout]
    for task in (AutoTask(), BoxDetection(DetectionSettings(layout))):
        found = predicted(task, outputs, SIZE, facts)
        np.testing.assert_allclose(found.decoded["detections"], DOG, atol=1e-6)


@pytest.mark.parametrize(
    ("fill", "size"), [("width_height", [400, 50]), ("height_width", [50, 400])]
)
def test_boxes_in_the_size_that_the_model_was_told(fill, size):
    outputs = LAYOUTS["labels_boxes_scores"][0] | {"boxes": among([40, 15, 120, 45])}
    told = {"inputs": {"s": np.array([size])}, "other_inputs": {"s": {"fill": fill}}}
    found = predicted(AutoTask(), outputs, SIZE, **told)
    np.testing.assert_allclose(found.decoded["detections"], DOG, atol=1e-6)


def test_rows_beyond_the_count_are_padding():
    outputs = LAYOUTS["labels_boxes_scores"][0] | {"scores": among(0.8, 0.9), "num_dets": [[1]]}
    assert len(predicted(AutoTask(), outputs, SIZE).decoded["detections"]) == 1


def test_a_wrong_layout_names_the_right_one():
    with refused("detection.layout=yolov8"):
        predicted(
            BoxDetection(DetectionSettings("yolov5")),
            LAYOUTS["yolov8"][0] | {"y": np.tile(LAYOUTS["yolov8"][0]["y"][..., :1], 12)},
        )


def test_cocos_category_ids_become_labels():
    logits = np.zeros((1, 12, 92), np.float32)
    logits[0, :, -1], logits[0, 0, 13], logits[0, 1, 12] = 20, 40, 40  # COCO has no category 12
    outputs = {"logits": logits, "pred_boxes": among(FRACTIONS)}
    found = predicted(AutoTask(), outputs, boxes=[[]], classes=list(map(str, range(80))))
    assert found.decoded["detections"][:, 1].tolist() == [11]


def error(before, after):
    return scored(AutoTask(), *({"y": np.float32([rows])} for rows in (before, after)))[
        "output_error"
    ]


A, B = [0, 0, 10, 10, 0.8, 0], [50, 50, 70, 70, 0.6, 1]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([B, A], 0),
        ([A, [*B[:4], 0, 1]], 0.36),  # the weights are 0.64 and 0.36
        ([A, [*B[:4], 0.3, 1]], 0.36 - 0.09),
        ([[0, 0, 10, 5, 0.8, 0], B], 0.32),
        ([A, [*B[:5], 2]], 0.72 / 1.36),  # one is lost, and one is new
        ([[*A[:4], 0, 0], [*B[:4], 0, 1]], 1),
    ],
)
def test_the_error_worked_out_by_hand(after, expected):
    assert error([A, B], after) == pytest.approx(expected, abs=1e-4)


def test_zeroing_every_score_is_the_whole_error_beside_large_boxes():
    before = np.tile(np.float32([600, 600, 300, 300, 0.9])[:, None], (1, 1, 50))
    after = before * np.float32([1, 1, 1, 1, 0])[:, None]
    summary = scored(AutoTask(), {"y": before}, {"y": after})
    assert (summary["output_error"], summary["agreement"]) == (1, 0)
    assert summary["outputs"]["y"]["relative_error"] == 1


@given(seed=st.integers(0, 999))
def test_the_error_is_symmetric_and_ignores_the_order(seed):
    draws = np.random.default_rng(seed)
    starts = draws.uniform(0, 30, (2, 9, 2))
    rest = [draws.uniform(0.1, 1, (2, 9, 1)), draws.integers(0, 2, (2, 9, 1))]
    first, second = np.concatenate([starts, starts + 40, *rest], axis=2)
    assert 0 < error(first, second) < 1
    assert error(first, second) == pytest.approx(error(draws.permutation(second), first), abs=2e-4)


def test_an_unknown_layout_is_refused_with_those_that_there_are():
    with refused("detection.layout is 'yolo9'", *LAYOUTS):
        DetectionSettings("yolo9")
