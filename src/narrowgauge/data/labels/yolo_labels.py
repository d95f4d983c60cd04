"""YOLO's label files: boxes, polygons and keypoints."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.dataset import Box, Outline, Sample
from narrowgauge.data.files.folders import walk
from narrowgauge.data.files.left_out import warn_of_files
from narrowgauge.data.files.locating import in_any_case
from narrowgauge.data.labels.keypoint_rows import BOX, keypoint_count, keypoint_width
from narrowgauge.data.stored.batch_file import MAX_LABEL

# Labelling tools let a box overhang the image a little; pixels would go far beyond this.
_MOST_RELATIVE = 1.5
_FOLDERS = ("labels", "labelTxt", "annfiles")  # YOLO's, DOTA's and MMRotate's


def labels_folders(folder: Path) -> list[Path]:
    """Where a folder of images may have its labels: under one of these in place of `images`."""
    parts = folder.absolute().parts
    places = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    return [Path(*parts[: places[-1]], name) for name in _FOLDERS] if places else []


def _labels_of_folder(folder: Path) -> Path:
    """The folder that has the label files of the images in this one."""
    labels = next(filter(Path.is_dir, map(in_any_case, labels_folders(folder))), None)
    if labels is None:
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


def words_in(line: str) -> list[str]:
    return re.findall(r'[^\s,;"]+', line.partition("#")[0])


def _starts_with_an_object(path: Path) -> bool:
    """Which tells a label file from a classes.txt or a README among them."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    return bool(
        (row := numbers_in(next(filter(None, map(words_in, lines)), []))) and len(row) > BOX
    )


def numbers_in(words: list[str]) -> list[float]:
    """A line's class and numbers, or nothing if it has other words."""
    try:
        return list(map(float, words))
    except ValueError:
        return []


def _object(row: list[float], keypoints: int | None) -> tuple[Box, Outline] | None:
    """The object on one line, unless the line is none."""
    if not row:
        return None
    label, *rest = row
    numbers = np.array(rest)
    outline = Outline()
    if keypoints and len(rest) != BOX:
        if (width := keypoint_width(len(rest), keypoints)) is None:
            return None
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


class _Line(NamedTuple):
    number: int
    start: str  # of its text
    row: list[float]


def _lines(path: Path) -> list[_Line]:
    """An absent or empty file means a background image."""
    texts = enumerate(read_text(path).split("\n") if path.is_file() else (), 1)
    return [
        _Line(n, text.strip()[:60], numbers_in(words))
        for n, text in texts
        if (words := words_in(text))
    ]


def _objects(path: Path, lines: list[_Line], keypoints: int | None) -> list[tuple[Box, Outline]]:
    objects = []
    for line in lines:
        if (found := _object(line.row, keypoints)) is None:
            more = "Keypoints may follow, or a polygon's corners may stand for the box."
            if keypoints:
                more = f"Then write all {keypoints} keypoints, as `x y` or `x y visibility`."
            raise NarrowgaugeError(
                f"{path}, line {line.number}: {line.start!r} is not a box. Write `class x y "
                "width height`: a whole number, then the centre and size in fractions of the "
                f"image. {more}"
            )
        objects.append(found)
    return objects


def with_yolo_labels(
    samples: Sequence[Sample], stated_keypoints: int | None, model_keypoints: int | None
) -> list[Sample]:
    """The samples with their objects. A row that repeats another counts once, as in Ultralytics."""
    paths = [label_file(each.source) for each in samples if isinstance(each.source, Path)]
    files = list(map(_lines, paths))
    numbers = [line.row[1:] for lines in files for line in lines]
    keypoints = stated_keypoints or keypoint_count(numbers, model_keypoints, paths[0].parent)
    labelled = []
    repeating = []
    for sample, path, lines in zip(samples, paths, files, strict=True):
        rows = _objects(path, lines, keypoints)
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
