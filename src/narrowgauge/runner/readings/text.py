"""Models that read text: a row of scores for each step along the image, as CTC trains them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Sequence, Tuple

import numpy as np

from .folding import finite
from .raw import RawReading
from .reading import Arrays

# Each character's symbol, and its weight.
Line = Sequence[Tuple[float, float]]
_ROUNDING = 0.02  # of a sum of probabilities in FP16


def greedy_line(scores: np.ndarray, blank: int) -> np.ndarray:
    """A row for each character: its symbol, and its highest probability over its steps."""
    scores = finite(scores.astype(np.float32))
    symbols, sure = scores.argmax(axis=1), scores.max(axis=1)
    if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=_ROUNDING):
        sure = 1 / np.exp(scores - sure[:, None]).sum(axis=1)
    starts = np.flatnonzero(np.diff(symbols, prepend=-1))
    runs = np.column_stack([symbols[starts], np.maximum.reduceat(sure, starts)])
    return np.asarray(runs[runs[:, 0] != blank])


def edit_distance(first: Line, second: Line) -> float:
    """Levenshtein's, with weights. A character that stays costs its change of weight."""
    row = [0.0]
    for _, weight in second:
        row.append(row[-1] + weight)
    for ours, our_weight in first:
        above, row = row, [row[0] + our_weight]
        for place, (theirs, weight) in enumerate(second):
            swapped = abs(our_weight - weight) if ours == theirs else max(our_weight, weight)
            row.append(min(above[place] + swapped, above[place + 1] + our_weight, row[-1] + weight))
    return row[-1]


def text_error(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """The share of the characters' weight that is lost. A character may move to another step."""
    lost = whole = 0.0
    for ours, theirs in pairs:
        if np.array_equal(ours[:, 0], theirs[:, 0]):
            lost += np.abs(ours[:, 1] - theirs[:, 1]).sum()
        else:
            lost += edit_distance(ours.tolist(), theirs.tolist())
        whole += max(ours[:, 1].sum(), theirs[:, 1].sum())
    return min(1.0, float(lost / (whole or 1)))


@dataclass(frozen=True)
class TextReading(RawReading):
    output: str = ""
    symbols_come_first: bool = False
    blank: int = 0

    def line(self, sample: np.ndarray) -> np.ndarray:
        scores = sample.squeeze()
        return greedy_line(scores.T if self.symbols_come_first else scores, self.blank)

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        return {**super().answer(outputs, inputs), "line": self.line(outputs[self.output][0])}

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        return {"text": text_error((a["line"], b["line"]) for a, b in zip(expected, found))}
