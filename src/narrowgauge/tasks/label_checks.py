"""Signs that a classifier's accuracy measures a mistake in its labels or its recipe."""

import math

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError

# An offset is worth suggesting when it would at least double the accuracy.
_OFFSET_GAIN = 2


def require_a_folder_per_class(folders: int, outputs: int, offset: int) -> None:
    """Refuse labels that come from sorting folders, unless the model has an output for each."""
    if folders + offset != outputs:
        raise NarrowgaugeError(
            f"The dataset has {folders} class folders and the model has {outputs} "
            f"outputs (model.label_offset is {offset}), so the order of the folders does not give "
            "the labels. Set dataset.classes to a file with all the model's classes, one a line "
            "in label order; for ImageNet, LOC_synset_mapping.txt or synset_words.txt. If the "
            "output is an embedding and the folders are identities, set task=embedding."
        )


def label_warnings(reference: np.ndarray, labels: np.ndarray, offset: int) -> list[str]:
    samples, outputs = reference.shape
    predicted = reference.argmax(axis=1)
    accuracy = {shift: float((predicted == labels + shift).mean()) for shift in (offset, 0, 1, -1)}
    best = max(accuracy, key=accuracy.__getitem__)
    chance = 1 / outputs
    noise = 2 * math.sqrt(chance * (1 - chance) / samples)
    near_chance = chance + min(chance + noise, (1 - chance) / 5)
    shift_helps = accuracy[best] > max(near_chance, _OFFSET_GAIN * accuracy[offset])
    shift_hint = f"The labels look shifted; try model.label_offset={best}."

    warnings = []
    beyond = (labels + offset < 0) | (labels + offset >= outputs)
    if beyond.any():
        cause = shift_hint if shift_helps else "They may count from 1, or be another model's."
        warnings.append(
            f"{beyond.sum()} samples have labels beyond the model's {outputs} outputs, such as "
            f"{labels[beyond.argmax()]}, and count as wrong. {cause}"
        )
    if accuracy[offset] <= near_chance or shift_helps:
        if shift_helps:
            cause = shift_hint
        elif np.bincount(predicted).max() > samples / 2:
            cause = (
                "Most samples get the same class, so the likely cause is preprocess.scale, mean "
                "or std."
            )
        else:
            cause = (
                "Likely causes: the recipe is not the model's, or the labels are in another order."
            )
        warnings.append(
            f"FP32 top-1 is {accuracy[offset]:.1%}, and chance is {chance:.1%}. {cause}"
        )
    return warnings
