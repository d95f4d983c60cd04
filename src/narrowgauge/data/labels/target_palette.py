"""Which colour of a mask is which class, from CamVid's file, CVAT's, or a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.files.columns import PADDING, Table
from narrowgauge.data.files.images import to_eight_bits

_GAP = f"[{PADDING}]+"
_COLOUR = rf"(?P<r>[0-9]{{1,3}}){_GAP}(?P<g>[0-9]{{1,3}}){_GAP}(?P<b>[0-9]{{1,3}})"
_LINES = [
    re.compile(rf"(?P<name>[^:]*): *{_COLOUR} *(:.*)?"),  # CVAT's
    re.compile(rf"{_COLOUR}({_GAP}(?P<name>[^0-9{PADDING}].*|.*[^\W0-9].*))?"),  # CamVid's
    re.compile(rf"((?P<id>[0-9]{{1,5}}){_GAP})?((?P<name>.*?){_GAP})?{_COLOUR}"),
]
_HEADINGS = {
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
    "id": "(class|label|train|)[ _]?(id|index)",
    "name": "(class|label|category|)[ _]?names?|class|label|category",
}
_LONGEST_LINE = 512
_MOST_LABEL = 2**16 - 1


class _Entry(NamedTuple):
    place: str
    colour: int  # as 0xRRGGBB
    name: str
    label: int | None


def _by_heading(table: Table, line: str) -> dict[str, str]:
    cells = dict(zip(table.names, table.cells(line), strict=True))
    return {
        key: cell
        for key, pattern in _HEADINGS.items()
        for heading, cell in cells.items()
        if re.fullmatch(pattern, heading, re.IGNORECASE)
    }


def _by_pattern(line: str) -> dict[str, str]:
    match = next(filter(None, (each.fullmatch(line) for each in _LINES)), None)
    return {key: text for key, text in match.groupdict().items() if text} if match else {}


def _entries(path: Path) -> Iterator[_Entry]:
    table = None
    for number, whole in enumerate(read_text(path).split("\n"), 1):
        line = whole[:_LONGEST_LINE].replace('"', "").strip(PADDING)
        if not line or line.startswith(("#", "sep=")):
            continue
        if table is None and _by_heading(Table(whole), whole).keys() >= set("rgb"):
            table = Table(whole)
            continue
        cells = _by_heading(table, whole) if table else _by_pattern(line)
        numbers = [cells.get(key, "") for key in "rgb"]
        if not all(map(str.isdecimal, numbers)):
            # A header may name columns that the lines do not have.
            cells = _by_pattern(line)
            numbers = [cells.get(key, "") for key in "rgb"]
        label = cells.get("id", "0")
        is_colour = all(each.isdecimal() and int(each) < 256 for each in numbers)
        if not (is_colour and label.isdecimal() and int(label) <= _MOST_LABEL):
            raise NarrowgaugeError(
                f"{path}, line {number} is no class with a colour. Write `name,r,g,b`, "
                "`r g b name` or `name:r,g,b::`, with numbers from 0 to 255."
            )
        colour = int.from_bytes(bytes(map(int, numbers)), "big")
        name = cells.get("name", "")
        yield _Entry(f"{path}, line {number}", colour, name, int(label) if "id" in cells else None)


@dataclass(frozen=True)
class Palette:
    path: Path
    labels: dict[int, int]  # by colour
    classes: list[str]

    @classmethod
    def read(cls, path: Path) -> "Palette":
        """A class's number is its id, or else its place. Lines with one name are one class."""
        labels: dict[int, int] = {}
        places: dict[str, int] = {}
        names: dict[int, str] = {}
        for entry in _entries(path):
            place = places.setdefault(entry.name or entry.place, len(places))
            label = place if entry.label is None else entry.label
            if labels.setdefault(entry.colour, label) != label:
                raise NarrowgaugeError(
                    f"{entry.place} has the colour of the class {labels[entry.colour]}. Give each "
                    "class a colour of its own."
                )
            names.setdefault(label, entry.name)
        if not labels:
            raise NarrowgaugeError(f"{path} has no colours. Write one `name,r,g,b` a line.")
        classes = [names.get(label) or f"class {label}" for label in range(max(names) + 1)]
        return cls(path, labels, classes)

    def index_mask(self, image: Image.Image) -> Image.Image:
        pixels = np.asarray(to_eight_bits(image).convert("RGB"), np.int32)
        colours = pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2]
        known, labels = np.array(sorted(self.labels.items())).T
        places = np.searchsorted(known, colours).clip(max=len(known) - 1)
        if (is_other := known[places] != colours).any():
            y, x = np.unravel_index(is_other.argmax(), is_other.shape)
            raise NarrowgaugeError(
                f"its colour {','.join(map(str, pixels[y, x]))} at x={x}, y={y} is not in "
                f"{self.path}; add it there, or save the masks without smoothing, as PNG"
            )
        return Image.fromarray(labels[places].astype(np.uint16))
