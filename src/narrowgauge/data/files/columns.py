"""The cells of a table, and which of its columns hold the image, its label and its mask."""

import csv
import re
from collections.abc import Iterable, Sequence

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.files.images import is_media_name, is_target_name

# What spreadsheets and editors leave around a line's content.
PADDING = ",;\t \N{NO-BREAK SPACE}"
QUOTED = r'"(?:[^"]|"")*"'
# The likeliest first.
_PATH_WORDS = ("path", "file", "image", "img", "name")
_PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
_LABEL_WORDS = ("label", "class", "target", "category")
_LABEL_NAMES = (*_LABEL_WORDS, "labels", "groundtruth", "truth", "choice")  # Label Studio's last
_TEXT_WORDS = ("text", "caption", "transcript", "word", "answer")
_TARGET = re.compile("mask|target|label|seg|annot|truth|reference|clean|depth|disp|flow|^(gt|hr)")
# A model's own answers, and facts about a label, are no labels.
_NO_LABEL = re.compile(r"pred|score|conf|prob|^(is|has)[ _]")


class LabelError(NarrowgaugeError):
    """A list's labels cannot be used, though its images may be."""


def unquoted(cell: str) -> str:
    is_quoted = cell.startswith('"') and re.fullmatch(QUOTED, cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _columns(names: dict[int, str], exact: Sequence[str], words: Sequence[str]) -> list[int]:
    """Those with an exact name; else those with a word among their own; else with one inside."""
    found = (
        [i for wanted in exact for i in names if _bare(names[i]) == wanted]
        or [i for word in words for i in names if word in re.split(r"[\W_]+", names[i].lower())]
        or [i for word in words for i in names if word in names[i].lower()]
    )
    return list(dict.fromkeys(found))


def path_columns(names: Iterable[str]) -> list[int]:
    return _columns(dict(enumerate(names)), _PATH_NAMES, _PATH_WORDS)


def target_column(names: Iterable[str]) -> str | None:
    """Of some columns of images, the only one that is named as masks or reference pictures are."""
    found = [name for name in names if _TARGET.search(_bare(name))]
    return found[0] if len(found) == 1 else None


def _are_numbers(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[0-9]+(\.0*)?", cell) for cell in cells)


class Table:
    """The columns below a header, which has the separator of all the lines."""

    def __init__(self, header: str, otherwise: str = " ") -> None:
        self.separator = max(",;\t", key=header.count) if re.search("[,;\t]", header) else otherwise
        self.names = [name.strip() for name in self._split(header.strip(" "))]

    def _split(self, line: str, *, skips_spaces: bool = True) -> list[str]:
        # Each line by itself, since a quote that is left open would join it with the next.
        return next(csv.reader([line], delimiter=self.separator, skipinitialspace=skips_spaces))

    def cells(self, line: str) -> list[str]:
        """A cell for each column. The last keeps the separators in it, as text may have some."""
        cells = self._split(line) + [""] * len(self.names)
        last = len(self.names) - 1
        if any(each.strip() for each in cells[last + 1 :]):
            parts = self._split(line, skips_spaces=False)[last:]
            cells[last] = self.separator.join(parts).rstrip(self.separator)
        return [cell.strip() for cell in cells[: last + 1]]

    def images(self, line: str) -> dict[str, str]:
        """The cells of a line that name images, by their columns' names."""
        images: dict[str, str] = {}
        for index, (name, cell) in enumerate(zip(self.names, self.cells(line), strict=True)):
            if is_media_name(cell) or (is_target_name(cell) and target_column([name])):
                images[f"{name} {index + 1}" if name in images else name] = cell
        return images

    def is_header_of(self, line: str) -> bool:
        """Whether its names are names, and not the first of the samples."""
        if any(map(is_media_name, self.names)):
            return False
        if any(_bare(name) in _PATH_NAMES for name in self.names):
            return True
        if len(self.images(line)) > 1:
            return True
        return bool(path_columns(self.names)) and not re.search(r"[0-9/\\.]", "".join(self.names))

    def path_column(self, line: str) -> int:
        """That of the image which the labels refer to."""
        cells = enumerate(self.cells(line))
        images = {i: self.names[i] for i, cell in cells if is_media_name(cell)}
        target = target_column(images.values())
        inputs = {i: name for i, name in images.items() if name != target}
        names = inputs or images or dict(enumerate(self.names))
        return next(iter(_columns(names, _PATH_NAMES, _PATH_WORDS) or names))

    def label_columns(self, line: str, as_text: bool) -> list[int]:
        """The columns that are equally likely to hold the labels."""
        cells = enumerate(self.cells(line))
        others = {i: self.names[i] for i, cell in cells if not is_media_name(cell)}
        others.pop(self.path_column(line), None)  # of names without a suffix
        likely = {i: name for i, name in others.items() if not _NO_LABEL.search(name.lower())}
        texts = _TEXT_WORDS if as_text else ()
        named = _columns(likely, (*_LABEL_NAMES, *texts), (*_LABEL_WORDS, *texts))
        unnamed = [i for i, name in others.items() if name and as_text]
        return named or _columns(others, (), _LABEL_WORDS) or unnamed

    def agreed_column(self, columns: list[int], lines: Iterable[str], place: str) -> int:
        """The one that the others add nothing to: they are empty, equal, or name its numbers."""
        if len(columns) == 1:
            return columns[0]
        cells = list(zip(*map(self.cells, lines), strict=True))
        # `class_id` and `class_name` are one fact in two forms.
        subjects = [re.sub("(name|id|index|idx|number)$", "", _bare(each)) for each in self.names]

        def adds_nothing(other: int, chosen: int) -> bool:
            if not any(cells[other]) or cells[other] == cells[chosen]:
                return True
            pairs = set(zip(cells[chosen], cells[other], strict=True))
            is_one_to_one = len(pairs) == len(set(cells[chosen])) == len(set(cells[other]))
            is_names = _are_numbers(cells[chosen]) and not _are_numbers(cells[other])
            return is_names and (is_one_to_one or subjects[other] == subjects[chosen])

        for column in columns:
            if all(adds_nothing(other, column) for other in columns):
                return column
        names = " and ".join(repr(self.names[column]) for column in sorted(columns))
        raise LabelError(
            f"{place}: the columns {names} may each hold the labels, and they differ. Call the "
            "right one `label`, and remove or rename the others."
        )
