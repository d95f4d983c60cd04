import contextlib
import json
import shutil
from importlib.util import find_spec

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import (
    imported,
    noise,
    observed,
    outputs_for,
    pixels,
    quantize_arrays,
    refused,
    save_image,
    shell,
)
from hypothesis import given
from hypothesis import strategies as st
from manual import documented
from PIL import Image
from predicted import predicted

from narrowgauge import NarrowgaugeError
from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.model_input import ModelInput
from narrowgauge.configuration import paths
from narrowgauge.data.dataset import Box, Sample
from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.data.labels.yolo_labels import with_yolo_labels
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Task, Truth
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max
from narrowgauge.runner.readings.boxes import suppress
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.average_precision import Matching
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.settings import DetectionSettings


def detect(output, frame, settings):
    found = predicted(BoxDetection(settings), {"y": output[None]}, frames=[frame])
    return found.decoded["detections"][:, 1:]


def boxes_of(path, **settings):
    found = Detection(evaluation=str(path), **settings).read("evaluation", None)
    assert all(sample.source.is_file() for sample in found.samples)
    return {sample.name: sample.boxes for sample in found.samples}


def test_yolo_labels_with_backgrounds(tmp_path):
    for name in "abc":
        save_image(tmp_path / f"images/val/{name}.png", pixels(4, 4))
    (tmp_path / "labels/val").mkdir(parents=True)
    (tmp_path / "labels/val/a.txt").write_bytes(
        b"\xef\xbb\xbf3 0.5 0.5\t0.5 1\r\n\r\n1.0,.5,.5,1,1"
    )
    (tmp_path / "labels/val/b.txt").write_text("\n")
    expected = {"a.png": (Box(3, 0.25, 0, 0.5, 1), Box(1, 0, 0, 1, 1)), "b.png": (), "c.png": ()}
    assert boxes_of(tmp_path / "images/val") == expected
    watched = Detection(str(tmp_path / "images/val")).local_files("calibration")
    assert {tmp_path / "labels/val", tmp_path / "labels/val/b.txt"} <= set(watched)
    shutil.move(tmp_path / "labels/val/a.txt", tmp_path / "images/val")
    shutil.rmtree(tmp_path / "labels")
    (tmp_path / "list.txt").write_text("images/val/a.png\n")
    assert boxes_of(tmp_path / "list.txt") == {"images/val/a.png": expected["a.png"]}


@pytest.mark.parametrize(
    "line",
    ["0 320 240 50 50", "cat .5 .5 1 1", "0 .1 .1 .2 .2 .3", "0 1 1 90 1 90 90", "0 nan 0 0 0"],
)
def test_a_line_that_is_no_box_is_named(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"0 .5 .5 1 1\n{line}")
    with refused("a.txt, line 2", "fractions"):
        with_yolo_labels([Sample("a", tmp_path / "a.png")], None, None)


@given(st.text("01.e- \n", max_size=24))
def test_labels_raise_only_our_error(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    with contextlib.suppress(NarrowgaugeError):
        (sample,) = with_yolo_labels([Sample("a", tmp_path / "a.png")], None, None)
        assert all(box.width >= 0 for box in sample.boxes)


def test_coco_json(tmp_path):
    for name in "ab":
        save_image(tmp_path / f"val2017/{name}.png", pixels(20, 40))
    content = {
        "categories": [{"id": 90, "name": "toothbrush"}, {"id": 3, "name": "car"}],
        "images": [
            {"id": ord(n), "file_name": f"{n}.png", "width": 40, "height": 20} for n in "ab"
        ],
        "annotations": [{"image_id": 97, "category_id": 90, "bbox": [10, 10, 20, 5], "iscrowd": 1}],
    }
    path = tmp_path / "annotations/instances_val2017.json"
    path.parent.mkdir()
    path.write_text(json.dumps(content))
    assert boxes_of(path) == {"a.png": (Box(1, 0.25, 0.5, 0.5, 0.25, True),), "b.png": ()}
    path.write_text(json.dumps(content).replace('"category_id": 90', '"category_id": 7'))
    with refused("annotation 0", "7 is missing"):
        boxes_of(path)
    path.write_text("[]")
    with refused("not COCO's"):
        boxes_of(path)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "centre_crop"])
def test_the_geometry_is_undone_exactly(resize):
    image = np.zeros((40, 80), np.uint8)
    image[10:30, 30:40] = 255
    recipe, target = Recipe(resize, interpolation="nearest", pad=0), ModelInput(1, 160, 160)
    rows, columns, _ = np.nonzero(recipe.pixels(Image.fromarray(image), target))
    width, height = np.ptp(columns) + 1, np.ptp(rows) + 1
    output = np.array([[columns.min() + width / 2, rows.min() + height / 2, width, height, 1, 1]])
    found = detect(output, list(recipe.frame((80, 40), target)), DetectionSettings("yolov5"))
    np.testing.assert_allclose(found[0, 2:] * [80, 40, 80, 40], [30, 10, 10, 20])


def test_both_layouts_and_nms_within_each_class():
    boxes = np.array([[50, 50, 20, 20], [52, 50, 20, 20], [10, 10, 4, 4], *[[0, 0, 1, 1]] * 7])
    classes = np.array([[0.8, 0], [0.6, 0.4], [0.008, 0.5], *[[0, 0]] * 7])
    yolov5 = np.column_stack([boxes, np.full(10, 0.5), classes])
    yolov8 = np.column_stack([boxes, classes / 2]).T
    expected = [
        [0, 0.4, 0.4, 0.4, 0.2, 0.2],
        [1, 0.25, 0.08, 0.08, 0.04, 0.04],
        [1, 0.2, 0.42, 0.4, 0.2, 0.2],
    ]
    for output in (yolov5, yolov8):
        np.testing.assert_allclose(detect(output, [0, 0, 100, 100], DetectionSettings()), expected)
    with refused("detection.layout"):
        detect(noise(3, 4, 4), [0, 0, 1, 1], DetectionSettings())


@given(seed=st.integers(0, 999))
def test_nms_matches_opencv(seed):
    boxes = np.random.default_rng(seed).uniform(5, 30, (40, 4))
    expected = cv2.dnn.NMSBoxes(boxes.tolist(), np.linspace(1, 0.1, 40).tolist(), 0, 0.45)
    assert suppress(boxes, 0.45) == list(expected)


def test_average_precision_worked_out_by_hand():
    truth = [[Box(0, 0, 0, 0.5, 0.5), Box(4, 0, 0, 1, 1)], [Box(0, 0, 0, 1, 1, True)], []]
    detections = [
        [1, 0, 0.95, 0, 0, 0.1, 0.1],  # within a crowd, so ignored
        [2, 0, 0.9, 0, 0, 0.5, 0.5],  # on the background image
        [0, 0, 0.8, 0, 0, 0.5, 0.36],  # an IoU of 0.72, which passes 5 thresholds of 10
    ]
    table = pd.DataFrame(Matching(truth, np.array(detections)).by_class()).set_index("class")
    np.testing.assert_allclose(table.loc[0], [25, 50, 100, 1])
    np.testing.assert_allclose(table.loc[4], [0, 0, 0, 1])
    assert Matching(truth, np.array(detections)).found_boxes().tolist() == [True, False, False]
    assert Matching(truth, np.empty((0, 7))).by_class()["map"].tolist() == [0, 0]


def test_a_budget_goes_by_map():
    text = (
        "g (float[N,1,1,6] x) => (float[N,1,6] y) { [only] a = MatMul(x, w)  y = Squeeze(a, one) }"
    )
    model = imported(text, w=np.eye(6, dtype=np.float32), one=np.array([1]))
    # Beside a centre at 900 pixels, INT8 rounds a score of 1 to nothing.
    samples = np.tile(np.float32([900, 900, 200, 200, 1, 1]), (2, 1, 1, 1))
    truth = {"boxes": [[[0, 0.8, 0.8, 0.2, 0.2, 0]]] * 2, "frames": [[0, 0, 1000, 1000]] * 2}
    with refused("INT8, the drop is 100.00", "FP16, the drop is 0.00"):
        quantize(
            model,
            observed(model, samples),
            image_feeds(model, samples),
            Max(),
            options=Int8Options(largest_drop=1),
            placement=ForTensorRT(),
            decoding=Decoding(AutoTask(DetectionSettings("yolov5"))),
            truth=Truth(Manifest(names=["a", "b"], sources=["a", "b"], **truth)),
        )


def test_the_decoding_tail_stays_float():
    text = """g (float[N,4,6,6] x) => (float[N,2,6,6] y) {
        [head] a = Conv(x, w)  s = Softmax<axis=1>(a)  [distances] d = Conv(s, steps)
        c = Conv(x, v)  scores = Sigmoid(c)  y = Concat<axis=1>(d, scores) }"""
    steps = np.linspace(0, 640, 16, dtype=np.float32).reshape(1, 16, 1, 1)
    model = imported(text, w=noise(16, 4, 1, 1), v=noise(1, 4, 1, 1), steps=steps)
    samples = noise(8, 4, 6, 6)
    made = quantize_arrays(model, observed(model, samples), samples, Max())
    assert "distances" not in made.scheme.layers
    expected, found = (outputs_for(each, samples)["y"][:, 1] for each in (model, made.model))
    assert np.abs(found - expected).max() < 0.02


def follow_the_yolo_guide(real_data, folder, settings=""):
    for path in (*(real_data / "darknet").glob("yolo-fastest*"), real_data / "coco"):
        (folder / path.name).symlink_to(path)
    commands = documented("docs/yolo.md", "narrowgauge inspect")
    output = shell(commands.replace("init yolo", f"init yolo {settings}"), cwd=folder)
    assert "346,062" in output  # the weights that the file holds
    # 128 images are too few to prove a change of mAP either way, and the verdict says so.
    warnings = [line for line in output.splitlines() if "warning" in line]
    assert [line for line in warnings if "128 samples cannot decide" not in line] == []
    return json.loads((folder / "yolo/metrics/summary.json").read_text())


def unclipped_fp32(project):
    """The known figures are of boxes that are not cut to the image."""
    task = BoxDetection(DetectionSettings(clip=False))
    folder = project / paths.BATCHES / "evaluation"
    found = run_graph(
        load_graph(project / paths.graph("fp32")), folder, Decoding(task), "unclipped"
    )
    return Scorer(task, found, Truth(Manifest.load(folder))).score(found).summary


class WholeOutput(Task):
    def decode(self, outputs):
        return {"whole": outputs.main()}


def error_of_the_whole_output(project):
    """INT8's, over pixels and scores together. The summary has that of the worse of the two."""
    folder, decoding = project / paths.BATCHES / "evaluation", Decoding(WholeOutput())
    before, after = (
        run_graph(load_graph(project / paths.graph(name)), folder, decoding, name).decoded["whole"]
        for name in ("fp32", "int8")
    )
    return np.sqrt(np.square(after - before).sum() / np.square(before).sum())


@pytest.mark.slow
def test_the_yolo_guide(real_data, tmp_path):
    summary = follow_the_yolo_guide(real_data, tmp_path)
    known = unclipped_fp32(tmp_path / "yolo")
    assert (known["map50"], known["map"]) == pytest.approx((37.06, 16.14), abs=0.2)
    assert summary["int8"]["drop_low"] < summary["int8"]["drop"] < summary["int8"]["drop_high"]
    assert '<rect class="truth"' in (tmp_path / "yolo/report/index.html").read_text()
    classes = pd.read_csv(tmp_path / "yolo/metrics/classes.csv").query("precision == 'fp32'")
    assert (len(classes), classes["name"].iloc[0]) == (73, "person")
    assert error_of_the_whole_output(tmp_path / "yolo") <= 0.022  # plain `mse` has 0.034
    # On 128 images, the last bits of the fit move mAP by half a point; see docs/measurements.md.
    assert abs(summary["int8"]["drop"]) <= 1.6
    assert summary["int8"]["lint_findings"] == 0
    if find_spec("tensorrt_rtx"):
        # Four thin layers stay in FP16, and so do the two between them, where INT8 does not pay.
        layers = pd.read_csv(tmp_path / "yolo/metrics/precisions.csv").query("engine == 'int8'")
        in_float = layers.loc[layers["precision"] != "int8", "layer"]
        assert list(in_float) == [f"convolutional_{number}/Conv" for number in range(1, 7)]


@pytest.mark.slow
def test_the_yolo_guide_tuned_for_rtx(real_data, tmp_path):
    settings = "tuned_for=tensorrt_rtx 'precisions=[fp32,int8]' report.ranking_samples=0"
    summary = follow_the_yolo_guide(real_data, tmp_path, settings)
    assert abs(summary["int8"]["drop"]) <= 1
    assert abs(summary["int8"]["drop50"]) <= 2.5
    assert error_of_the_whole_output(tmp_path / "yolo") <= 0.014
