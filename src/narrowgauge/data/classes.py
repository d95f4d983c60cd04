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
from narrowgauge.data.batch_file import MAX_LABEL
from narrowgauge.data.data_yaml import names_in_order, read_data_yaml

IMAGENET_CLASSES = 1000
# The names under which ImageNet's list of synsets is usually saved.
SYNSET_FILES = ("LOC_synset_mapping.txt", "synset_words.txt", "synsets.txt", "classes.txt")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
# The likelier first, since a column `class` beside a column `name` holds numbers.
_HEADINGS = [re.compile(r"((class|label|category|display)[ _]?)?names?")]
_HEADINGS += [re.compile(r"class(es)?|labels?|category")]
_LINES_ABOVE_A_TABLE = 5
_SYNSET = re.compile(r"n[0-9]{8}\b", re.IGNORECASE)


def _name_heading(header: list[str]) -> int | None:
    """Which column has the best heading for names, if any has one."""
    headings = [cell.strip('" ').lower() for cell in header]
    for pattern in _HEADINGS:
        for index, heading in enumerate(headings):
            if pattern.fullmatch(heading):
                return index
    return None


def _require_order_of_numbers(path: Path, rows: list[list[str]]) -> None:
    """A table that numbers its classes must list them in that order, since the order counts."""
    counting = (list(range(len(rows))), list(range(1, len(rows) + 1)))
    for column in zip_longest(*rows, fillvalue=""):
        numbers = [int(cell) for cell in column if cell.strip().isdecimal()]
        if sorted(numbers) in counting and numbers not in counting:
            raise NarrowgaugeError(f"{path} is not in the order of its numbers. Sort it by them.")


def _named_column(path: Path, lines: list[str]) -> list[str] | None:
    """The cells below a heading such as `name`, if the table has one."""
    for number, line in enumerate(lines[:_LINES_ABOVE_A_TABLE]):
        delimiter = max(",;\t", key=line.count)
        if (column := _name_heading(line.split(delimiter))) is None:
            continue
        below = csv.reader(lines[number + 1 :], delimiter=delimiter)
        rows = [row for row in below if column < len(row) and row[column].strip()]
        _require_order_of_numbers(path, rows)
        return [row[column].strip() for row in rows]
    return None


def _listed_classes(path: Path) -> list[str]:
    lines = read_text(path).split("\n")
    if (
        path.suffix.lower() in (".csv", ".tsv")
        and (names := _named_column(path, lines)) is not None
    ):
        return names
    # A spreadsheet pads rows with separators, and quotes a name that holds one.
    cells = filter(None, (line.strip(",;\t \N{NO-BREAK SPACE}") for line in lines))
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def read_classes(path: Path) -> list[str]:
    """The classes in label order: one a line, or the `names` of a data.yaml."""
    if path.suffix.lower() in (".yaml", ".yml"):
        classes = names_in_order(path, read_data_yaml(path).get("names"))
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

    An exact name wins. Letter case and underscores are ignored only where one class is left.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact: dict[str, int] = {}
        self._loose: dict[str, set[int]] = defaultdict(set)
        for label, name in enumerate(classes):
            synset = _SYNSET.match(name)
            for each in (name, synset[0]) if synset else (name,):
                self._loose[_loosely(each)].add(self._exact.setdefault(each, label))

    def find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        alike = self._loose.get(_loosely(name), set())
        return min(alike) if len(alike) == 1 else None


def are_synsets(names: Collection[str]) -> bool:
    return bool(names) and all(_SYNSET.fullmatch(name) for name in names)


def are_numbers(names: Collection[str]) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", name) and int(name) <= MAX_LABEL for name in names)
