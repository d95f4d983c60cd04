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
from narrowgauge.data.files.columns import PATH_WORDS, LabelError, Table, names_a_path_column
from narrowgauge.data.files.images import SUFFIXES, is_image_name
from narrowgauge.data.files.locating import locate
from narrowgauge.data.files.other_files import require_a_list
from narrowgauge.data.labels.classes import Labels, unquoted
from narrowgauge.data.stored.batch_file import MAX_LABEL

MAX_LINE = 4096
_SEPARATORS = ",;\t \N{NO-BREAK SPACE}"
_SEPARATOR = f"[{_SEPARATORS}]+"
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(SUFFIXES))
# Paths hold spaces and commas unquoted, so a line is split by what ends the path, and not by one
# delimiter: a closing quote, else an image suffix, else the number that ends the line.
_QUOTED = re.compile(f'"(?P<path>(?:[^"]|"")*)"(?:{_SEPARATOR}(?P<label>.*))?')
_AFTER_SUFFIX = re.compile(f"(?P<path>.*(?:{_SUFFIX})){_SEPARATOR}(?P<label>.*)", re.IGNORECASE)
_BEFORE_NUMBER = re.compile(f'(?P<path>.*[^{_SEPARATORS}]){_SEPARATOR}(?P<label>"?[-+]?[0-9.]+"?)')
_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,9})(?:\.0*)?")
# Nearly every line of a long list is `name.jpg,7` or `name.jpg`, which need no closer look.
_PLAIN = r"(?!sep=)[\w./][^\n\0]{0,999}\.(?i:jpe?g|png)(?:[,;\t ](?P<digits>[0-9]{1,7}))?"
_LINE = re.compile(f"^(?:{_PLAIN}|(?P<other>.*))$", re.MULTILINE)
_NO_LABEL = -1


def _split(line: str) -> tuple[str, str | None]:
    if match := _QUOTED.fullmatch(line):
        return match["path"].replace('""', '"'), match["label"]
    if not is_image_name(line) and (
        match := _AFTER_SUFFIX.fullmatch(line) or _BEFORE_NUMBER.fullmatch(line)
    ):
        return match["path"], match["label"]
    return line, None


def _is_text(line: str) -> bool:
    return len(line) <= MAX_LINE and "\0" not in line


def _is_content(line: str) -> bool:
    is_comment = line.strip(_SEPARATORS).startswith(("# ", "sep="))
    return bool(line.strip(f'"{_SEPARATORS}')) and not is_comment


def _is_header(line: str, name: str, label: str | None, image: Path) -> bool:
    if names_a_path_column(re.split("[,;\t]", line)) and not image.is_file():
        return True
    has_number = label is not None and _WHOLE_NUMBER.fullmatch(label)
    looks_like_a_sample = has_number or re.search(r"[0-9/\\.]", name) or image.is_file()
    return not looks_like_a_sample and any(word in line.lower() for word in PATH_WORDS)


def _label(text: str, by_name: Labels, place: str) -> int:
    match = _WHOLE_NUMBER.fullmatch(text)
    if match and int(match[1]) <= MAX_LABEL:
        return int(match[1])
    if (label := by_name.find(text)) is not None:
        return label
    by_name.require_no_twin(text, place)
    raise LabelError(
        f"{place}: {text!r} is not a label. A line is `path,label` or `path`, where a label is a "
        f"whole number from 0 to {MAX_LABEL:,} or a name from the file that dataset.classes names."
    )


def names_an_image(path: Path) -> bool:
    """Whether a text file is a list, by one of its first lines naming an image that exists."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n", 8)[:8]
    names = (_split(line.strip(_SEPARATORS))[0] for line in lines if len(line) < 256)
    images = (locate([path.parent], name) for name in names if name.isprintable())
    return any(is_image_name(image.name) and image.is_file() for image in images)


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
        self._path = path
        self._by_name = Labels(classes)
        self._as_text = as_text
        self._with_labels = with_labels
        require_a_list(path)
        self._text = read_text(path)
        self._table: Table | None = None  # if its header has more than `path,label`
        self._has_more_images = False
        self._is_labelled = False
        # For each sample: its line's number, where that starts in the text, and its label or -1.
        self._numbers = array("q")
        self._starts = array("q")
        self._labels = array("q")
        self._read()
        if with_labels and not as_text:
            self._tell_names_from_numbers(classes)
        if not self._starts:
            raise NarrowgaugeError(f"{path} lists no images. Write one `path,label` a line.")

    def _read(self) -> None:
        has_classes = self._with_labels and not self._as_text
        takes_plain_lines = False
        for number, line in enumerate(_LINE.finditer(self._text), 1):
            digits = line["digits"]
            is_alike = not self._with_labels or (digits is not None) == self._is_labelled
            if takes_plain_lines and is_alike and line["other"] is None:
                label: int | None = int(digits) if digits and has_classes else _NO_LABEL
            else:
                label = self._checked_label(number, line[0], line.end())
                takes_plain_lines = bool(self._starts) and not self._table
            if label is not None:
                self._numbers.append(number)
                self._starts.append(line.start())
                self._labels.append(label)

    def _tell_names_from_numbers(self, classes: Sequence[str]) -> None:
        """Classes may be called by numbers that are not their labels, as coins are."""
        named = {int(n): label for label, n in enumerate(classes) if re.fullmatch("[0-9]{1,7}", n)}
        if all(number == label for number, label in named.items()):
            return
        numbers = {
            row: int(match[1])
            for row in range(len(self))
            if (match := _WHOLE_NUMBER.fullmatch(self._name_and_text(self._raw(row))[1] or ""))
        }
        used = set(numbers.values())
        if not used <= named.keys() or all(named[each] == each for each in used):
            return
        if len(numbers) == len(self) and max(used) < len(classes):
            raise LabelError(
                f"{self._path}: its labels may be the numbers of the classes, or their names, "
                "which are other numbers. If they are numbers, leave out dataset.classes. If they "
                "are names, write each class's place from 0 instead."
            )
        for row, number in numbers.items():
            self._labels[row] = named[number]

    def _raw(self, row: int) -> str:
        return next(_LINE.finditer(self._text, self._starts[row]))[0]

    def _place(self, number: int) -> str:
        return f"{self._path}, line {number}"

    def _name_and_text(self, raw: str) -> tuple[str, str | None]:
        if (table := self._table) is None:
            name, text = _split(raw.strip(_SEPARATORS))
            text = unquoted((text or "").strip())
            return name, (text if self._as_text else text.strip('"')).strip() or None
        cells = table.cells(raw)
        name = cells[table.path]
        if not is_image_name(name):
            name = next(iter(table.images(raw).values()), name)
        return name, None if table.label is None else cells[table.label] or None

    def _located(self, name: str, number: int) -> Path:
        try:
            return locate([self._path.parent], name)
        except OSError as error:
            place = self._place(number)
            raise NarrowgaugeError(f"{place}: {error.strerror}. Correct the path.") from error

    def _lines_from(self, start: int) -> Iterator[str]:
        lines = (line[0] for line in _LINE.finditer(self._text, start))
        return (line for line in lines if _is_content(line) and _is_text(line))

    def _takes_as_header(self, number: int, raw: str, end: int) -> bool:
        if self._has_more_images:
            return False
        table = Table(raw.strip(" "))
        below = next(self._lines_from(end + 1), "")
        # Above two or more images a line, any words are a header.
        self._has_more_images = len(table.images(below)) > 1 and not table.images(raw)
        name, text = self._name_and_text(raw)
        is_header = _is_header(raw.strip(_SEPARATORS), name, text, self._located(name, number))
        if not (self._has_more_images or is_header):
            return False
        # Under more than `path,label`, as pandas writes, columns are taken by name.
        columns = table.label_columns(below, self._as_text)
        is_plain = (table.path, len(table.names)) == (0, 2) or not (columns or table.path)
        has_spaces = not re.search("[,;\t]", raw)  # which paths may hold too
        if self._has_more_images or not (is_plain or has_spaces):
            self._table = table
            if self._with_labels:
                table.choose_label(columns, self._lines_from(end + 1), self._place(number))
        return True

    def _checked_label(self, number: int, raw: str, end: int) -> int | None:
        """The label on a line of any form, or `None` if the line is no sample."""
        place = self._place(number)
        if not _is_text(raw):
            raise NarrowgaugeError(
                f"{place} holds binary data or over {MAX_LINE:,} characters. A list is UTF-8 text "
                "with one image a line."
            )
        if not _is_content(raw):
            return None
        if not self._starts and self._takes_as_header(number, raw, end):
            return None
        text = self._name_and_text(raw)[1] if self._with_labels else None
        label = _NO_LABEL if text is None or self._as_text else _label(text, self._by_name, place)
        if self._starts and (text is not None) != self._is_labelled:
            first = self[0]
            raise LabelError(
                f"{place} has {'no' if text is None else 'a'} label, unlike {first.place} "
                f"({first.name!r}). Give every line a label, or none."
            )
        self._is_labelled = text is not None
        return label

    def labels(self) -> np.ndarray:
        """Each sample's label, or -1 if it has none."""
        return np.array(self._labels)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        number = self._numbers[row]
        raw = self._raw(row)
        name, text = self._name_and_text(raw)
        inputs = None
        if self._table and self._has_more_images:
            cells = self._table.images(raw).items()
            inputs = {column: self._located(cell, number) for column, cell in cells}
        return Sample(
            name,
            self._located(name, number),
            None if self._labels[row] == _NO_LABEL else self._labels[row],
            self._place(number),
            text=text if self._as_text and self._with_labels else None,
            inputs=inputs,
        )


def read_image_list(
    path: Path, classes: Sequence[str] = (), *, as_text: bool = False, with_labels: bool = True
) -> list[Sample]:
    """All the samples of an `ImageList`."""
    return list(ImageList(path, classes, as_text=as_text, with_labels=with_labels))
