"""Lists of images, one `path,label` or `path` a line, as editors and spreadsheets save them."""

import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.columns import PADDING, QUOTED, LabelError, Table, unquoted
from narrowgauge.data.files.images import SUFFIXES, VIDEO_SUFFIXES, is_media_name, is_video_name
from narrowgauge.data.files.locating import locate
from narrowgauge.data.files.other_files import require_a_list
from narrowgauge.data.labels.classes import labels_of_texts
from narrowgauge.data.stored.batch_file import NO_LABEL

MAX_LINE = 4096
_LINES_SAMPLED = 100
_GAP = f"[{PADDING}]+"
_SUFFIX = rf"\.(?i:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES | VIDEO_SUFFIXES))})"
_VIDEO_SUFFIX = re.compile(rf"\.(?i:{'|'.join(suffix[1:] for suffix in VIDEO_SUFFIXES)})\b")
# Paths hold spaces and commas unquoted, so a line is split by what ends the path, and not by one
# separator: a closing quote, else an image suffix, else the number that ends the line.
_PATH = f'{QUOTED}|.*{_SUFFIX}|.*[^{PADDING}](?={_GAP}"?[-+]?[0-9.]+"?$)|.*'
_PATH_AND_LABEL = re.compile(f"({_PATH})(?:{_GAP}(.*))?")
_NO_CONTENT = re.compile(f'["{PADDING}]*$|[{PADDING}]*(# |sep=)')


def _path_and_label(line: str) -> tuple[str, str]:
    match = _PATH_AND_LABEL.fullmatch(line.strip(PADDING))
    assert match is not None
    return match[1], match[2] or ""


def names_an_image(path: Path) -> bool:
    """Whether a text file is a list, by one of its first lines naming an image that exists."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n", 8)[:8]
    short = [line for line in lines if len(line) < 256]
    texts = [*short, *re.split("[,;\t]", ",".join(short))]
    names = (unquoted(_path_and_label(text)[0]) for text in texts)
    images = (locate([path.parent], name) for name in names if name.isprintable())
    return any(is_media_name(image.name) and image.is_file() for image in images)


class ImageList(Sequence[Sample]):
    """The samples that a list names. An image is looked for only when its sample is asked for.

    Paths are relative to the list. Either every line has a label, or none has. Labels are
    classes, or with `as_text` any text.
    """

    def __init__(
        self,
        path: Path,
        classes: Sequence[str] = (),
        *,
        as_text: bool = False,
        with_labels: bool = True,
    ) -> None:
        require_a_list(path)
        self._path = path
        self._as_text = as_text and with_labels
        self._lines = read_text(path).split("\n")
        self._numbers = array("q", self._content())  # of each sample's line
        self._table: Table | None = None  # if the header has more than `path,label`
        self._path_column = 0
        self._label_column: int | None = None
        self.image_columns: list[str] = []  # their names, if there are several
        if self._numbers:
            self._read_header(with_labels)
        if not self._numbers:
            raise NarrowgaugeError(f"{path} lists no images. Write one `path,label` a line.")
        self.has_videos = self._find_videos(with_labels)
        self.labels = self._read_labels(classes) if with_labels else np.full(len(self), NO_LABEL)

    def _content(self) -> Iterator[int]:
        for number, line in enumerate(self._lines, 1):
            if len(line) > MAX_LINE or "\0" in line:
                raise NarrowgaugeError(
                    f"{self._path}, line {number} holds binary data or over {MAX_LINE:,} "
                    "characters. A list is UTF-8 text with one image a line."
                )
            if not _NO_CONTENT.match(line):
                yield number

    def _line(self, row: int) -> str:
        return self._lines[self._numbers[row] - 1]

    def _place(self, row: int) -> str:
        return f"{self._path}, line {self._numbers[row]}"

    def _located(self, name: str, row: int) -> Path:
        try:
            return locate([self._path.parent], name)
        except OSError as error:
            place = self._place(row)
            raise NarrowgaugeError(f"{place}: {error.strerror}. Correct the path.") from error

    def _read_header(self, with_labels: bool) -> None:
        table, place = Table(self._line(0)), self._place(0)
        below = map(self._line, range(1, min(len(self), _LINES_SAMPLED)))
        fullest = max(below, key=lambda line: len(table.images(line)), default="")
        first = unquoted(_path_and_label(self._line(0))[0])
        if self._located(first, 0).is_file():
            return
        if len(re.findall(f'{_SUFFIX}(?![^"{PADDING}])', self._line(0))) > 1 and not self._as_text:
            raise NarrowgaugeError(
                f"{place} names several images. Put a header above it, such as `image,mask` or the "
                "names of the model's inputs."
            )
        if not table.is_header_of(fullest):
            return
        del self._numbers[0]
        if len(images := table.images(fullest)) > 1:
            self.image_columns = list(images)
        labels = table.label_columns(fullest, self._as_text)
        self._path_column = table.path_column(fullest)
        is_plain = self._path_column == 0 and (len(table.names) == 2 or not labels)
        # Paths may hold spaces too, so those separate columns only where they must.
        if self._numbers and (self.image_columns or not (is_plain or table.separator == " ")):
            self._table = table
            if with_labels and labels:
                lines = map(self._line, range(len(self)))
                self._label_column = table.agreed_column(labels, lines, place)

    def _name_and_label(self, row: int) -> tuple[str, str]:
        if self._table is None:
            name, label = _path_and_label(self._line(row))
            return unquoted(name), unquoted(label).strip()
        cells = self._table.cells(self._line(row))
        label = "" if self._label_column is None else cells[self._label_column]
        return cells[self._path_column], label

    def _find_videos(self, with_labels: bool) -> bool:
        rows = (row for row in range(len(self)) if _VIDEO_SUFFIX.search(self._line(row)))
        found = False
        for row in rows:
            name, label = self._name_and_label(row)
            if is_video_name(name) and label and with_labels:
                raise LabelError(
                    f"{self._place(row)} gives the video {name!r} a label, and frames have none. "
                    "List the videos without labels."
                )
            found = found or is_video_name(name)
        return found

    def _read_labels(self, classes: Sequence[str]) -> np.ndarray:
        """Each sample's class, or `NO_LABEL`. A long list has few different ones to look up."""
        first_rows: dict[str, int] = {}
        rows = range(len(self))
        firsts = array("q", (first_rows.setdefault(self._name_and_label(r)[1], r) for r in rows))
        labels = np.full(len(self), NO_LABEL)
        unlabelled = first_rows.pop("", None)
        if not self._as_text:
            places = {text: self._place(row) for text, row in first_rows.items()}
            labels[list(first_rows.values())] = labels_of_texts(places, classes)
        if first_rows and unlabelled is not None:
            name, labelled = self._name_and_label(unlabelled)[0], min(first_rows.values())
            raise LabelError(
                f"{self._place(unlabelled)} ({name!r}) has no label, unlike line "
                f"{self._numbers[labelled]}. Give every line a label, or none."
            )
        return labels.take(np.array(firsts))

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        name, text = self._name_and_label(row)
        images = self._table.images(self._line(row)) if self._table and self.image_columns else {}
        return Sample(
            name,
            self._located(name, row),
            None if self.labels[row] == NO_LABEL else int(self.labels[row]),
            self._place(row),
            text=text if text and self._as_text else None,
            inputs={column: self._located(cell, row) for column, cell in images.items()} or None,
        )


def read_image_list(
    path: Path, classes: Sequence[str] = (), *, as_text: bool = False, with_labels: bool = True
) -> list[Sample]:
    """All the samples of an `ImageList`."""
    return list(ImageList(path, classes, as_text=as_text, with_labels=with_labels))
