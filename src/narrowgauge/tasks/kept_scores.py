"""A classifier's scores in a size that can be kept, however many its classes and samples.

Where the whole rows would be too large, each keeps its best scores and a spread of the others.
Answers, top-1 and top-5 are then still exact. The KL divergence and the cosine become estimates.
"""

from dataclasses import dataclass

import numpy as np

from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays
from narrowgauge.tasks.scores import LEAST_PROBABILITY, are_probabilities, kl_divergence, ranks

MOST_WHOLE_CLASSES = 1024
MOST_WHOLE_VALUES = 2**23
_BEST = 32
_SPREAD = 128
_ROWS_AT_ONCE = 512
_UNRANKED = np.iinfo(np.int64).max


def _spread_classes(rows: range, width: int) -> np.ndarray:
    """The classes that each row keeps whatever their scores. Over the rows, each has its turn."""
    starts = np.array(rows)[:, None] * 7919
    return np.asarray((starts + np.arange(_SPREAD) * width // _SPREAD) % width)


def _abridged(scores: np.ndarray, rows: range) -> Arrays:
    # Ties go to the lower class, as in argmax, so all that equal the last of the best compete.
    least = np.partition(scores, -_BEST, axis=1)[:, -_BEST]
    best = np.empty((len(scores), _BEST), np.int32)
    for place, (row, limit) in enumerate(zip(scores, least, strict=True)):
        classes = np.flatnonzero(row >= limit)
        best[place] = classes[np.argsort(-row[classes], kind="stable")[:_BEST]]
    peaks = scores.max(axis=1, keepdims=True)
    log_sums = peaks[:, 0] + np.log(np.exp(scores - peaks).sum(axis=1, dtype=float))
    sums = np.where(scores.min(axis=1) >= 0, scores.sum(axis=1, dtype=float), np.nan)
    kept = np.hstack([best, _spread_classes(rows, scores.shape[1])])
    return {
        "best_classes": best,
        "kept_scores": np.take_along_axis(scores, kept, axis=1),
        # What turns logits into probabilities; the sum if none is negative; the number of classes.
        "totals": np.column_stack([log_sums, sums, np.full(len(scores), scores.shape[1])]),
    }


def to_keep(scores: np.ndarray, rows: range, samples: int) -> Arrays:
    """What to keep of these rows, in a set of so many samples."""
    width = scores.shape[1]
    is_whole = width <= MOST_WHOLE_CLASSES or width * samples <= MOST_WHOLE_VALUES
    return {"scores": scores} if is_whole else _abridged(scores, rows)


@dataclass(frozen=True)
class KeptScores:
    arrays: Arrays

    @classmethod
    def of(cls, predictions: Predictions) -> "KeptScores":
        return cls(predictions.decoded)

    @property
    def is_whole(self) -> bool:
        return "scores" in self.arrays

    @property
    def width(self) -> int:
        return int(self.arrays["scores"].shape[1] if self.is_whole else self.arrays["totals"][0, 2])

    def answers(self) -> np.ndarray:
        if self.is_whole:
            return np.asarray(self.arrays["scores"].argmax(axis=1))
        return self.arrays["best_classes"][:, 0].astype(int)

    def ranks(self, targets: np.ndarray) -> np.ndarray:
        """Each target's place among its scores, from 0. Beyond those kept, it is just large."""
        if self.is_whole:
            return ranks(self.arrays["scores"], targets)
        is_target = self.arrays["best_classes"] == targets[:, None]
        return np.where(is_target.any(axis=1), is_target.argmax(axis=1), _UNRANKED)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def _abridged_rows(self, rows: range) -> Arrays:
        part = {name: array[rows.start : rows.stop] for name, array in self.arrays.items()}
        return _abridged(part["scores"], rows) if self.is_whole else part

    def kl_to(self, other: "KeptScores") -> float:
        """The mean KL divergence of another's scores from these, over these samples."""
        count = len(self)
        if self.is_whole and other.is_whole:
            return kl_divergence(self.arrays["scores"], other.arrays["scores"][:count])
        if self.is_whole:
            probabilities = are_probabilities(self.arrays["scores"])
        else:
            probabilities = bool(np.allclose(self.arrays["totals"][:, 1], 1, atol=1e-3))
        parts = (range(at, min(at + _ROWS_AT_ONCE, count)) for at in range(0, count, _ROWS_AT_ONCE))
        total = sum(
            _estimated_kl(
                self._abridged_rows(rows), other._abridged_rows(rows), rows, probabilities
            )
            for rows in parts
        )
        return total / count

    def vectors_beside(self, other: "KeptScores") -> tuple[np.ndarray, np.ndarray]:
        """The scores of both for the same classes and for these samples."""
        if self.is_whole and other.is_whole:
            return self.arrays["scores"], other.arrays["scores"][: len(self)]
        ours, theirs = (each._abridged_rows(range(len(self))) for each in (self, other))
        return ours["kept_scores"][:, _BEST:], theirs["kept_scores"][:, _BEST:]


def _logarithms(kept: Arrays, probabilities: bool) -> np.ndarray:
    """The logarithm of each kept score's probability."""
    scores = kept["kept_scores"].astype(float)
    if probabilities:
        sums = np.nan_to_num(kept["totals"][:, 1:2], nan=1)
        shares = scores / np.maximum(sums, LEAST_PROBABILITY)
        return np.asarray(np.log(np.maximum(shares, LEAST_PROBABILITY)))
    return np.asarray(scores - kept["totals"][:, :1])


def _estimated_kl(ours: Arrays, theirs: Arrays, rows: range, probabilities: bool) -> float:
    """The sum over some rows.

    KL is a sum over the classes of p·log(p/q) - p + q, which is never negative. The classes among
    the best of both count exactly. The spread stands for the rest, without bias.
    """

    def terms(log_p: np.ndarray, log_q: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(log_p) * (log_p - log_q - 1) + np.exp(log_q))

    width = int(ours["totals"][0, 2])
    log_p, log_q = (_logarithms(each, probabilities) for each in (ours, theirs))
    row, own, other = np.nonzero(
        ours["best_classes"][:, :, None] == theirs["best_classes"][:, None]
    )
    exact = terms(log_p[row, own], log_q[row, other]).sum()
    spread = _spread_classes(rows, width)[:, :, None]
    in_ours, in_theirs = (
        (spread == each["best_classes"][:, None]).any(axis=2) for each in (ours, theirs)
    )
    rest = terms(log_p[:, _BEST:], log_q[:, _BEST:])[~(in_ours & in_theirs)].sum()
    return float(exact + rest * width / _SPREAD)
