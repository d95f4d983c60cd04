"""The models of the benchmark of tasks, as the settings that `narrowgauge init` gets for each."""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path

COCO = "dataset=detection dataset.calibration={data}/coco/images/train2017"
BOXES = f"{COCO} dataset.evaluation={{data}}/coco-mini/instances_val2017.json"
PEOPLE = f"{COCO} dataset.evaluation={{data}}/coco-mini/person_keypoints_val2017.json"
PHOTOS = "dataset=images dataset.calibration={data}/coco/images/train2017"
OPENCV = "preprocess.interpolation=opencv_linear"


@dataclass(frozen=True)
class Case:
    source: str  # a file in DATA/onnx, or a name on the Hugging Face hub
    settings: str  # {data} and {work} stand for those folders
    metric: str | None = None
    published: float | None = None  # FP32's figure, measured by other code; see DATA's SOURCES.md

    @property
    def is_on_hub(self) -> bool:
        return "/" in self.source

    def arguments(self, data: Path, work: Path) -> list[str]:
        path = (
            work / f"{Path(self.source).name}.onnx"
            if self.is_on_hub
            else data / "onnx" / self.source
        )
        words = [word.format(data=data, work=work) for word in self.settings.split()]
        return ["model=onnx", f"model.path={path}", *words]


CASES = {
    "YOLOv8n": Case("yolov8n.onnx", BOXES, "map", 44.34),
    "YOLO26n-seg": Case("yolo26n-seg_deq.onnx", BOXES, "mask_map", 39.84),
    "YOLO11n-pose": Case("yolo11n-pose_deq.onnx", PEOPLE, "keypoint_map", 44.05),
    "DEIMv2-Atto": Case("deimv2_atto.onnx", f"{BOXES} preprocess=yolo", "map", 30.07),
    "DeepLabV3": Case(
        "deeplabv3_mnv2_257.onnx",
        f"{PHOTOS} dataset.evaluation={{data}}/coco/images/val2017 "
        f"dataset.evaluation_targets={{data}}/coco/masks/val2017 preprocess=inception {OPENCV}",
        "miou",
        33.19,
    ),
    # There is no second set of faces, so the draw's 64 are among the 200 that are evaluated.
    "MobileFaceNet": Case(
        "mobilefacenet.onnx",
        "dataset=images dataset.calibration={data}/orl-faces calibration.samples=64 "
        f"dataset.evaluation={{data}}/orl-faces preprocess=inception {OPENCV} task=embedding",
        "rank1",
        98.5,
    ),
    "Real-ESRGAN": Case(
        "realesr_animevideov3_x4.onnx",
        f"{PHOTOS} dataset.evaluation={{data}}/set5-x4/lr "
        "dataset.evaluation_targets={data}/set5-x4/hr preprocess=plain",
        "psnr",
        28.23,
    ),
    "PP-OCRv4": Case(
        "ppocrv4_rec.onnx",
        "dataset=images dataset.labels=text dataset.calibration={data}/iiit5k/train.txt "
        "dataset.evaluation={data}/iiit5k/test.txt preprocess=paddleocr task=text_recognition",
        "words",
        91.0,
    ),
    "VitTrack": Case(
        "vittrack.onnx",
        "dataset=images dataset.calibration={work}/pairs/train2017.csv "
        f"dataset.evaluation={{work}}/pairs/val2017.csv preprocess=detr {OPENCV}",
    ),
    "FastestDet": Case("fastestdet.onnx", f"{BOXES} preprocess=opencv", "map", 17.98),
    "DETR ResNet-50": Case("facebook/detr-resnet-50", f"{BOXES} preprocess=detr", "map"),
    "DINOv2-S": Case(
        "facebook/dinov2-small",
        f"{PHOTOS} dataset.evaluation={{data}}/coco-mini/val2017 preprocess=imagenet",
        "cosine",
    ),
}


def write_pairs(data: Path, folder: Path, count: int = 64) -> None:
    """A tracker's inputs: the middle of a photograph, and a wider crop that is moved a little."""
    from PIL import Image

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    draws = random.Random(0)
    for split in ("train2017", "val2017"):
        lines = ["template,search"]
        for file in sorted((data / "coco/images" / split).iterdir())[:count]:
            image = Image.open(file).convert("RGB")
            reach = min(image.size) // 5
            x, y = image.width // 2, image.height // 2
            image.crop((x - reach, y - reach, x + reach, y + reach)).save(
                folder / f"{file.stem}t.png"
            )
            x, y = (each + draws.randint(-reach // 2, reach // 2) for each in (x, y))
            wide = (x - 2 * reach, y - 2 * reach, x + 2 * reach, y + 2 * reach)
            image.crop(wide).save(folder / f"{file.stem}s.png")
            lines.append(f"{file.stem}t.png,{file.stem}s.png")
        (folder / f"{split}.csv").write_text("\n".join(lines) + "\n")
