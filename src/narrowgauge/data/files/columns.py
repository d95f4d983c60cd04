"""Which columns of a table hold the image and its label, by their names."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.files.images import is_image_name

# The likeliest first.
PATH_WORDS = ("path", "file", "image", "img", "name")
_PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
_LABEL_WORDS = ("label", "class", "target", "category")
_LABEL_NAMES = (*_LABEL_WORDS, "labels", "groundtruth", "truth", "choice")  # Label Studio's last
_TEXT_WORDS = ("text", "caption", "transcript", "word", "answer")
# A model's own answers, and facts about a label, are no labels.
_NO_LABEL = re.compile(r"pred|score|conf|prob|^(is|has)[ _]")
# `class_id` and `class_name` are one fact in two forms.
_FORM = re.compile("(name|id|index|idx|number)$")


class LabelError(NarrowgaugeError):
    """A list's labels cannot be used, though its images may be."""


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def names_a_path_column(names: Sequence[str]) -> bool:
    return any(_bare(name) in _PATH_NAMES for name in names)


def _columns(names: dict[int, str], exact: Sequence[str], words: Sequence[str]) -> list[int]:
    """Those with an exact name; else those with a word among their own; else with one inside."""
    found = (
        [i for wanted in exact for i in names if _bare(names[i]) == wanted]
        or [i for word in words for i in names if word in re.split(r"[\W_]+", names[i].lower())]
        or [i for word in words for i in names if word in names[i].lower()]
    )
    return list(dict.fromkeys(found))


def path_columns(names: Iterable[str]) -> list[int]:
    return _columns(dict(enumerate(names)), _PATH_NAMES, PATH_WORDS)


class _Column(NamedTuple):
    name: str
    cells: list[str]


def _adds_nothing(other: _Column, chosen: _Column) -> bool:
    """Whether a column is empty, equals the chosen one, or only names its numbers."""
    if not any(other.cells) or other.cells == chosen.cells:
        return True
    pairs = set(zip(chosen.cells, other.cells, strict=True))
    is_one_to_one = len(pairs) == len(set(chosen.cells)) == len(set(other.cells))
    subjects = {_FORM.sub("", _bare(each.name)) for each in (other, chosen)}
    is_names = _are_numbers(chosen.cells) and not _are_numbers(other.cells)
    return is_names and (is_one_to_one or len(subjects) == 1)


def _are_numbers(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[0-9]+(\.0*)?", cell) for cell in cells)


class Table:
    """The columns below a header."""

    def __init__(self, header: str) -> None:
        self._delimiter = max(",;\t", key=header.count) if re.search("[,;\t]", header) else " "
        self.names = [name.strip() for name in self._split(header)]
        self.path = next(iter(path_columns(self.names)), 0)
        self.label: int | None = None

    def _split(self, line: str) -> list[str]:
        # Each line by itself, since a quote that is left open would join it with the next.
        return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))

    def cells(self, line: str) -> list[str]:
        """A cell for each column. The last keeps the separators in it, as text may have some."""
        cells = self._split(line) + [""] * len(self.names)
        last = len(self.names) - 1
        parts = next(csv.reader([line], delimiter=self._delimiter))[last:]
        if any(each.strip() for each in cells[last + 1 :]):
            cells[last] = self._delimiter.join(parts).rstrip(self._delimiter)
        return [cell.strip() for cell in cells[: last + 1]]

    def images(self, line: str) -> dict[str, str]:
        """The cells of a line that name images, by their columns' names."""
        images: dict[str, str] = {}
        for index, (name, cell) in enumerate(zip(self.names, self.cells(line), strict=True)):
            if is_image_name(cell) and index != self.label:
                images[f"{name} {index + 1}" if name in images else name] = cell
        return images

    def label_columns(self, first_line: str, as_text: bool) -> list[int]:
        """The columns that are equally likely to hold the labels."""
        cells = self.cells(first_line)
        others = {i: name for i, name in enumerate(self.names) if not is_image_name(cells[i])}
        if not self.images(first_line):
            others.pop(self.path, None)  # of names without a suffix
        likely = {i: name for i, name in others.items() if not _NO_LABEL.search(name.lower())}
        texts = _TEXT_WORDS if as_text else ()
        named = _columns(likely, (*_LABEL_NAMES, *texts), (*_LABEL_WORDS, *texts))
        unnamed = [i for i, name in others.items() if name and as_text]
        return named or _columns(others, (), _LABEL_WORDS) or unnamed

    def choose_label(self, columns: list[int], lines: Iterable[str], place: str) -> None:
        """Of several columns, one is taken only if the others add nothing to it."""
        if len(columns) < 2:
            self.label = next(iter(columns), None)
            return
        rows = list(map(self.cells, lines))
        cells = {i: _Column(self.names[i], [row[i] for row in rows]) for i in columns}
        for column in columns:
            if all(_adds_nothing(other, cells[column]) for other in cells.values()):
                self.label = column
                return
        names = " and ".join(repr(self.names[column]) for column in sorted(columns))
        raise LabelError(
            f"{place}: the columns {names} may each hold the labels, and they differ. Call the "
            "right one `label`, and remove or rename the others."
        )
