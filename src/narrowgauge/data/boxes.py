"""Labelled boxes, from YOLO's text files and from COCO's JSON."""

import json
import math
import re
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.batch_file import MAX_LABEL
from narrowgauge.data.dataset import Box, Sample, SampleSet

# Labelling tools let a box overhang the image a little; pixels would go far beyond this.
_MOST_RELATIVE = 1.5


def label_file(image: Path) -> Path:
    """The path of an image's labels: under `labels` in place of `images`, or else beside it."""
    parts = list(image.absolute().with_suffix(".txt").parts)
    places = [
        index for index, part in enumerate(parts[:-1]) if part.lower() in ("images", "jpegimages")
    ]
    if places:
        labels = Path(*parts[: places[-1]], "labels")
        if labels.is_dir():
            return labels.joinpath(*parts[places[-1] + 1 :])
    return image.with_suffix(".txt")


def read_yolo_labels(path: Path) -> tuple[Box, ...]:
    """The boxes in a YOLO label file. An absent or empty file means a background image."""
    boxes = []
    for number, line in enumerate(read_text(path).split("\n") if path.is_file() else (), 1):
        words = re.findall(r"[^\s,;]+", line.partition("#")[0])
        if not words:
            continue
        try:
            label, x, y, width, height = map(float, words)
        except ValueError:
            label = x = y = width = height = math.nan
        is_label = label.is_integer() and 0 <= label <= MAX_LABEL
        if not (is_label and all(0 <= each <= _MOST_RELATIVE for each in (x, y, width, height))):
            raise NarrowgaugeError(
                f"{path}, line {number}: {line.strip()[:60]!r} is not a box. Write `class x y "
                "width height`: a whole number, then the centre and size in fractions of the image."
            )
        boxes.append(Box(int(label), x - width / 2, y - height / 2, width, height))
    return tuple(boxes)


def _image_folder(path: Path) -> Path:
    """The folder of the images that a COCO file names.

    COCO has `annotations/instances_val2017.json` beside `val2017/`.
    """
    split = path.stem.rpartition("_")[2]
    above = path.absolute().parent.parent
    usual = (above / split, above / "images" / split, path.parent / "images")
    return next(filter(Path.is_dir, usual), path.parent)


def read_coco(path: Path, images: Path | None) -> SampleSet:
    """The samples of a COCO file. Categories become labels in the order of their ids."""
    folder = images or _image_folder(path)
    place = "its top level"
    try:
        content = json.loads(read_text(path))
        categories = sorted(content["categories"], key=lambda each: each["id"])
        labels = {category["id"]: label for label, category in enumerate(categories)}
        listed = {image["id"]: image for image in content["images"]}
        boxes: dict[object, list[Box]] = {key: [] for key in listed}
        for index, entry in enumerate(content.get("annotations", [])):
            place = f"annotation {index}"
            image = listed[entry["image_id"]]
            sides = (image["width"], image["height"]) * 2
            x, y, width, height = (a / b for a, b in zip(entry["bbox"], sides, strict=True))
            if not math.isfinite(x + y + width + height) or min(width, height) < 0:
                raise ValueError(f"bbox {entry['bbox']}")
            is_crowd = bool(entry.get("iscrowd"))
            boxes[entry["image_id"]].append(
                Box(labels[entry["category_id"]], x, y, width, height, is_crowd)
            )
        place = "its images and categories"
        samples = [
            Sample(
                image["file_name"],
                folder / image["file_name"],
                place=str(path),
                boxes=tuple(boxes[key]),
            )
            for key, image in listed.items()
        ]
        return SampleSet(samples, [str(category["name"]) for category in categories])
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise NarrowgaugeError(
            f"{path} is not COCO's detection JSON, in {place}: {fault}. Export it again."
        ) from error
