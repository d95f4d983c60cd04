"""COCO's JSON: boxes, masks and keypoints."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.dataset import Box, Outline, Sample, SampleSet


def _in_fractions(numbers: list[float], units: list[float]) -> tuple[float, ...]:
    fractions = np.array(numbers, float).reshape(-1, len(units)) / units
    if not np.isfinite(fractions).all():
        raise ValueError("a position is not a number")
    return tuple(fractions.ravel().tolist())


def _outline(entry: dict[str, Any], width: float, height: float) -> Outline:
    segmentation = entry.get("segmentation") or []
    run_lengths = None
    if isinstance(segmentation, dict):
        rows, columns = segmentation["size"]
        counts = segmentation["counts"]
        if isinstance(counts, list) and sum(counts) != rows * columns:
            raise ValueError("its mask's run lengths do not add up to its size")
        run_lengths = {"size": [int(rows), int(columns)], "counts": counts}
        segmentation = []
    elif segmentation and not isinstance(segmentation[0], list):  # one polygon, not in a list
        segmentation = [segmentation]
    # Tools that only draw boxes leave stubs, which enclose nothing.
    whole = (each for each in segmentation if len(each) >= 6 and len(each) % 2 == 0)
    return Outline(
        polygons=tuple(_in_fractions(each, [width, height]) for each in whole),
        run_lengths=run_lengths,
        keypoints=_in_fractions(entry.get("keypoints") or [], [width, height, 1]),
        area=float(entry.get("area") or 0) / (width * height) or None,
    )


def _image_folder(path: Path) -> Path:
    """The folder of the images that a COCO file names.

    COCO has `annotations/instances_val2017.json` beside `val2017/`.
    """
    split = path.stem.rpartition("_")[2]
    above = path.absolute().parent.parent
    usual = (above / split, above / "images" / split, path.parent / split, path.parent / "images")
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
        outlines: dict[object, list[Outline]] = {key: [] for key in listed}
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
            outlines[entry["image_id"]].append(_outline(entry, *sides[:2]))
        place = "its images and categories"
        samples = [
            Sample(
                image["file_name"],
                folder / image["file_name"],
                place=str(path),
                boxes=tuple(boxes[key]),
                outlines=tuple(outlines[key]),
            )
            for key, image in listed.items()
        ]
        names = [str(category["name"]) for category in categories]
        ids = list(labels) if all(isinstance(each, int) for each in labels) else []
        return SampleSet(samples, names, category_ids=ids)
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
