"""The INT8 benchmark's models, and the images that calibrate and evaluate each."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from narrowgauge.common.graphs import load_graph
from narrowgauge.common.setting_types import EXAMPLE_FOLDER
from narrowgauge.data.dataset import Sample
from narrowgauge.data.datasets.idx import read_idx
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import draw
from narrowgauge.models.darknet.source import Darknet

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET = Recipe("centre_crop", 224, "pillow_bicubic", 0.875, mean=MEAN, std=STD)
INCEPTION = Recipe("stretch", scale=127.5, mean=1)
YOLO = Recipe("stretch", interpolation="opencv_linear")
Splits = tuple[list[Sample], list[Sample]]


@dataclass(frozen=True)
class Model:
    """An ImageNet classifier."""

    source: str  # a file in DATA, or a name on the Hugging Face hub
    recipe: Recipe
    label_offset: int = 0
    calibration: int = 256
    evaluation: int = 1000
    batch: int = 8  # at which its cost is counted
    group: str = "classifier"

    @property
    def is_on_hub(self) -> bool:
        return not self.source.endswith((".onnx", ".cfg"))

    def load(self, data: Path) -> ir.Model:
        path = data / self.source
        if path.suffix == ".cfg":
            return Darknet(str(path), str(path.with_suffix(".weights"))).load(data)
        return load_graph(path)

    def splits(self, data: Path) -> Splits:
        calibration, evaluation = (
            read_image_list(data / "imagenet" / name) for name in ("calibration.txt", "val.txt")
        )
        return draw(calibration, self.calibration, seed=0), evaluation[: self.evaluation]


@dataclass(frozen=True)
class Detector(Model):
    recipe: Recipe = YOLO
    calibration: int = 64
    evaluation: int = 32
    group: str = "other"

    def splits(self, data: Path) -> Splits:
        def first(split: str, count: int) -> list[Sample]:
            files = sorted((data / "coco/images" / split).iterdir())[:count]
            return [Sample(file.name, file) for file in files]

        return first("train2017", self.calibration), first("val2017", self.evaluation)


@dataclass(frozen=True)
class Example(Model):
    source: str = "fashion_cnn.onnx"
    recipe: Recipe = Recipe(layout="chw")  # noqa: RUF009 - it is frozen
    group: str = "other"

    def load(self, data: Path) -> ir.Model:
        return load_graph(EXAMPLE_FOLDER / self.source)

    def splits(self, data: Path) -> Splits:
        def first(split: str, count: int) -> list[Sample]:
            images = read_idx(EXAMPLE_FOLDER / f"{split}-images-idx3-ubyte.gz")
            return [Sample(str(row), partial(images.take, row, 0)) for row in range(count)]

        return first("train", self.calibration), first("t10k", self.evaluation)


MODELS = {
    "ResNet-18": Model("onnx/resnet18.onnx", IMAGENET),
    "EfficientNet-Lite0": Model("onnx/efficientnet_lite0.onnx", IMAGENET),
    "MobileNetV1-0.25": Model("onnx/mobilenet_v1_0.25_128.onnx", INCEPTION, label_offset=1),
    "ResNet-50": Model("timm/resnet50.a1_in1k", replace(IMAGENET, crop_fraction=0.95)),
    "ViT-B/16": Model("google/vit-base-patch16-224", INCEPTION, calibration=48, evaluation=200),
    "YOLOv8n": Detector("onnx/yolov8n.onnx", batch=1),
    "FastestDet": Detector("onnx/fastestdet.onnx"),
    "Yolo-Fastest": Detector("darknet/yolo-fastest-1.1.cfg"),
    "Example": Example(),
}
