"""From a detector's class numbers to the dataset's labels: by name, or by COCO's category ids."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import class_names
from narrowgauge.data.classes import Labels
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, BatchOutputs, Truth
from narrowgauge.runner.readings.box_layouts import DetrSigmoid, DetrSoftmax, Layout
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
    return is_shuffled or SequenceMatcher(None, first, second).ratio() >= _LEAST_LIKENESS


def _same_names(own: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """The label for each of the model's classes whose name the dataset has once."""
    numbers = list(map(Labels(own).find, classes))
    return {
        number: label
        for label, number in enumerate(numbers)
        if number is not None and numbers.count(number) == 1
    }


def _by_name(own: Sequence[str], classes: Sequence[str], used: set[int]) -> dict[int, int]:
    """Nothing, if no name speaks against the classes' places. `used` are the objects' labels."""
    same = _same_names(own, classes)
    numbers = [number for number in range(len(own)) if number not in same]
    labels = sorted(set(range(len(classes))) - set(same.values()))
    if not labels:
        return same
    if all(number == label for number, label in same.items()):
        return {}
    near = [(n, label) for n in numbers for label in labels if _is_misspelt(own[n], classes[label])]
    if [number for number, _ in near] == numbers and len({label for _, label in near}) == len(near):
        return same | dict(near)
    if unknown := [repr(classes[label]) for label in labels if label in used]:
        raise NarrowgaugeError(
            "The dataset orders its classes otherwise than the model, so they go by name. But "
            f"the model has no single class called {_some(unknown)}, and these of its classes are "
            f"left: {_some([repr(own[number]) for number in numbers])}. Spell the dataset's names "
            "as the model's. If the model really lacks them, set detection.class_numbers=names."
        )
    return same


def labels_by_number(
    outputs: BatchOutputs, layout: Layout, settings: DetectionSettings
) -> dict[int, int]:
    """The dataset's label for each of the model's class numbers. Empty if they are the labels."""
    manifest = outputs.manifest
    if manifest.boxes is None or settings.class_numbers == "labels":
        return {}
    own = class_names(outputs.metadata)
    if settings.class_numbers == "names":
        if same := _same_names(own, manifest.classes):
            return same
        raise NarrowgaugeError(
            "detection.class_numbers is names, but the model's metadata names none of the "
            "dataset's classes. Set it to labels, or give the model's names in dataset.classes."
        )
    ids = manifest.category_ids or _COCO_IDS
    if settings.class_numbers == "auto":
        used = {int(box[0]) for boxes in manifest.boxes for box in boxes}
        if by_name := _by_name(own, manifest.classes, used):
            return by_name
        is_detr = isinstance(layout, DetrSigmoid | DetrSoftmax)
        has_a_class_per_id = is_detr and layout.classes in (max(ids) + 1, max(_COCO_IDS) + 1)
        if not has_a_class_per_id or layout.classes == len(manifest.classes):
            return {}
    return {category: label for label, category in enumerate(ids)}


def class_record(outputs: BatchOutputs, layout: Layout, labels: dict[int, int]) -> Arrays:
    """What predictions keep of the model's classes, once, so that scoring can check the labels."""
    if outputs.manifest.boxes is None or outputs.rows.start:
        return {}
    own = class_names(outputs.metadata)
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
    respelt = [
        f"{classes[label]!r} as {own[number]!r}"
        for label, number in sorted(numbers.items())
        if same and label < len(classes) and number < len(own) and same.get(number) != label
    ]
    if respelt:
        warnings.append(
            f"The model names some classes otherwise, and they are scored so: {_some(respelt)}. "
            "If that is right, spell the dataset's names as the model's."
        )
    return warnings
