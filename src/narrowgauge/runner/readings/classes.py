"""Models that give a class to each sample, or to each pixel."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar, Sequence

import numpy as np

from .folding import as_rows, finite, squares
from .formulas import are_scores
from .raw import RawReading, stacked
from .reading import Arrays
from .vectors import shortened

MOST_CLASSES = 2**16
_MASK_SIDE = 128
# An image shows a class from this share of its pixels on, and has lost it below a tenth of that.
_LEAST_AREA = 0.002
_LEAST_FOREGROUND = 0.01


def as_planes(output: np.ndarray, layout: str) -> np.ndarray:
    """As (sample, plane, row, column)."""
    if output.ndim == 3:
        return output[:, None]
    return output.transpose(0, 3, 1, 2) if layout == "hwc" else output


def is_index_mask(planes: np.ndarray) -> bool:
    return len(planes) == 1 and bool((planes == np.rint(planes)).all())


def foreground_threshold(plane: np.ndarray) -> float:
    """Where a single plane turns to foreground, by whether it holds probabilities or logits."""
    return 0.5 if are_scores(plane) else 0.0


def mask_of(planes: np.ndarray) -> np.ndarray:
    """The classes at the output's own size."""
    if is_index_mask(planes):
        return np.asarray(planes[0].astype(np.int64).clip(0, MOST_CLASSES - 1), np.uint16)
    if len(planes) == 1:
        return np.asarray(planes[0] > foreground_threshold(planes), np.uint16)
    return np.asarray(planes.argmax(axis=0), np.uint16)


def _worst_class_loss(expected: Counter[int], found: Counter[int]) -> float:
    """From how many samples have each class: 1 if one is gone, and 0 for what chance could do."""
    losses = [0.0]
    for label, count in expected.items():
        by_chance = max(1 + count**0.5, count / 2)
        if count > by_chance:
            losses.append((count - found[label] - by_chance) / (count - by_chance))
    return max(losses)


@dataclass(frozen=True)
class ScoresReading(RawReading):
    output: str = ""
    are_probabilities: bool = False

    check_samples: ClassVar[int] = 128

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        scores = finite(as_rows(outputs[self.output]).astype(np.float32))
        if self.are_probabilities:  # whose roots do not turn on a few doubtful samples
            scores = np.sqrt(scores.clip(0))
        # Logits mean the same after any shift, and a large one would hide their differences.
        own = {"class": scores.argmax(axis=1), "scores": shortened(scores - scores.mean())[0]}
        return {**super().answer(outputs, inputs), **own}

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        ours, theirs = stacked(expected, "scores"), stacked(found, "scores")
        counts = (Counter(stacked(each, "class").ravel().tolist()) for each in (expected, found))
        return {
            "scores": float(np.sqrt(squares(theirs - ours).sum() / (squares(ours).sum() or 1))),
            "loss of a class": _worst_class_loss(*counts),
        }


@dataclass(frozen=True)
class PixelReading(RawReading):
    output: str = ""
    layout: str = "chw"

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        mask = mask_of(finite(as_planes(outputs[self.output], self.layout)[0]))
        down, across = (1 + (side - 1) // _MASK_SIDE for side in mask.shape)
        return {**super().answer(outputs, inputs), "mask": mask[::down, ::across].ravel()}

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        ours, theirs = (np.concatenate([a["mask"] for a in each]) for each in (expected, found))
        # As a share of all pixels, a background would swamp the objects.
        foreground = max(len(ours) - np.bincount(ours).max(), _LEAST_FOREGROUND * len(ours))

        def shown(answers: Sequence[Arrays], least: float) -> Counter[int]:
            areas = (np.bincount(each["mask"]) / len(each["mask"]) for each in answers)
            return Counter(int(label) for each in areas for label in np.flatnonzero(each > least))

        counts = shown(expected, _LEAST_AREA), shown(found, _LEAST_AREA / 10)
        return {
            "changed pixels": float(np.count_nonzero(ours != theirs) / foreground),
            "loss of a class": _worst_class_loss(*counts),
        }
