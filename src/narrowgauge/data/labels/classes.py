"""Class names, and the labels that they stand for."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.datasets.data_yaml import names_in_order, read_data_yaml
from narrowgauge.data.files.columns import LabelError
from narrowgauge.data.stored.batch_file import MAX_LABEL

IMAGENET_CLASSES = 1000
# The names under which ImageNet's list of synsets is usually saved.
SYNSET_FILES = ("LOC_synset_mapping.txt", "synset_words.txt", "synsets.txt", "classes.txt")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
# The likelier first, since a column `class` beside a column `name` holds numbers.
_HEADINGS = [re.compile(r"((class|label|category|display)[ _]?)?names?")]
_HEADINGS += [re.compile(r"class(es)?|labels?|category")]
_ID_HEADING = re.compile(r"((class|label|category|train)[ _]?)?(id|index|idx|number|num|no|value|)")
# A line of a table without a header, such as `3,cat`, `3: cat` or `cat;3`.
_NUMBER_FIRST = re.compile(r"(?P<id>[0-9]{1,9}) *[,;:\t] *(?P<name>[^0-9].*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*[^0-9 ]) *[,;\t] *(?P<id>[0-9]{1,9})")
_LINES_ABOVE_A_TABLE = 5
_NUMBER = re.compile(r"(-?[0-9]{1,9})(\.0*)?")
_SYNSET = re.compile(r"n[0-9]{8}\b", re.IGNORECASE)


def _name_heading(header: list[str]) -> int | None:
    """Which column has the best heading for names, if any has one."""
    headings = [cell.strip('" ').lower() for cell in header]
    for pattern in _HEADINGS:
        for index, heading in enumerate(headings):
            if pattern.fullmatch(heading):
                return index
    return None


def _require_counting(path: Path, numbers: list[int], *, are_ids: bool) -> None:
    """A class's label is its place, so a table's own numbers must count up from 0 or 1."""
    counting = (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    if numbers in counting:
        return
    if sorted(numbers) in counting:
        raise NarrowgaugeError(f"{path} is not in the order of its numbers. Sort it by them.")
    if are_ids:
        expected = counting[numbers[0] != 0]
        wanted, found = next(p for p in zip(expected, numbers, strict=True) if p[0] != p[1])
        raise NarrowgaugeError(
            f"{path} has the id {found} where {wanted} is due, so a class's label may be its id or "
            "its place. If the model numbers its classes by these ids, give every id from 0 one "
            "row, in order. If it numbers them by place, remove the ids."
        )


def _require_order_of_numbers(path: Path, header: list[str], rows: list[list[str]]) -> None:
    for heading, *column in zip_longest(header, *rows, fillvalue=""):
        numbers = [_NUMBER.fullmatch(cell.strip()) for cell in column]
        if all(numbers):
            heading = heading.strip('" ').lower()
            are_ids = bool(heading and _ID_HEADING.fullmatch(heading))
            _require_counting(path, [int(n[1]) for n in numbers if n], are_ids=are_ids)


def _without_numbers(path: Path, lines: list[str]) -> list[str]:
    """The names alone, if each line has its number beside it."""
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        rows = [row for line in lines if (row := pattern.fullmatch(line))]
        has_header = bool(rows) and _name_heading(re.split("[,;\t]", lines[0])) is not None
        if len(rows) > 1 and len(rows) + has_header >= len(lines):
            _require_counting(path, [int(row["id"]) for row in rows], are_ids=True)
            return [row["name"] for row in rows]
    return lines


def _named_column(path: Path, lines: list[str]) -> list[str] | None:
    """The cells below a heading such as `name`, if the table has one."""
    for number, line in enumerate(lines[:_LINES_ABOVE_A_TABLE]):
        delimiter = max(",;\t", key=line.count)
        if (column := _name_heading(line.split(delimiter))) is None:
            continue
        below = csv.reader(lines[number + 1 :], delimiter=delimiter)
        rows = [row for row in below if column < len(row) and row[column].strip()]
        header = line.split(delimiter)
        header[column] = ""  # names may be numbers
        _require_order_of_numbers(path, header, rows)
        return [row[column].strip() for row in rows]
    return None


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _listed_classes(path: Path) -> list[str]:
    lines = read_text(path).split("\n")
    if (
        path.suffix.lower() in (".csv", ".tsv")
        and (names := _named_column(path, lines)) is not None
    ):
        return names
    # A spreadsheet pads rows with separators, and quotes a name that holds one.
    cells = filter(None, (line.strip(",;\t \N{NO-BREAK SPACE}") for line in lines))
    return list(map(unquoted, _without_numbers(path, list(cells))))


def read_classes(path: Path) -> list[str]:
    """The classes in label order: one a line, or the `names` of a data.yaml."""
    if path.suffix.lower() in (".yaml", ".yml"):
        classes = names_in_order(path, read_data_yaml(path))
    elif path.suffix.lower() == ".json":
        raise NarrowgaugeError(
            f"{path} is JSON. Give a data.yaml, or a file with one class a line."
        )
    else:
        classes = _listed_classes(path)
    if not classes:
        raise NarrowgaugeError(f"{path} is empty. Write one class a line, in label order.")
    return classes


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().replace("_", " ").strip()


class Labels:
    """Finds a class's label by its name. A line that starts with a synset answers to that too.

    An exact name wins. Letter case and underscores are ignored only where one class is left. A
    name that two classes have, as ImageNet's "crane", finds neither.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        for label, name in enumerate(classes):
            synset = _SYNSET.match(name)
            for each in (name, synset[0]) if synset else (name,):
                self._exact[each].add(label)
                self._loose[_loosely(each)].add(label)

    def find(self, name: str) -> int | None:
        alike = self._exact.get(name) or self._loose.get(_loosely(name), set())
        return min(alike) if len(alike) == 1 else None

    def require_no_twin(self, name: str, place: str) -> None:
        if len(labels := sorted(self._exact.get(name, ()))) > 1:
            raise LabelError(
                f"{place}: {name!r} is the name of the classes {labels[0]} and {labels[1]}. Give "
                "them different names in the file that dataset.classes names, or use numbers."
            )


def are_synsets(names: Collection[str]) -> bool:
    return bool(names) and all(_SYNSET.fullmatch(name) for name in names)


def are_numbers(names: Collection[str]) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", name) and int(name) <= MAX_LABEL for name in names)
