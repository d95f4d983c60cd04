"""Published models reach their known accuracy with configuration alone."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import layer_input_types, quantize_arrays, run
from PIL import Image
from projects import narrowgauge, repro, summary
from reference import FIGURES, hold_error

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.backends.session import Session
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.setting_types import EXAMPLE_FOLDER
from narrowgauge.configuration import paths
from narrowgauge.cost.gelu import gelus
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.verdict import lint
from narrowgauge.quantize.ranges import Mse
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.tasks.classification import Classification

pytestmark = pytest.mark.slow
MNIST = "dataset=mnist dataset.root={}/mnist"
CIFAR = "dataset=cifar10 dataset.root={}/cifar10"
IMAGENET = (
    "dataset=images dataset.calibration={}/imagenet/calibration.txt "
    "dataset.evaluation={}/imagenet/val.txt"
)
MODELS = {
    "mnist-8": MNIST,
    "resnet20_cifar10": (
        f"{CIFAR} preprocess=plain preprocess.mean=[0.485,0.456,0.406] "
        "preprocess.std=[0.229,0.224,0.225]"
    ),
    "resnet8_cifar10": f"{CIFAR} preprocess=raw",
    "mobilenet_v1_0.25_128": f"{IMAGENET} preprocess=inception model.label_offset=1",
    "resnet18": f"{IMAGENET} preprocess=imagenet",
    "efficientnet_lite0": f"{IMAGENET} preprocess=imagenet",
}


def auto_and_mse(count):
    """The KL of the project's graph, and of `mse`'s from the same statistics, on these images."""
    model = load_graph(paths.graph("fp32"))
    manifest = Manifest.load(paths.BATCHES / "evaluation")
    feeds = stored_feeds(manifest, input_specs(model.graph))
    comparison = Comparison(model, feeds, range(count), Decoding(Classification()), Truth(manifest))
    plain = quantize_arrays(model, Statistics.load(paths.STATISTICS), [], Mse()).model
    graphs = (load_graph(paths.graph("int8")), plain)
    return [comparison.error(Session(each).run_all) for each in graphs]


def check_run(name, project):
    figures, found = FIGURES[name], summary(project)
    auto, mse = auto_and_mse(figures["compared_with_mse_on"])
    kl, drop = found["int8"]["kl"], found["int8"]["drop"]
    print(f"{name}: KL {kl:.3g}, drop {drop:.2f}; auto {auto:.3g}, mse {mse:.3g}")
    # MobileNet's drop is within chance of the limit, and the verdict may say so.
    lines = Path("report/summary.txt").read_text().splitlines()
    assert [line for line in lines if "warning" in line and "cannot decide" not in line] == []
    assert [each["samples"] for each in found.values()] == [figures["samples"]] * 3
    assert found["fp32"]["top1"] == pytest.approx(figures["fp32_top1"], abs=0.1)
    assert found["int8"]["drop"] <= figures["largest_drop"]
    assert 0 < found["fp16"]["kl"] < found["int8"]["kl"]
    assert found["int8"]["lint_findings"] == 0
    layers = pd.read_csv("metrics/layers.csv")
    quantized = layers[layers["precision"] == "int8"]
    assert not quantized["samples"].any() or quantized["error"].is_monotonic_decreasing
    if find_spec("tensorrt_rtx"):
        assert len(list(project.glob("artifacts/engines/*/*.engine"))) == 3
        types = layer_input_types(project / "artifacts/engines/int8/build.log")
        assert types.count("Int8") == len(quantized)
        share = 100 * quantized["multiply_accumulates"].sum() / layers["multiply_accumulates"].sum()
        shares = [each["int8_share"] for each in found.values()]
        assert shares == pytest.approx([0, 0, share], abs=0.01)
        assert share > 75
    hold_error(name, kl)
    shutil.rmtree("artifacts")  # up to a gigabyte of tensors, with DVC's copy
    shutil.rmtree(".dvc")
    assert auto <= mse


def test_the_example(tmp_path, monkeypatch):
    """With a process for each stage, as a user has it. The other models save those starts."""
    run("narrowgauge", "init", project := tmp_path / "project")
    monkeypatch.chdir(project)
    assert "warning" not in run("dvc", "repro")
    check_run("example", project)
    assert (EXAMPLE_FOLDER / "fashion_cnn.onnx").stat().st_size < 10**6


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model(tmp_path, monkeypatch, real_data, name):
    words = f"model=onnx model.path={{}}/onnx/{name}.onnx {MODELS[name]}".split()
    # Ranking the layers of the ImageNet models would add a minute, and show nothing new.
    words += ["report.ranking_samples=0"] if "dataset=images" in words else []
    project = tmp_path / "project"
    narrowgauge("init", str(project), *(word.format(real_data) for word in words))
    monkeypatch.chdir(project)
    repro(project)
    check_run(name, project)


def coco_tensors(folder, count, size):
    files = sorted(folder.iterdir())[:count]
    images = [Image.open(f).convert("RGB").resize((size, size), Image.BILINEAR) for f in files]
    return np.float32(images).transpose(0, 3, 1, 2) / 255


def test_a_detector_with_unusual_images_among_its_samples(tmp_path, real_data, caplog):
    model = real_data / "onnx/fastestdet.onnx"
    samples = coco_tensors(real_data / "coco/images/train2017", 64, 352)
    unseen = coco_tensors(real_data / "coco/images/val2017", 32, 352)
    errors = {}
    for method in ("auto", "mse"):
        quantize_model(model, tmp_path / f"{method}.onnx", samples, method=method)
        errors[method] = evaluate_model(model, tmp_path / f"{method}.onnx", unseen)
    print(f"fastestdet: {errors}")
    assert "samples[6] (" in caplog.text
    assert lint(load_graph(tmp_path / "auto.onnx"), "tensorrt").findings == ()
    assert errors["auto"]["output_error"] <= errors["mse"]["output_error"]
    (output,) = errors["auto"]["outputs"].values()
    hold_error("fastestdet", output["relative_error"])


def test_lint_finds_nothing_to_mend_in_yolov8(tmp_path, real_data):
    samples = coco_tensors(real_data / "coco/images/train2017", 12, 640)
    quantize_model(real_data / "onnx/yolov8n.onnx", tmp_path / "int8.onnx", samples)
    verdict = lint(load_graph(tmp_path / "int8.onnx"), "tensorrt")
    print(f"yolov8n: {verdict.relative_bytes:.3f} of FP16's bytes")
    assert verdict.findings == ()
    assert verdict.is_likely_faster


def test_a_tracker_with_spelt_out_norms_is_estimated_cheaper_than_fp16(tmp_path, real_data):
    folder = real_data / "coco/images/train2017"
    samples = {"template": coco_tensors(folder, 12, 128), "search": coco_tensors(folder, 12, 256)}
    quantize_model(real_data / "onnx/vittrack.onnx", tmp_path / "int8.onnx", samples)
    model = load_graph(tmp_path / "int8.onnx")
    verdict = lint(model, "tensorrt")
    print(f"vittrack: {verdict.relative_bytes:.3f} of FP16's bytes")
    assert verdict.relative_bytes < 1
    layers = {each.node for each in verdict.layers if each.runs_in_int8}
    assert [each.product.name in layers for each in gelus(model.graph)] == [True] * 3
    assert not [each for each in verdict.findings if "gelu" in each.kind]
