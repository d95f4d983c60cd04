"""From a detector's class numbers to the dataset's labels: by name, or by COCO's category ids."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.labels.classes import Labels
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, BatchOutputs, Truth
from narrowgauge.tasks.layouts.layout import Layout
from narrowgauge.tasks.settings import DetectionSettings

# COCO planned 90 categories, and never labelled these.
_COCO_IDS = [each for each in range(1, 91) if each not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_LEAST_LIKENESS = 0.8  # of two spellings
_MOST_NAMED = 5


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)


def _is_misspelt(first: str, second: str) -> bool:
    """Whether two names are nearly the same. One with other digits is another class."""
    first, second = first.casefold(), second.casefold()
    if re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return False
    is_shuffled = sorted(first) == sorted(second)
    return is_shuffled or bool(get_close_matches(first, [second], cutoff=_LEAST_LIKENESS))


def _same_names(own: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """The label for each of the model's classes whose name the dataset has once."""
    numbers = list(map(Labels(own).find, classes))
    counts = Counter(numbers)
    return {n: label for label, n in enumerate(numbers) if n is not None and counts[n] == 1}


@lru_cache(maxsize=4)  # since every batch asks
def _by_name(own: tuple[str, ...], classes: tuple[str, ...]) -> dict[int, int] | None:
    """The pairs that names make sure of, or `None` if no name speaks against going by place."""
    same = _same_names(own, classes)
    numbers = [number for number in range(len(own)) if number not in same]
    labels = sorted(set(range(len(classes))) - set(same.values()))
    if not (labels and own):
        return same or None
    near = [(n, label) for n in numbers for label in labels if _is_misspelt(own[n], classes[label])]
    if [number for number, _ in near] == numbers and len({label for _, label in near}) == len(near):
        return same | dict(near)
    is_in_place = all(n == label or (n, n) in near for n, label in (*same.items(), *near))
    return None if is_in_place else same


def _require_sure_pairs(own: Sequence[str], manifest: Manifest, pairs: dict[int, int]) -> None:
    """Refuse a labelled class that may be one of the model's under another name."""
    used = {int(box[0]) for boxes in manifest.boxes or () for box in boxes} - set(pairs.values())
    unknown = [repr(name) for label, name in enumerate(manifest.classes) if label in used]
    left = [repr(name) for number, name in enumerate(own) if number not in pairs]
    if unknown and left:
        raise NarrowgaugeError(
            "The dataset orders its classes otherwise than the model, so they go by name. But "
            f"the model has no single class called {_some(unknown)}, and these of its classes are "
            f"left: {_some(left)}. Spell the dataset's names as the model's. If the model really "
            "lacks them, set detection.class_numbers=names."
        )


def labels_by_number(
    outputs: BatchOutputs, layout: Layout, settings: DetectionSettings
) -> dict[int, int]:
    """The dataset's label for each of the model's class numbers. Empty if they are the labels."""
    manifest = outputs.manifest
    if manifest.boxes is None or settings.class_numbers == "labels":
        return {}
    own = outputs.class_names
    if settings.class_numbers == "names":
        if same := _same_names(own, manifest.classes):
            return same
        raise NarrowgaugeError(
            "detection.class_numbers is names, but the model's metadata names none of the "
            "dataset's classes. Set it to labels, or give the model's names in dataset.classes."
        )
    ids = manifest.category_ids or _COCO_IDS
    if settings.class_numbers == "auto":
        if (pairs := _by_name(tuple(own), tuple(manifest.classes))) is not None:
            if not outputs.rows.start:
                _require_sure_pairs(own, manifest, pairs)
            return pairs
        one_for_each_id = (max(ids) + 1, max(_COCO_IDS) + 1)
        has_ids = layout.may_have_category_ids and layout.classes in one_for_each_id
        if not has_ids or layout.classes == len(manifest.classes):
            return {}
    return {category: label for label, category in enumerate(ids)}


def class_record(outputs: BatchOutputs, layout: Layout, labels: dict[int, int]) -> Arrays:
    """What predictions keep of the model's classes, once, so that scoring can check the labels."""
    if outputs.manifest.boxes is None or outputs.rows.start:
        return {}
    own = outputs.class_names
    record = {"class_names": np.array(own or [""] * layout.classes, str)}
    return record | ({"renumbered": np.array(list(labels.items()))} if labels else {})


def label_offset(found: Predictions, truth: Truth) -> int:
    """What is left of model.label_offset to take from the detections' classes."""
    if (pairs := found.decoded.get("renumbered")) is None:
        return truth.label_offset
    # 0.2.0 stored only that the classes were renumbered.
    if truth.label_offset and pairs.ndim == 2 and (pairs @ [1, -1] != truth.label_offset).any():
        raise NarrowgaugeError(
            f"model.label_offset is {truth.label_offset}, but the classes' names or category ids "
            "pair them otherwise. Set it to 0, or to go by it, set detection.class_numbers=labels."
        )
    return 0


def class_warnings(found: Predictions, truth: Truth) -> list[str]:
    """Of labelled classes that the model lacks, or has under another name."""
    if (names := found.decoded.get("class_names")) is None:
        return []
    own = names.tolist()
    labels = [int(box[0]) for boxes in truth.manifest.boxes or () for box in boxes]
    offset = truth.label_offset
    if "renumbered" in found.decoded:
        numbers = {label: number for number, label in found.decoded["renumbered"].tolist()}
    else:
        count = len(own) or np.inf  # rows that name their class do not say how many there are
        numbers = {label: label + offset for label in set(labels) if 0 <= label + offset < count}
    warnings = []
    if beyond := [label for label in labels if label not in numbers]:
        lacked = _some([truth.class_name(label) for label in sorted(set(beyond))])
        warnings.append(
            f"{len(beyond):,} objects have labels beyond the model's classes ({lacked}), and count "
            f"as missed. They may be another model's, or model.label_offset ({offset}) is wrong."
        )
    classes = truth.manifest.classes
    same = _same_names(own, classes)
    # Where no name is even alike, the two lists are of other kinds, such as languages.
    pairs = [
        (classes[label], own[number])
        for label, number in sorted(numbers.items())
        if label < len(classes) and number < len(own) and same.get(number) != label
    ]
    respelt = [f"{a!r} as {b!r}" for a, b in pairs if same or _is_misspelt(a, b)]
    if respelt:
        warnings.append(
            f"The model names some classes otherwise, and they are scored so: {_some(respelt)}. "
            "If that is right, spell the dataset's names as the model's."
        )
    return warnings
