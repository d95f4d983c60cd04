"""Signs that a classifier's accuracy measures a mistake in its labels or its recipe."""

import math

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.tasks.kept_scores import KeptScores

# An offset is worth suggesting when it would at least double the accuracy.
_OFFSET_GAIN = 2


class FolderCountError(NarrowgaugeError):
    """A dataset's folders are not the model's classes."""


def require_a_folder_per_class(folders: int, outputs: int, offset: int) -> None:
    """Refuse labels that come from sorting folders, unless the model has an output for each."""
    if folders + offset != outputs:
        raise FolderCountError(
            f"The dataset has {folders} class folders and the model has {outputs} "
            f"outputs (model.label_offset is {offset}), so the order of the folders does not give "
            "the labels. Set dataset.classes to a file with all the model's classes, one a line "
            "in label order; for ImageNet, LOC_synset_mapping.txt or synset_words.txt. If the "
            "output is an embedding and the folders are identities, set task=embedding."
        )


def near_chance_bound(chance: float, samples: int) -> float:
    """The share of right answers up to which a model is hardly better than guessing."""
    noise = 2 * math.sqrt(chance * (1 - chance) / samples)
    return chance + min(chance + noise, (1 - chance) / 5)


def _shift_hint(reference: KeptScores, labels: np.ndarray, offset: int) -> str | None:
    samples, outputs = len(reference), reference.width
    predicted = reference.answers()
    accuracy = {shift: float((predicted == labels + shift).mean()) for shift in (offset, 0, 1, -1)}
    best = max(accuracy, key=accuracy.__getitem__)
    if accuracy[best] > max(
        near_chance_bound(1 / outputs, samples), _OFFSET_GAIN * accuracy[offset]
    ):
        return f"The labels look shifted; try model.label_offset={best}."
    return None


def label_warnings(reference: KeptScores, labels: np.ndarray, offset: int) -> list[str]:
    outputs = reference.width
    beyond = (labels + offset < 0) | (labels + offset >= outputs)
    if not beyond.any():
        return []
    cause = (
        _shift_hint(reference, labels, offset) or "They may count from 1, or be another model's."
    )
    return [
        f"{beyond.sum()} samples have labels beyond the model's {outputs} outputs, such as "
        f"{labels[beyond.argmax()]}, and count as wrong. {cause}"
    ]


def chance_fault(reference: KeptScores, labels: np.ndarray, offset: int) -> str | None:
    samples, outputs = len(reference), reference.width
    predicted = reference.answers()
    accuracy = float((predicted == labels + offset).mean())
    cause = _shift_hint(reference, labels, offset)
    if cause is None and accuracy > near_chance_bound(1 / outputs, samples):
        return None
    if cause is None and np.bincount(predicted).max() > samples / 2:
        cause = (
            "Most samples get the same class, so the likely cause is preprocess.scale, mean or std."
        )
    cause = (
        cause or "Likely causes: the recipe is not the model's, or the labels are in another order."
    )
    return f"FP32 top-1 is {accuracy:.1%}, and chance is {1 / outputs:.1%}. {cause}"
