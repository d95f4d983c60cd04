"""YOLO's label files: boxes, polygons and keypoints."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.batch_file import MAX_LABEL
from narrowgauge.data.dataset import Box, Outline, Sample
from narrowgauge.data.folders import walk
from narrowgauge.data.left_out import warn_of_files
from narrowgauge.data.locating import in_any_case

# Labelling tools let a box overhang the image a little; pixels would go far beyond this.
_MOST_RELATIVE = 1.5


def labels_folder(folder: Path) -> Path | None:
    """Where a folder of images would have its labels: under `labels` in place of `images`."""
    parts = folder.absolute().parts
    places = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    return Path(*parts[: places[-1]], "labels") if places else None


def _labels_of_folder(folder: Path) -> Path:
    """The folder that has the label files of the images in this one."""
    labels = labels_folder(folder)
    if labels is None or not (labels := in_any_case(labels)).is_dir():
        return folder
    return labels.joinpath(*folder.absolute().parts[len(labels.parts) :])


def label_file(image: Path) -> Path:
    return in_any_case(_labels_of_folder(image.parent) / f"{image.stem}.txt")


def label_tree(folder: Path) -> tuple[Path, list[Path]]:
    """The folder with the labels of a folder of images, and the text files and folders in it."""
    labels = in_any_case(_labels_of_folder(folder))
    return labels, [path for path in walk(labels) if path.suffix.lower() == ".txt" or path.is_dir()]


def warn_of_orphans(folder: Path, images: Iterable[Path]) -> None:
    labels, inside = label_tree(folder)
    used = set(map(label_file, images))
    orphans = [path for path in inside if path not in used and _starts_with_an_object(path)]
    warn_of_files(orphans, labels, "label no image", "Add their images, or remove them.")


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s,;"]+', line.partition("#")[0])


def _starts_with_an_object(path: Path) -> bool:
    """Which tells a label file from a classes.txt or a README among them."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    return _object(next(filter(None, map(_words, lines)), []), None) is not None


def _keypoint_width(numbers: np.ndarray, keypoint_shape: tuple[int, int] | None) -> int | None:
    """How many numbers each keypoint has, if what follows the class is a box and keypoints."""
    rest = numbers[4:]
    if keypoint_shape:
        return keypoint_shape[1] if len(rest) == math.prod(keypoint_shape) else None
    if not len(rest) or len(rest) % 3:
        return None
    # A polygon has an even count of numbers, and none that is a visibility of 2.
    visibilities = rest[2::3]
    is_keypoints = len(numbers) % 2 or (
        np.isin(visibilities, (0, 1, 2)).all() and 2 in visibilities
    )
    return 3 if is_keypoints else None


def _object(words: list[str], keypoint_shape: tuple[int, int] | None) -> tuple[Box, Outline] | None:
    """The object on one line, unless the line is none."""
    try:
        label, *rest = map(float, words)
    except ValueError:
        return None
    numbers = np.array(rest)
    outline = Outline()
    if width := _keypoint_width(numbers, keypoint_shape):
        points = numbers[4:].reshape(-1, width)
        # Without visibilities, a negative position marks a point that is not labelled.
        seen = points[:, 2] if width == 3 else np.where((points >= 0).all(axis=1), 2, 0)
        points = np.column_stack([points[:, :2] * (seen > 0)[:, None], seen])
        if not (np.abs(points[:, :2]) <= _MOST_RELATIVE).all() or not np.isfinite(seen).all():
            return None
        outline = Outline(keypoints=tuple(points.ravel().tolist()))
        numbers = numbers[:4]
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:
        corners = numbers.reshape(-1, 2)
        if not (np.abs(corners) <= _MOST_RELATIVE).all():
            return None
        outline = Outline(polygons=(tuple(rest),))
        low, high = corners.min(axis=0), corners.max(axis=0)
        numbers = np.concatenate([(low + high) / 2, high - low])
    is_label = label.is_integer() and 0 <= label <= MAX_LABEL
    if not (
        is_label and len(numbers) == 4 and ((numbers >= 0) & (numbers <= _MOST_RELATIVE)).all()
    ):
        return None
    x, y, box_width, box_height = numbers.tolist()
    return Box(int(label), x - box_width / 2, y - box_height / 2, box_width, box_height), outline


def read_yolo_labels(
    path: Path, keypoint_shape: tuple[int, int] | None = None
) -> list[tuple[Box, Outline]]:
    """The objects in a YOLO label file. An absent or empty file means a background image."""
    objects = []
    for number, line in enumerate(read_text(path).split("\n") if path.is_file() else (), 1):
        if not (words := _words(line)):
            continue
        if (found := _object(words, keypoint_shape)) is None:
            raise NarrowgaugeError(
                f"{path}, line {number}: {line.strip()[:60]!r} is not a box. Write `class x y "
                "width height`: a whole number, then the centre and size in fractions of the "
                "image. Keypoints may follow, or a polygon's corners may stand for the box."
            )
        objects.append(found)
    return objects


def with_yolo_labels(
    samples: Sequence[Sample], keypoint_shape: tuple[int, int] | None
) -> list[Sample]:
    """The samples with their objects. A row that repeats another counts once, as in Ultralytics."""
    labelled = []
    repeating = []
    for sample in samples:
        assert isinstance(sample.source, Path)
        path = label_file(sample.source)
        rows = read_yolo_labels(path, keypoint_shape)
        objects = dict.fromkeys(rows)
        if len(objects) < len(rows):
            repeating.append(path.absolute())
        boxes = tuple(box for box, _ in objects)
        outlines = tuple(outline for _, outline in objects)
        labelled.append(replace(sample, label=None, boxes=boxes, outlines=outlines))
    if repeating:
        folder = Path(os.path.commonpath([path.parent for path in repeating]))
        warn_of_files(repeating, folder, "have duplicate rows", "Each such row counts once.")
    return labelled
