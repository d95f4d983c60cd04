"""Class names, and the labels that they stand for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.batch_file import MAX_LABEL
from narrowgauge.data.data_yaml import names_in_order, read_data_yaml

IMAGENET_CLASSES = 1000
# The names under which ImageNet's list of synsets is usually saved.
SYNSET_FILES = ("LOC_synset_mapping.txt", "synset_words.txt", "synsets.txt", "classes.txt")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_HEADER = re.compile(r"(class|label|category)([ _]?name)?(e?s)?|names?", re.IGNORECASE)
_SYNSET = re.compile(r"n[0-9]{8}\b", re.IGNORECASE)


def _listed_classes(path: Path) -> list[str]:
    # A spreadsheet pads rows with separators, and quotes a name that holds one.
    lines = [line.strip(",;\t \N{NO-BREAK SPACE}") for line in read_text(path).split("\n")]
    names = [line[1:-1].replace('""', '"') if _QUOTED.fullmatch(line) else line for line in lines]
    names = [name for name in names if name]
    is_table = path.suffix.lower() in (".csv", ".tsv")
    return names[1:] if is_table and names and _HEADER.fullmatch(names[0]) else names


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
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ").strip()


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
