"""The arithmetic of class scores: probabilities, KL divergence and ranks."""

import numpy as np

# Stands in for a probability that underflowed to zero, whose logarithm would be infinite.
LEAST_PROBABILITY = 1e-12
_ROWS_AT_ONCE = 1024


def is_score_row(output: np.ndarray) -> bool:
    return output.dtype.kind == "f" and sum(size != 1 for size in output.shape[1:]) == 1


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def log_probabilities(scores: np.ndarray, *, probabilities: bool) -> np.ndarray:
    logits = scores.astype(np.float64)
    if probabilities:
        logits = np.log(np.maximum(logits, LEAST_PROBABILITY))
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def kl_divergence(reference: np.ndarray, scores: np.ndarray) -> float:
    """The mean KL(reference || scores) in nats. Both hold logits, or both probabilities."""
    probabilities = are_probabilities(reference)
    total = 0.0
    for start in range(0, len(reference), _ROWS_AT_ONCE):
        p, q = (
            log_probabilities(each[start : start + _ROWS_AT_ONCE], probabilities=probabilities)
            for each in (reference, scores)
        )
        total += float((np.exp(p) * (p - q)).sum())
    return max(0.0, total / len(reference))


def ranks(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's place among its scores, from 0. Ties go to the lower index, as in argmax."""
    width = scores.shape[1]
    known = (targets >= 0) & (targets < width)
    own = np.take_along_axis(scores, np.where(known, targets, 0)[:, None], axis=1)
    ahead = (scores > own) | ((scores == own) & (np.arange(width) < targets[:, None]))
    return np.where(known, ahead.sum(axis=1), np.iinfo(np.int64).max)
