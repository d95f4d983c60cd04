"""Models that read text: a row of scores for each step along the image, as CTC trains them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from .folding import finite
from .raw import RawReading
from .reading import Arrays

_KEPT = 3  # of each step's symbols
_ROUNDING = 0.02  # of a sum of probabilities in FP16


def best_symbols(scores: np.ndarray) -> Arrays:
    """The likeliest symbols of each step and their probabilities, the best first."""
    scores = finite(scores.astype(np.float32))
    if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=_ROUNDING):
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
    left = scores.copy()
    steps = np.arange(len(scores))
    symbols = np.empty((len(scores), min(_KEPT, scores.shape[1])), np.int32)
    for place in range(symbols.shape[1]):
        symbols[:, place] = left.argmax(axis=1)
        left[steps, symbols[:, place]] = -1
    return {"symbols": symbols, "probabilities": scores[steps[:, None], symbols]}


def moved_probability(expected: Arrays, found: Arrays) -> np.ndarray:
    """How much of each step's probability has gone to other symbols."""
    ours, theirs = expected["probabilities"], found["probabilities"]
    is_same = expected["symbols"][:, :, None] == found["symbols"][:, None]
    shared = (is_same * np.minimum(ours[:, :, None], theirs[:, None])).sum(axis=(1, 2))
    # The symbols that were not kept count as one.
    moved = np.maximum(ours.sum(axis=1), theirs.sum(axis=1)) - shared
    return np.asarray(moved.clip(0), float)


def text_error(expected: Arrays, found: Arrays, blank: int) -> float:
    """The probability that moved, for each step with a symbol, so that blanks do not swamp it."""
    has_symbol = (expected["symbols"][:, 0] != blank) | (found["symbols"][:, 0] != blank)
    return min(1.0, float(moved_probability(expected, found).sum() / max(has_symbol.sum(), 1)))


def joined(samples: Sequence[Arrays]) -> Arrays:
    """The steps of all the samples, one after the other."""
    keys = ("symbols", "probabilities")
    return {key: np.concatenate([each[key] for each in samples]) for key in keys}


@dataclass(frozen=True)
class TextReading(RawReading):
    output: str = ""
    symbols_come_first: bool = False
    blank: int = 0

    def steps(self, sample: np.ndarray) -> Arrays:
        scores = sample.squeeze()
        return best_symbols(scores.T if self.symbols_come_first else scores)

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        return {**super().answer(outputs, inputs), **self.steps(outputs[self.output][0])}

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        return {"text": text_error(joined(expected), joined(found), self.blank)}
