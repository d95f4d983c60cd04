"""Class names, and the labels that they stand for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.files.columns import PADDING, LabelError, Table, unquoted
from narrowgauge.data.labels.data_yaml import names_in_order, read_data_yaml
from narrowgauge.data.stored.batch_file import MAX_LABEL

IMAGENET_CLASSES = 1000
# The names under which ImageNet's list of synsets is usually saved.
SYNSET_FILES = ("LOC_synset_mapping.txt", "synset_words.txt", "synsets.txt", "classes.txt")
# The likelier first, since a column `class` beside a column `name` holds numbers.
_NAME_HEADINGS = (r"((class|label|category|display)[ _]?)?names?", r"class(es)?|labels?|category")
_ID_HEADING = re.compile(r"(class|label|category|train|)[ _]?(id|index|idx|number|num|no|value|)")
# A line of a table without a header, such as `3,cat`, `3: cat` or `cat;3`.
_NUMBER_FIRST = re.compile(r"(?P<id>[0-9]{1,9}) *[,;:\t] *(?P<name>[^0-9].*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*[^0-9 ]) *[,;\t] *(?P<id>[0-9]{1,9})")
_LINES_ABOVE_A_TABLE = 5
_SYNSET = re.compile(r"n[0-9]{8}\b", re.IGNORECASE)


def _whole_number(text: str) -> int | None:
    """Spreadsheets turn 7 into 7.0."""
    match = re.fullmatch(r"\+?([0-9]{1,9})(\.0*)?", text)
    return int(match[1]) if match else None


def _require_counting(path: Path, numbers: Sequence[int], *, are_ids: bool) -> None:
    """A class's label is its place, so a table's own numbers must count up from 0 or 1."""
    counting = list(range(min(1, *numbers), min(1, *numbers) + len(numbers)))
    if numbers != counting and sorted(numbers) == counting:
        raise NarrowgaugeError(f"{path} is not in the order of its numbers. Sort it by them.")
    for wanted, found in zip(counting, numbers, strict=True):
        if are_ids and wanted != found:
            raise NarrowgaugeError(
                f"{path} has the id {found} where {wanted} is due, so a class's label may be its "
                "id or its place. If the model numbers its classes by these ids, give every id "
                "from 0 one row, in order. If it numbers them by place, remove the ids."
            )


def _named_column(path: Path, table: Table, lines: list[str]) -> list[str] | None:
    """The cells below a heading such as `name`, if the table has one."""
    headings = [name.lower() for name in table.names]
    named = (i for each in _NAME_HEADINGS for i, h in enumerate(headings) if re.fullmatch(each, h))
    if (column := next(named, None)) is None:
        return None
    rows = [row for row in map(table.cells, lines) if row[column]]
    for index, heading in enumerate(headings):
        numbers = [number for row in rows if (number := _whole_number(row[index])) is not None]
        are_ids = bool(heading and _ID_HEADING.fullmatch(heading))
        if index != column and rows and len(numbers) == len(rows):
            _require_counting(path, numbers, are_ids=are_ids)
    return [row[column] for row in rows]


def _listed_classes(path: Path) -> list[str]:
    lines = [line for line in read_text(path).split("\n") if line.strip(f'"{PADDING}')]
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    for number, line in enumerate(lines[: _LINES_ABOVE_A_TABLE if is_csv else 1]):
        table = Table(line, ",")
        may_be_header = is_csv or sum(map(bool, table.names)) > 1
        if may_be_header and (names := _named_column(path, table, lines[number + 1 :])) is not None:
            return names
    names = [line.strip(PADDING) for line in lines]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        rows = [row for name in names if (row := pattern.fullmatch(name))]
        if len(rows) == len(names) > 1:
            _require_counting(path, [int(row["id"]) for row in rows], are_ids=True)
            return [unquoted(row["name"]) for row in rows]
    return list(map(unquoted, names))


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
    return (
        unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").strip()
    )


class Labels:
    """Finds a class's label by its name. A line that starts with a synset answers to that too.

    An exact name wins. Case, underscores and hyphens are ignored only where one class is left. A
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

    def find(self, name: str, place: str | None = None) -> int | None:
        """Given the `place` where the name stands, one that two classes have is refused."""
        if place and len(twins := sorted(self._exact.get(name, ()))) > 1:
            raise LabelError(
                f"{place}: {name!r} is the name of the classes {twins[0]} and {twins[1]}. Give "
                "them different names in the file that dataset.classes names, or use numbers."
            )
        alike = self._exact.get(name) or self._loose.get(_loosely(name), set())
        return min(alike) if len(alike) == 1 else None


def labels_of_texts(places: Mapping[str, str], classes: Sequence[str]) -> list[int]:
    """The label that each of a list's texts stands for. `places` says where each was written."""
    numbers = {text: _whole_number(text.strip('"')) for text in places}
    # Classes may be called by numbers that are not their labels, as coins are.
    named = {int(name): label for label, name in enumerate(classes) if are_numbers([name])}
    used = {number for number in numbers.values() if number is not None}
    are_names = used <= named.keys() and any(named[number] != number for number in used)
    if are_names and None not in numbers.values() and max(used) < len(classes):
        raise LabelError(
            f"{next(iter(places.values()))}: the labels may be the numbers of the classes, or "
            "their names, which are other numbers. If they are numbers, leave out dataset.classes. "
            "If they are names, write each class's place from 0 instead."
        )
    by_name = Labels(classes)
    labels = []
    for text, number in numbers.items():
        if number is not None and number <= MAX_LABEL:
            labels.append(named[number] if are_names else number)
        elif (label := by_name.find(text, places[text])) is not None:
            labels.append(label)
        else:
            raise LabelError(
                f"{places[text]}: {text!r} is not a label. A line is `path,label` or `path`, where "
                f"a label is a whole number from 0 to {MAX_LABEL:,} or a name from the file that "
                "dataset.classes names."
            )
    return labels


def are_synsets(names: Collection[str]) -> bool:
    return bool(names) and all(_SYNSET.fullmatch(name) for name in names)


def are_numbers(names: Collection[str]) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", name) and int(name) <= MAX_LABEL for name in names)
