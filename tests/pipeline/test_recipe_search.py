"""Published classifiers, each started with a wrong recipe, are told the one that they need."""

import re

import pytest
from projects import narrowgauge, repro

pytestmark = pytest.mark.slow
CIFAR = "dataset=cifar10 dataset.root={}/cifar10"
# Only the calibration samples decide, so these serve for evaluation too.
IMAGENET = (
    "dataset=images dataset.calibration={}/imagenet/calibration.txt "
    "dataset.evaluation={}/imagenet/calibration.txt"
)
IMAGENETS_VALUES = "preprocess.mean=[0.485,0.456,0.406] preprocess.std=[0.229,0.224,0.225]"
CASES = {
    "mnist-8": ("dataset=mnist dataset.root={}/mnist preprocess.mean=0.9", "preprocess.mean=0"),
    "resnet8_cifar10": (f"{CIFAR} preprocess=plain", "preprocess.scale=1"),
    "resnet20_cifar10": (f"{CIFAR} preprocess=raw", "preprocess.scale=255 preprocess.mean=[0.4"),
    "mobilenet_v1_0.25_128": (
        f"{IMAGENET} preprocess=detr",
        "preprocess.scale=127.5 preprocess.mean=1 preprocess.std=1 model.label_offset=1",
    ),
    "resnet18": (f"{IMAGENET} preprocess=opencv", f"{IMAGENETS_VALUES} preprocess.channels=rgb"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_recipe_is_found(real_data, tmp_path, name):
    wrong, right = CASES[name]
    text = f"model=onnx model.path={{}}/onnx/{name}.onnx {wrong} precisions=[fp32] calibration=max"
    text += " calibration.samples=128 report.ranking_samples=0 backend=onnxruntime"
    narrowgauge("init", tmp_path / "project", *(word.format(real_data) for word in text.split()))
    repro(tmp_path / "project")
    said = (tmp_path / "project/report/summary.txt").read_text()
    (warning,) = re.findall("FP32 scores better.*", said)
    print(warning)
    assert right in warning.replace("'", "")
