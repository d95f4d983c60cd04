"""How many pixels moved from each class to each other one, between two models' masks."""

from collections.abc import Callable, Sequence

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.previews import opened
from narrowgauge.runner.readings.classes import MOST_CLASSES

# In the error, a class counts in full from this share of all the pixels on.
_RARE_CLASS = 0.001


def class_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows of a class in the first mask, one in the second, and how many pixels have both."""
    pairs, counts = np.unique(first.astype(np.int64) * MOST_CLASSES + second, return_counts=True)
    return np.column_stack([*np.divmod(pairs, MOST_CLASSES), counts])


def mask_moves(reference: Predictions, found: Predictions) -> list[np.ndarray]:
    """For each of the reference's samples, the `class_pairs` of both masks."""
    moves = []
    for ours, theirs in zip(reference.unpacked("masks"), found.unpacked("masks"), strict=False):
        before, after = opened(ours), opened(theirs)
        if before.shape != after.shape:
            raise NarrowgaugeError(
                f"{found.runtime} gives masks of {after.shape}, and the project's model of "
                f"{before.shape}. Score an engine in its own model's project."
            )
        moves.append(class_pairs(before, after))
    return moves


def changed_shares(moves: Sequence[np.ndarray]) -> np.ndarray:
    """The share of each sample's pixels that have another class."""
    return np.array([np.average(each[:, 0] != each[:, 1], weights=each[:, 2]) for each in moves])


def class_loss(moves: Sequence[np.ndarray]) -> float:
    """The mean share of its pixels that a class loses, which no background can swamp."""
    was, now, counts = np.concatenate(moves).T
    pixels, lost = np.bincount(was, counts), np.bincount(was, counts * (was != now))
    weights = np.minimum(pixels / (_RARE_CLASS * pixels.sum()), 1)
    return float(np.average(lost / np.maximum(pixels, 1), weights=weights))


def move_caption(share: float, moves: np.ndarray, name: Callable[[int], str]) -> str:
    was, now, _ = max(moves.tolist(), key=lambda move: move[2] * (move[0] != move[1]))
    return f"{100 * share:.3g}% of its pixels, most often from {name(was)} to {name(now)}"
