"""Rotated boxes: their IoU and NMS against OpenCV's, their labels, and a whole project."""

import cv2
import numpy as np
import onnx
import pytest
from exporting import exported, scale_output
from helpers import noise, onnx_proto, pixels, refused, save_image
from hypothesis import given
from hypothesis import strategies as st
from predicted import among, predicted, scored
from projects import project_of, repro, summary
from target import run_script

from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.runner.readings.rotated import rotated_overlaps, suppress_rotated, turned
from narrowgauge.tasks.auto import AutoTask

OBB = {"metadata": {"task": "obb"}}


def drawn(seed, count):
    """Rectangles as OpenCV has them, and our corners for them."""
    rows = np.random.default_rng(seed).uniform([0, 0, 2, 2, -4], [60, 60, 40, 40, 4], (count, 5))
    theirs = [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in rows.tolist()]
    return theirs, turned(np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]), rows[:, 4])


def opencv_iou(first, second):
    first, second = np.float32(first), np.float32(second)
    shared, _ = cv2.intersectConvexConvex(first, second)
    return shared / (cv2.contourArea(first) + cv2.contourArea(second) - shared)


@given(seed=st.integers(0, 9999))
def test_the_iou_is_opencvs_also_when_stretched(seed):
    theirs, corners = drawn(seed, 12)
    points = list(map(cv2.boxPoints, theirs))
    # A label is seldom quite a rectangle, and may go round either way.
    labelled = (corners[6:] + np.random.default_rng(seed).uniform(-0.3, 0.3, (6, 4, 2)))[:, ::-1]
    wanted = [[opencv_iou(first, second) for second in labelled] for first in points[:6]]
    for scale in (1, [1 / 640, 1 / 100]):
        found = rotated_overlaps(corners[:6] * scale, labelled * scale)
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("box", "angle", "wanted"),
    [
        ([0, 0, 4, 2], np.pi, 1),
        ([1, -1, 2, 4], np.pi / 2, 1),
        ([2, 0, 4, 2], 0, 1 / 3),
        ([4, 0, 4, 2], 0, 0),
        ([0, 0, 4, 2], np.pi / 2, 1 / 3),
        ([1, 1, 0, 0], 1, 0),
    ],
)
def test_edges_that_coincide_and_boxes_with_no_area(box, angle, wanted):
    both = turned(np.array([[0, 0, 4, 2], box], float), np.array([0, angle]))
    np.testing.assert_allclose(rotated_overlaps(both, both), [[1, wanted], [wanted, 1]], atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_nms_is_greedy_by_opencvs_iou(seed):
    theirs, corners = drawn(seed, 200)
    points, wanted = list(map(cv2.boxPoints, theirs)), []
    for row, box in enumerate(points):
        if all(opencv_iou(box, points[kept]) <= 0.3 for kept in wanted):
            wanted.append(row)
    assert suppress_rotated(corners, 0.3) == wanted
    assert 10 < len(wanted) < 150


def test_neighbours_stay_whose_upright_boxes_nearly_coincide():
    rows = among([50, 50, 80, 4, 0.9, np.pi / 4])
    rows[0, 1:3] = [[53, 47, 80, 4, 0.8, np.pi / 4], [51, 51, 80, 4, 0.7, np.pi / 4]]
    found = predicted(AutoTask(), {"y": rows.transpose(0, 2, 1)}, facts=OBB)
    assert found.decoded["detections"][:, 2] == pytest.approx([0.9, 0.8])


def test_labels_without_corners_are_refused():
    rows = {"y": among([50, 50, 80, 4, 0.9, 0, 1])}
    with refused("sample0 is not labelled with four corners"):
        scored(AutoTask(), rows, rows, facts=OBB, boxes=[[[0, 0.1, 0.1, 0.5, 0.5, 0]]])


def read(folder, text, labels="labelTxt", **settings):
    save_image(folder / "images/a.png", pixels(50, 100, 3))
    (folder / labels).mkdir()
    (folder / labels / "a.txt").write_bytes(text.encode())
    return Detection(evaluation=str(folder / "images"), **settings).read("evaluation", folder)


DOTA = """imagesource:GoogleEarth
gsd:0.146
50 0 100 25 50 50 0 25 small-vehicle 0
10.0 5 20 5 20 10 10 10 plane 1
10 5 20 5 20 10 10 10 plane
"""
FORMS = {
    "as published": DOTA,
    "as Windows saves it": "\ufeff" + DOTA.replace("\n", "\r\n\r\n"),
    "with no header, and commas": DOTA.split("\n", 2)[2].replace(" ", ", "),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_dotas_labels(tmp_path, text):
    found = read(tmp_path, text)
    assert found.classes == ["plane", "small-vehicle"]
    (sample,) = found.samples
    wanted = [[1, 0, 0, 1, 1, 0], [0, 0.1, 0.1, 0.1, 0.1, 1], [0, 0.1, 0.1, 0.1, 0.1, 0]]
    np.testing.assert_allclose(sample.boxes, wanted)
    assert sample.outlines[0].polygons == ((0.5, 0, 1, 0.5, 0.5, 1, 0, 0.5),)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("1 2 3 4 5 6 plane 0", "not one of DOTA's"),
        ("1 2 3 4 5 6 7 8", "not one of DOTA's"),
        ("1 2 3 4 5 6 7 8 9 plane 0", "not one of DOTA's"),
        ("1 2 3 4 5 6 7 nan plane 0", "not one of DOTA's"),
        ("1 2 3 4 5 6 7 8 plane 7", "not one of DOTA's"),
        ("1 2 3 4 5 6 7 800 plane 0", "outside its image of 100x50"),
        ("1 2 3 4 5 6 7 8 ship 0", "'ship' is not in dataset.classes"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, fault):
    (tmp_path / "classes.txt").write_text("small vehicle\nplane\n")
    with refused("a.txt, line 6", fault):
        read(tmp_path, DOTA + line, classes=str(tmp_path / "classes.txt"))


def test_ultralytics_corners_are_not_taken_for_keypoints(tmp_path):
    rows = [f"0 0.3 0.{y} 0.9 0.{y} 0.9 0.{y}5 0.3 0.{y}5" for y in range(1, 9)]
    (sample,) = read(tmp_path, "\n".join(rows), "labels").samples
    assert [len(each.polygons[0]) for each in sample.outlines] == [8] * 8


# Two ships side by side and a plane, as centre, size, the scores of both classes, and an angle.
SEEN = [[24, 30, 30, 6, 0.9, 0, 0.6], [29, 23, 30, 6, 0.8, 0, 0.6], [48, 38, 16, 9, 0, 0.7, -0.4]]


def harbour(folder):
    """A project whose images of 128x64 are letterboxed into 64x64, with DOTA's labels."""
    lines = ["imagesource:GoogleEarth", "gsd:null", "2 2 9 2 9 9 2 9 plane 1"]
    for x, y, width, height, ship, _, angle in SEEN:
        corners = cv2.boxPoints(((2 * x, 2 * (y - 16)), (2 * width, 2 * height), np.degrees(angle)))
        lines.append(f"{' '.join(map(str, corners.flat))} {'large-ship' if ship else 'plane'} 0")
    (folder / "data/labelTxt").mkdir(parents=True)
    for row in range(4):
        save_image(folder / f"data/images/{row}.png", pixels(64, 128, 3, seed=row))
        (folder / f"data/labelTxt/{row}.txt").write_text("\n".join(lines))
    table = np.zeros((1, 7, 20), np.float32)
    table[0, :, :3] = np.transpose(SEEN)
    nodes = "c = Conv<strides=[8,8]>(x, w)  m = ReduceMean<keepdims=0>(c)  y = Add(m, table)"
    text = f"g (float[1,3,64,64] x) => (float[1,7,20] y) {{ {nodes} }}"
    model = onnx_proto(text, w=noise(16, 3, 1, 1) / 2000, table=table)
    names = "{0: 'large ship', 1: 'plane'}"
    onnx.helper.set_model_props(model, {"task": "obb", "stride": "32", "names": names})
    data = [
        "dataset=detection",
        "dataset.calibration=data/images",
        "dataset.evaluation=data/images",
    ]
    return project_of(folder, model, *data, "precisions=[fp32,int8]")


@pytest.mark.slow
def test_a_project_from_dotas_labels_to_the_check_on_a_device(tmp_path):
    project = harbour(tmp_path)
    repro(project)
    figures = summary(project)["int8"]
    assert (figures["map"], figures["drop_low"] <= 0 <= figures["drop_high"]) == (100, True)
    folder = exported(project)
    assert "network-type=100" in (folder / "nvinfer.txt").read_text()
    assert run_script(folder, "check.py", "--runtime", "onnxruntime") == 0
    scale_output(folder / "int8.onnx", "y", np.float32([1] * 6 + [-1])[:, None])
    assert run_script(folder, "check.py", "--runtime", "onnxruntime") == 1
