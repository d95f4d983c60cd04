"""The INT8 benchmark's models, and the images that calibrate and evaluate each."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import draw
from narrowgauge.evaluation.task import Task
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.classification import Classification

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET = Recipe("centre_crop", 224, "pillow_bicubic", 0.875, mean=MEAN, std=STD)
INCEPTION = Recipe("stretch", scale=127.5, mean=1)
ULTRALYTICS = Recipe("letterbox", interpolation="opencv_linear", pad=114)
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
    task: Task = field(default_factory=Classification)
    is_ablated: bool = False
    is_slow: bool = False

    @property
    def is_on_hub(self) -> bool:
        return not self.source.endswith(".onnx")

    def splits(self, data: Path) -> Splits:
        calibration, evaluation = (
            read_image_list(data / "imagenet" / name) for name in ("calibration.txt", "val.txt")
        )
        return draw(calibration, self.calibration, seed=0), evaluation[: self.evaluation]


@dataclass(frozen=True)
class Detector(Model):
    recipe: Recipe = ULTRALYTICS
    calibration: int = 64
    evaluation: int = 128
    batch: int = 1
    task: Task = field(default_factory=AutoTask)

    def splits(self, data: Path) -> Splits:
        def first(split: str, count: int) -> list[Sample]:
            files = sorted((data / "coco/images" / split).iterdir())[:count]
            return [Sample(file.name, file) for file in files]

        return first("train2017", self.calibration), first("val2017", self.evaluation)


MODELS = {
    "ResNet-18": Model("onnx/resnet18.onnx", IMAGENET, is_ablated=True),
    "ResNet-50": Model("timm/resnet50.a1_in1k", replace(IMAGENET, crop_fraction=0.95)),
    "EfficientNet-Lite0": Model("onnx/efficientnet_lite0.onnx", IMAGENET, is_ablated=True),
    "MobileNetV1-0.25": Model(
        "onnx/mobilenet_v1_0.25_128.onnx", INCEPTION, label_offset=1, is_ablated=True
    ),
    "ViT-B/16": Model("google/vit-base-patch16-224", INCEPTION, calibration=48, is_slow=True),
    "YOLOv8n": Detector("onnx/yolov8n.onnx"),
}
