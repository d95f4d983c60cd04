"""Published models reach their known accuracy with configuration alone."""

import json
import shutil
from importlib.util import find_spec

import onnx
import pandas as pd
import pytest
from helpers import layer_input_types, run

from narrowgauge.settings import EXAMPLE_FOLDER

MNIST = "dataset=mnist dataset.root={}/mnist"
CIFAR = "dataset=cifar10 dataset.root={}/cifar10"
IMAGENET = (
    "dataset=images dataset.calibration={}/imagenet/calibration.txt "
    "dataset.evaluation={}/imagenet/val.txt"
)
# Model: settings, the FP32 top-1 that its source gives, samples, and the most that INT8 may
# drop and diverge. Plain `mse` has over 1.5 times that KL on each.
MODELS = {
    "mnist-8": (MNIST, 98.9, 10_000, 0.2, 2.5e-5),
    "resnet20_cifar10": (
        f"{CIFAR} preprocess=plain preprocess.mean=[0.485,0.456,0.406] "
        "preprocess.std=[0.229,0.224,0.225]",
        90.9,
        1000,
        1,
        0.0015,
    ),
    "resnet8_cifar10": (f"{CIFAR} preprocess=raw", 88.1, 1000, 1, 0.002),
    "mobilenet_v1_0.25_128": (
        f"{IMAGENET} preprocess=inception model.label_offset=1",
        50.4,
        1000,
        1.5,
        0.035,
    ),
    "resnet18": (f"{IMAGENET} preprocess=imagenet", 79.6, 1000, 1, 0.005),
    "efficientnet_lite0": (f"{IMAGENET} preprocess=imagenet", 82.9, 1000, 1, 0.003),
}
SLOW = {"resnet20_cifar10", "resnet8_cifar10", "resnet18", "efficientnet_lite0"}


def reproduce(project, settings, samples, largest_drop, largest_kl):
    # Ranking the layers of the ImageNet models would add a minute, and show nothing new.
    unranked = ["report.ranking_samples=0"] * ("dataset=images" in settings)
    run("narrowgauge", "init", project, *settings, *unranked)
    assert "warning" not in run("dvc", "repro", cwd=project)
    summary = json.loads((project / "metrics/summary.json").read_text())
    assert [each["samples"] for each in summary.values()] == [samples] * 3
    assert summary["int8"]["drop"] <= largest_drop
    assert 0 < summary["fp16"]["kl"] < summary["int8"]["kl"] <= largest_kl
    if not unranked:
        ranked = pd.read_csv(project / "metrics/layers.csv")
        assert ranked["error"].is_monotonic_decreasing
        assert (ranked["precision"] == "int8").all()
    if find_spec("tensorrt_rtx"):
        assert len(list(project.glob("artifacts/engines/*/*.engine"))) == 3
        nodes = onnx.load(project / "artifacts/onnx/fp32.onnx").graph.node
        layers = sum(node.op_type in ("Conv", "Gemm", "MatMul") for node in nodes)
        assert layer_input_types(project / "artifacts/engines/int8/build.log") == ["Int8"] * layers
        assert [each["int8_share"] for each in summary.values()] == [0, 0, 100]
    shutil.rmtree(project)  # up to a gigabyte of tensors
    return summary["fp32"]["top1"]


@pytest.mark.slow  # `make` runs it too
def test_the_example(tmp_path):
    assert reproduce(tmp_path / "project", [], 10_000, largest_drop=0.3, largest_kl=0.0004) >= 91
    assert (EXAMPLE_FOLDER / "fashion_cnn.onnx").stat().st_size < 10**6


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MODELS]
)
def test_a_published_model(tmp_path, real_data, name):
    text, top1, samples, *limits = MODELS[name]
    words = f"model=onnx model.path={{}}/onnx/{name}.onnx {text}".split()
    settings = [word.format(real_data) for word in words]
    found = reproduce(tmp_path / "project", settings, samples, *limits)
    assert found == pytest.approx(top1, abs=0.1)
