"""COCO's JSON: boxes, masks and keypoints."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.dataset import Box, Outline, Sample, SampleSet
from narrowgauge.data.files.locating import locate
from narrowgauge.data.labels.categories import Category, labels_of_categories

_FAULTS = (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError)


def _in_fractions(numbers: list[float], units: list[float]) -> tuple[float, ...]:
    if not all(units):
        raise ValueError("its image has a width or height of 0")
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


def _box(entry: dict[str, Any], outline: Outline, width: float, height: float) -> list[float]:
    """In fractions of the image. Some tools leave it out where there is a polygon."""
    if not entry.get("bbox") and outline.polygons:
        corners = np.concatenate(outline.polygons).reshape(-1, 2)
        return [*corners.min(axis=0).tolist(), *np.ptp(corners, axis=0).tolist()]
    box = list(_in_fractions(entry["bbox"], [width, height]))
    if len(box) != 4 or min(box[2:]) < 0:
        raise ValueError(f"its bbox is {entry['bbox']}")
    return box


def _id(value: object) -> int | str:
    """Spreadsheets and scripts turn 7 into "7" or 7.0."""
    text = str(value).strip()
    return int(float(text)) if re.fullmatch(r"-?[0-9]{1,15}(\.0*)?", text) else text


def _by_id(entries: list[dict[str, Any]]) -> dict[int | str, dict[str, Any]]:
    found: dict[int | str, dict[str, Any]] = {}
    for entry in entries:
        if (key := _id(entry["id"])) in found and found[key] != entry:
            raise ValueError(f"two have the id {key}")
        found[key] = entry
    return found


def _image_folders(path: Path) -> list[Path]:
    """Where COCO, CVAT, Roboflow and Label Studio keep the images that such a file names."""
    split = path.stem.rpartition("_")[2]
    above = path.absolute().parent.parent
    usual = [above / split, above / "images" / split, path.parent / split, path.parent / "images"]
    return list(filter(Path.is_dir, [*usual, path.parent, above / "images"]))


class CocoFile:
    def __init__(self, path: Path, images: Path | None) -> None:
        self._path = path
        self._folders = [images] if images else _image_folders(path)
        with self._reading("its top level"):
            self._content = json.loads(read_text(path))
            self._images = _by_id(self._content["images"])

    @contextmanager
    def _reading(self, place: str) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise NarrowgaugeError(
                f"{self._path} is not COCO's detection JSON, in {place}: {fault}. Export it again."
            ) from error

    def images(self) -> list[Sample]:
        with self._reading("its images"):
            names = [image["file_name"] for image in self._images.values()]
            return [Sample(n, locate(self._folders, n), place=str(self._path)) for n in names]

    def labelled(self, classes: Sequence[str] = ()) -> SampleSet:
        """The samples with their objects, whose categories are matched with `classes` by name."""
        with self._reading("its categories"):
            listed = _by_id(self._content["categories"])
            categories = [
                Category(key, str(listed[key]["name"]).strip(), listed[key].get("supercategory"))
                for key in sorted(listed)
            ]
        with self._reading("its annotations"):
            annotations = self._content.get("annotations") or []
            used = {_id(entry.get("category_id")) for entry in annotations}
        labels, names = labels_of_categories(categories, used, classes, self._path)
        objects: dict[int | str, list[tuple[Box, Outline]]] = {key: [] for key in self._images}
        sizes: dict[int | str, tuple[float, float]] = {}
        for index, entry in enumerate(annotations):
            with self._reading(f"annotation {index}"):
                key = _id(entry["image_id"])
                image = self._images[key]
                size = sizes[key] = (float(image["width"]), float(image["height"]))
                outline = _outline(entry, *size)
                left, top, width, height = _box(entry, outline, *size)
                is_crowd = str(entry.get("iscrowd")).lower() in ("1", "1.0", "true")
                box = Box(labels[_id(entry["category_id"])], left, top, width, height, is_crowd)
                objects[key].append((box, outline))
        samples = [
            replace(
                sample,
                boxes=tuple(box for box, _ in own),
                outlines=tuple(outline for _, outline in own),
                labelled_size=sizes.get(key),
            )
            for sample, (key, own) in zip(self.images(), objects.items(), strict=True)
        ]
        ids = [key for key in sorted(labels, key=labels.__getitem__) if isinstance(key, int)]
        return SampleSet(samples, names, category_ids=ids if len(ids) == len(names) else [])
