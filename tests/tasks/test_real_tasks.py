"""A real model of each task scores in FP32 what other code measured; see the data's SOURCES.md."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import shell
from manual import documented
from projects import narrowgauge, repro, summary
from target import install_programs, nvinfer_input, nvinfer_settings, parsed_boxes

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.backends.session import Session
from narrowgauge.common.graphs import load_graph
from narrowgauge.data.preview import stored_recipe
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.tasks.average_precision import Matching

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
    found = follow("docs/yolo.md", "yolov8", yolov8)
    assert found["fp32"]["map"] == pytest.approx(43.45, abs=0.5)
    assert 0 < found["int8"]["output_error"] < 0.25


def found_in_deepstream(project, manifest):
    """What nvinfer's scaling, the exported graph and the box parser make of the samples."""
    settings = nvinfer_settings((project / "deploy/nvinfer.txt").read_text())
    session = Session(load_graph(project / "deploy/deepstream.onnx"))
    detections = []
    for row, frame in enumerate(manifest.frames):
        rgb = stored_recipe(manifest).undo(first_images(manifest)[row], "chw")
        (rows,) = session.run({session.inputs[0].name: nvinfer_input(settings, rgb)[None]}).values()
        found = parsed_boxes(rows[0], settings)
        found[:, 2:] = (found[:, 2:] - [*frame[:2], 0, 0]) / np.tile(frame[2:], 2)
        detections.append(np.column_stack([np.full(len(found), row), found]))
    return np.concatenate(detections)


def test_the_manuals_way_to_a_jetson(yolov8, monkeypatch):
    # Fewer images keep this quick, since both sides are measured here.
    content = json.loads((yolov8 / "data.yaml").read_text())
    images = sorted(Path(content["path"], content["val"]).iterdir())[:24]
    (yolov8 / "val.txt").write_text("".join(f"{path}\n" for path in images))
    (yolov8 / "data.yaml").write_text(json.dumps(content | {"val": str(yolov8 / "val.txt")}))
    follow("docs/jetson.md", "detector", yolov8, "calibration.samples=8")
    project = yolov8 / "detector"
    shell(documented("docs/jetson.md", "narrowgauge export"), cwd=project)
    manifest = Manifest.load(project / "artifacts/batches/evaluation")
    measured = Predictions.load(project / "artifacts/predictions/int8.npz").decoded["detections"]
    deployed = found_in_deepstream(project, manifest)
    # The parser keeps one class of each box. A second class hardly ever has a score over a half.
    for least_score, tolerance in ((0.25, 0.5), (0.5, 0.01)):
        ours, theirs = (
            Matching(manifest.boxes, rows[rows[:, 2] >= least_score]).by_class()["map"].mean()
            for rows in (measured, deployed)
        )
        assert theirs == pytest.approx(ours, abs=tolerance)
        assert ours > 20

    note = 'echo "$(basename "$0") $*" >> calls'
    install_programs(yolov8 / "bin", monkeypatch, git=note, make=note, **{"deepstream-app": note})
    assert "int8" in shell(documented("docs/jetson.md", "cd deploy"), cwd=project)
    shell(documented("docs/jetson.md", "git clone"), cwd=project / "deploy")
    _, make, app = (line.split() for line in (project / "deploy/calls").read_text().splitlines())
    keys = nvinfer_settings((project / "deploy/nvinfer.txt").read_text())["property"]
    assert Path(keys["custom-lib-path"]).parent == Path(make[-1])
    assert (project / "deploy" / keys["model-engine-file"]).is_file()
    assert "nvinfer.txt" in (project / "deploy" / app[-1]).read_text()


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
    text = "model.path={}/m.onnx dataset=detection preprocess=yolo calibration=mse "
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
