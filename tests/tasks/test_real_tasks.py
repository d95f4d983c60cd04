"""A real model of each task scores in FP32 what other code measured; see the data's SOURCES.md."""

import json

import numpy as np
import pytest
from helpers import shell
from manual import documented
from projects import narrowgauge, repro, summary

from narrowgauge import evaluate_model, quantize_model

pytestmark = pytest.mark.slow
FP32_ONLY = "precisions=[fp32] calibration=max calibration.samples=2 report.ranking_samples=0"
QUICK = "calibration=mse 'precisions=[fp32,int8]' backend=onnxruntime report.ranking_samples=0"
PHOTOS = "dataset.calibration={}/coco/images/train2017"
COCO = f"dataset=detection {PHOTOS} dataset.evaluation={{}}/coco-mini"
MODELS = {
    "yolo26n-seg_deq": (f"{COCO}/instances_val2017.json", {"mask_map": 39.84, "map": 43.53}),
    # The other code counts 20 people in an image, as COCO does.
    "yolo11n-pose_deq": (
        f"{COCO}/person_keypoints_val2017.json detection.most_per_class=20",
        {"keypoint_map": 44.05},
    ),
    "deimv2_atto": (f"{COCO}/instances_val2017.json preprocess=yolo", {"map": 30.07}),
    "fastestdet": (
        f"{COCO}/instances_val2017.json preprocess=opencv detection.most_per_image=100",
        {"map": 17.98, "map50": 33.24},
    ),
    "mobilefacenet": (
        f"dataset=images {PHOTOS} dataset.evaluation={{}}/orl-faces task=embedding "
        "preprocess=inception preprocess.interpolation=opencv_linear",
        {"rank1": 98.5},
    ),
    "realesr_animevideov3_x4": (
        f"dataset=images {PHOTOS} dataset.evaluation={{}}/set5-x4/lr "
        "dataset.evaluation_targets={}/set5-x4/hr preprocess=plain",
        {"psnr": 28.23},
    ),
}


def reproduced(folder, real_data, text):
    settings = [word.format(real_data) for word in text.split()]
    narrowgauge("init", folder / "project", "model=onnx", "backend=onnxruntime", *settings)
    repro(folder / "project")
    return summary(folder / "project")


@pytest.mark.parametrize("name", MODELS)
def test_fp32_is_the_known_figure(real_data, tmp_path, name):
    text, known = MODELS[name]
    text = f"model.path={{}}/onnx/{name}.onnx {text} {FP32_ONLY}"
    found = reproduced(tmp_path, real_data, text)["fp32"]
    tolerance = 0.1 if "psnr" in known else 0.5
    assert {key: found[key] for key in known} == pytest.approx(known, abs=tolerance)


def follow(page, name, folder, more=""):
    commands = documented(page, f"narrowgauge init {name}")
    shell(commands.replace(f"init {name}", f"init {name} {QUICK} {more}"), cwd=folder)
    return summary(folder / name)


def test_the_manuals_segmentation_model(real_data, tmp_path):
    for name in ("onnx", "coco"):
        (tmp_path / name).symlink_to(real_data / name)
    found = follow("docs/tasks.md", "deeplab", tmp_path)
    assert found["fp32"]["miou"] == pytest.approx(33.19, abs=0.1)
    assert found["fp32"]["pixel_accuracy"] == pytest.approx(83.11, abs=0.1)
    assert found["int8"]["drop_low"] < found["int8"]["drop"] < found["int8"]["drop_high"]


@pytest.fixture
def yolov8(real_data, tmp_path):
    (tmp_path / "yolov8n.onnx").symlink_to(real_data / "onnx/yolov8n.onnx")
    splits = {"train": "images/train2017", "val": "images/val2017"}
    names = (real_data / "coco/classes.txt").read_text().splitlines()
    content = {"path": str(real_data / "coco"), **splits, "names": names}
    (tmp_path / "data.yaml").write_text(json.dumps(content))
    return tmp_path


def test_the_manuals_ultralytics_export(yolov8):
    found = follow("docs/yolo.md", "yolov8", yolov8, "calibration.samples=16")
    assert found["fp32"]["map"] == pytest.approx(43.45, abs=0.5)
    assert 0 < found["int8"]["output_error"] < 0.25


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("end-to-end-yolo", "val/images"),
        ("yolo-polygons", "val/images"),
        ("yolo-duplicate-rows", "val/images"),
        ("roboflow-coco", "valid/_annotations.coco.json"),
        ("roboflow-coco", "valid/_annotations.coco.json dataset.classes={}/names.txt"),
        ("label-studio-coco", "export/result.json"),
    ],
)
def test_a_perfect_detector_scores_100(real_data, tmp_path, name, labels):
    text = (
        "model.path={}/m.onnx dataset=detection preprocess=yolo calibration=max precisions=[fp32] "
    )
    text += f"dataset.calibration={{}}/calibration dataset.evaluation={{}}/{labels}"
    assert reproduced(tmp_path, real_data / "faults" / name, text)["fp32"]["map"] == 100
    said = (tmp_path / "project/report/summary.txt").read_text()
    assert ("have duplicate rows (8)" in said) == ("duplicate" in name)


def test_boxes_alone_after_nms_are_compared_as_outputs(real_data, tmp_path):
    files = (real_data / "faults/embedded-nms/m.onnx", tmp_path / "int8.onnx")
    samples = np.random.default_rng(0).random((16, 3, 8, 8), np.float32)
    quantize_model(*files, samples)
    assert evaluate_model(files[0], files[0], samples)["output_error"] == 0
    assert evaluate_model(*files, samples)["output_error"] > 0
