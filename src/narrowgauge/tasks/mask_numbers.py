"""The classes that a mask's values stand for, and signs that the model numbers them otherwise."""

from dataclasses import dataclass

import numpy as np

from narrowgauge.tasks.settings import SegmentationSettings

LEFT_OUT = -1
_ABOVE_CHANCE = 0.02
_MOST_SUGGESTED = 40


def labels_of(values: np.ndarray, settings: SegmentationSettings) -> np.ndarray:
    labels = values.astype(np.int64)
    if settings.other_label is not None:
        labels[values != settings.ignore_label] = settings.other_label
    for value, label in settings.label_map.items():
        labels[values == value] = label
    return np.where(labels == settings.ignore_label, LEFT_OUT, labels)


@dataclass(frozen=True)
class Pixels:
    """Groups of labelled pixels."""

    values: np.ndarray  # as the masks have them
    labels: np.ndarray  # the classes that those are taken for
    answers: np.ndarray
    counts: np.ndarray

    def moved(self) -> dict[int, int]:
        """The values of which the model gives most pixels one other class, with that class."""
        moved = {}
        for value in np.unique(self.values).tolist():
            group = self.values == value
            answers, places = np.unique(self.answers[group], return_inverse=True)
            pixels = np.bincount(places, self.counts[group])
            answer = int(answers[pixels.argmax()])
            if 2 * pixels.max() > pixels.sum() and 0 <= answer != self.labels[group][0]:
                moved[value] = answer
        return moved


def numbering_fault(pixels: Pixels, miou: float, classes: int) -> str | None:
    """Why the mIoU of a model with so many classes says nothing, if that is so."""
    present = np.unique(pixels.labels)
    moved = pixels.moved()
    advice = (
        "Say which class each value of the masks is with segmentation.label_map, and with "
        "segmentation.other_label for all the rest."
    )
    if 0 < len(moved) <= _MOST_SUGGESTED:
        pairs = ",".join(f"{value}:{answer}" for value, answer in moved.items())
        advice += f" The model's answers suggest segmentation.label_map={{{pairs}}}."
    if present[-1] >= classes:
        return (
            f"The masks are not numbered as the model's classes are: they have the class "
            f"{present[-1]}, and the model has {classes} classes. {advice} Only a value that marks "
            "unlabelled pixels is for segmentation.ignore_label."
        )
    # What calling every pixel the commonest class scores, or guessing among even classes.
    commonest = np.bincount(pixels.labels, pixels.counts).max() / pixels.counts.sum()
    chance = max(commonest / len(present), 1 / (2 * len(present) - 1))
    if len(present) > 1 and miou <= chance + _ABOVE_CHANCE:
        return (
            f"FP32 mIoU is {miou:.1%}, and guessing gives {chance:.1%}. Likely causes: the recipe, "
            "segmentation.layout, or masks whose classes are not numbered as the model's are. "
            f"{advice}"
        )
    # A model that is merely poor takes its classes for the background, and not each for another.
    is_renumbered = (pixels.values != pixels.labels).any()
    if not is_renumbered and len(set(moved.values()) - {0}) >= len(present) / 2:
        return f"The masks seem not to be numbered as the model's classes are. {advice}"
    return None
