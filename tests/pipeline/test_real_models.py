"""Published models reach their known accuracy with configuration alone."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from helpers import layer_input_types, run
from PIL import Image

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.setting_types import EXAMPLE_FOLDER
from narrowgauge.lint.verdict import lint

pytestmark = pytest.mark.slow
MNIST = "dataset=mnist dataset.root={}/mnist"
CIFAR = "dataset=cifar10 dataset.root={}/cifar10"
IMAGENET = (
    "dataset=images dataset.calibration={}/imagenet/calibration.txt "
    "dataset.evaluation={}/imagenet/val.txt"
)
# Model: settings, the FP32 top-1 that its source gives, samples, and the most that INT8 may
# drop and diverge. On ImageNet, that KL is within 0.4 of the best peer's that TensorRT takes.
MODELS = {
    "mnist-8": (MNIST, 98.9, 10_000, 0.2, 2.5e-5),
    "resnet20_cifar10": (
        f"{CIFAR} preprocess=plain preprocess.mean=[0.485,0.456,0.406] "
        "preprocess.std=[0.229,0.224,0.225]",
        90.9,
        1000,
        1,
        0.004,
    ),
    "resnet8_cifar10": (f"{CIFAR} preprocess=raw", 88.1, 1000, 1, 0.004),
    "mobilenet_v1_0.25_128": (
        f"{IMAGENET} preprocess=inception model.label_offset=1",
        50.4,
        1000,
        1.5,
        0.055,
    ),
    "resnet18": (f"{IMAGENET} preprocess=imagenet", 79.6, 1000, 1, 0.006),
    "efficientnet_lite0": (f"{IMAGENET} preprocess=imagenet", 82.9, 1000, 1, 0.0031),
}


def reproduce(project, settings, samples, largest_drop, largest_kl):
    # Ranking the layers of the ImageNet models would add a minute, and show nothing new.
    unranked = ["report.ranking_samples=0"] * ("dataset=images" in settings)
    run("narrowgauge", "init", project, *settings, *unranked)
    assert "warning" not in run("dvc", "repro", cwd=project)
    summary = json.loads((project / "metrics/summary.json").read_text())
    assert [each["samples"] for each in summary.values()] == [samples] * 3
    assert summary["int8"]["drop"] <= largest_drop
    assert 0 < summary["fp16"]["kl"] < summary["int8"]["kl"] <= largest_kl
    assert summary["int8"]["lint_findings"] == 0
    layers = pd.read_csv(project / "metrics/layers.csv")
    quantized = layers[layers["precision"] == "int8"]
    assert unranked or quantized["error"].is_monotonic_decreasing
    if find_spec("tensorrt_rtx"):
        assert len(list(project.glob("artifacts/engines/*/*.engine"))) == 3
        types = layer_input_types(project / "artifacts/engines/int8/build.log")
        assert types.count("Int8") == len(quantized)
        share = 100 * quantized["multiply_accumulates"].sum() / layers["multiply_accumulates"].sum()
        shares = [each["int8_share"] for each in summary.values()]
        assert shares == pytest.approx([0, 0, share], abs=0.01)
        assert share > 75
    shutil.rmtree(project)  # up to a gigabyte of tensors
    return summary["fp32"]["top1"]


def test_the_example(tmp_path):
    assert reproduce(tmp_path / "project", [], 10_000, largest_drop=0.3, largest_kl=0.0005) >= 91
    assert (EXAMPLE_FOLDER / "fashion_cnn.onnx").stat().st_size < 10**6


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model(tmp_path, real_data, name):
    text, top1, samples, *limits = MODELS[name]
    words = f"model=onnx model.path={{}}/onnx/{name}.onnx {text}".split()
    settings = [word.format(real_data) for word in words]
    found = reproduce(tmp_path / "project", settings, samples, *limits)
    assert found == pytest.approx(top1, abs=0.1)


def coco_tensors(folder, count, size):
    files = sorted(folder.iterdir())[:count]
    images = [Image.open(f).convert("RGB").resize((size, size), Image.BILINEAR) for f in files]
    return np.float32(images).transpose(0, 3, 1, 2) / 255


def test_a_detector_with_unusual_images_among_its_samples(tmp_path, real_data, caplog):
    model, int8 = real_data / "onnx/fastestdet.onnx", tmp_path / "int8.onnx"
    quantize_model(model, int8, coco_tensors(real_data / "coco/images/train2017", 64, 352))
    assert "samples[6] (" in caplog.text
    unseen = coco_tensors(real_data / "coco/images/val2017", 32, 352)
    assert evaluate_model(model, int8, unseen)["output_error"] <= 0.134  # NNCF's
    assert lint(load_graph(int8), "tensorrt").findings == ()


def test_lint_finds_nothing_to_mend_in_yolov8(tmp_path, real_data):
    samples = coco_tensors(real_data / "coco/images/train2017", 12, 640)
    quantize_model(real_data / "onnx/yolov8n.onnx", tmp_path / "int8.onnx", samples)
    verdict = lint(load_graph(tmp_path / "int8.onnx"), "tensorrt")
    assert verdict.findings == ()
    assert verdict.is_likely_faster
