"""Signs that a figure measures a mistake in the set-up, and not the model."""

import math

import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.common.errors import NarrowgaugeError

_NAMES_SHOWN = 5
# An offset is worth suggesting when it would at least double the accuracy.
_OFFSET_GAIN = 2


def require_settled_labels(evaluation: Manifest, outputs: int, offset: int) -> None:
    if evaluation.classes_guessed and len(evaluation.classes) + offset != outputs:
        raise NarrowgaugeError(
            f"The dataset has {len(evaluation.classes)} class folders and the model has {outputs} "
            f"outputs (model.label_offset is {offset}), so the order of the folders does not give "
            "the labels. Set dataset.classes to a file with all the model's classes, one a line "
            "in label order; for ImageNet, LOC_synset_mapping.txt or synset_words.txt."
        )


def shared_samples(calibration: Manifest, evaluation: Manifest) -> list[tuple[str, str]]:
    """The evaluation samples that calibration also used, each with its name there."""
    calibrated = dict(zip(calibration.hashes, calibration.names, strict=True))
    pairs = zip(evaluation.names, evaluation.hashes, strict=True)
    return [(name, calibrated[content]) for name, content in pairs if content in calibrated]


def overlap_warnings(shared: list[tuple[str, str]]) -> list[str]:
    if not shared:
        return []
    examples = ", ".join(f"{name} = {twin}" for name, twin in shared[:_NAMES_SHOWN])
    return [
        f"{len(shared)} of the evaluation samples were also used for calibration, which flatters "
        f"INT8: {examples}{', ...' if len(shared) > _NAMES_SHOWN else ''}. Drop them from a set."
    ]


def skip_warnings(calibration: Manifest, evaluation: Manifest) -> list[str]:
    return [
        f"{len(manifest.skipped)} unreadable {split} samples were skipped; its manifest names them."
        for split, manifest in (("calibration", calibration), ("evaluation", evaluation))
        if manifest.skipped
    ]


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
