"""DOTA's label files: four corners in pixels, a class's name, and whether it is difficult."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.dataset import Box, Outline, Sample, SampleSet
from narrowgauge.data.labels.classes import Labels
from narrowgauge.data.labels.yolo_labels import label_file, numbers_in, words_in

_HEADER = re.compile(r"\s*(imagesource|gsd|acquisition dates)\s*:", re.IGNORECASE)
_CORNERS = 8  # numbers
# DOTA's tool for cutting images into tiles marks with 2 what it has cut through.
_DIFFICULTIES = ("0", "1", "2")
# An object at the edge of a tile reaches beyond it, but not by a whole image.
_MOST_OVERHANG = 1


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """The place and text of each that has words. An absent file means a background image."""
    for number, text in enumerate(read_text(path).split("\n") if path.is_file() else (), 1):
        if words_in(text):
            yield f"{path}, line {number}", text.strip()


def _images(samples: Sequence[Sample]) -> list[Path]:
    return [each.source for each in samples if isinstance(each.source, Path)]


def has_dota_labels(samples: Sequence[Sample]) -> bool:
    """By the first line that any has. YOLO's are all numbers."""
    lines = (text for image in _images(samples) for _, text in _lines(label_file(image)))
    first = next(lines, "")
    words = words_in(first)
    has_a_name = len(words) > _CORNERS and not numbers_in(words)
    return bool(_HEADER.match(first) or (has_a_name and numbers_in(words[:_CORNERS])))


def _size(image: Path) -> tuple[int, int]:
    try:
        with Image.open(image) as opened:
            return opened.size
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise NarrowgaugeError(f"{image} cannot be read ({error}). Replace it.") from error


def _object(place: str, text: str, size: tuple[int, int]) -> tuple[tuple[float, ...], str, bool]:
    """Its corners in fractions, its class's name, and whether it is difficult."""
    words = words_in(text)
    pixels, name = numbers_in(words[:_CORNERS]), words[_CORNERS:]
    difficulty = name.pop() if numbers_in(name[-1:]) else "0"
    is_named = name and not numbers_in(name[:1])
    if not (
        pixels and all(map(math.isfinite, pixels)) and is_named and difficulty in _DIFFICULTIES
    ):
        raise NarrowgaugeError(
            f"{place}: {text[:80]!r} is not one of DOTA's objects. Write `x1 y1 x2 y2 x3 y3 x4 y4 "
            "class difficult`: the corners in pixels, a name, and 0 or 1."
        )
    corners = tuple(value / size[index % 2] for index, value in enumerate(pixels))
    if min(corners) < -_MOST_OVERHANG or max(corners) > 1 + _MOST_OVERHANG:
        raise NarrowgaugeError(
            f"{place}: the object lies far outside its image of {size[0]}x{size[1]}. If the images "
            "were cut or scaled, give the labels that were made with them."
        )
    return corners, " ".join(name), difficulty != "0"


def with_dota_labels(samples: Sequence[Sample], classes: list[str]) -> SampleSet:
    """Without `classes`, the names that occur are numbered alphabetically."""
    files = []
    for image in _images(samples):
        lines = [each for each in _lines(label_file(image)) if not _HEADER.match(each[1])]
        size = _size(image) if lines else (1, 1)
        files.append([(place, *_object(place, text, size)) for place, text in lines])
    classes = classes or sorted({name for rows in files for _, _, name, _ in rows})
    labels = Labels(classes)
    labelled = []
    for sample, rows in zip(samples, files, strict=True):
        boxes, outlines = [], []
        for place, corners, name, is_difficult in rows:
            if (label := labels.find(name, place)) is None:
                raise NarrowgaugeError(
                    f"{place}: {name!r} is not in dataset.classes. Add it there."
                )
            x, y = corners[::2], corners[1::2]
            # Like a crowd, a difficult object is neither missed nor found.
            boxes.append(Box(label, min(x), min(y), max(x) - min(x), max(y) - min(y), is_difficult))
            outlines.append(Outline(polygons=(corners,)))
        labelled.append(replace(sample, label=None, boxes=tuple(boxes), outlines=tuple(outlines)))
    return SampleSet(labelled, classes)
