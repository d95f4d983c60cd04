"""Class names, and the labels that they stand for."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.data.batch_file import MAX_LABEL

IMAGENET_CLASSES = 1000
# The names under which ImageNet's list of synsets is usually saved.
SYNSET_FILES = ("LOC_synset_mapping.txt", "synset_words.txt", "synsets.txt", "classes.txt")
_SYNSET = re.compile(r"n[0-9]{8}\b", re.IGNORECASE)


def read_classes(path: Path) -> list[str]:
    """One class a line, in label order."""
    classes = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not classes:
        raise NarrowgaugeError(f"{path} is empty. Write one class a line, in label order.")
    return classes


def label_lookup(classes: Sequence[str]) -> dict[str, int]:
    """Labels by case-folded name. A line that starts with a synset answers to the synset too."""
    lookup: dict[str, int] = {}
    for label, name in enumerate(classes):
        lookup.setdefault(name.casefold(), label)
        if synset := _SYNSET.match(name):
            lookup.setdefault(synset[0].casefold(), label)
    return lookup


def are_synsets(names: Collection[str]) -> bool:
    return bool(names) and all(_SYNSET.fullmatch(name) for name in names)


def are_numbers(names: Collection[str]) -> bool:
    return all(re.fullmatch("[0-9]{1,9}", name) and int(name) <= MAX_LABEL for name in names)
