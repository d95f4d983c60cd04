"""How far predictions are from a reference's, which needs no labels."""

from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.tasks.scores import classification_metrics
from narrowgauge.evaluation.predictions import Predictions


def _output_errors(expected: np.ndarray, found: np.ndarray) -> dict[str, float]:
    both = np.isfinite(expected) & np.isfinite(found)
    expected, difference = expected[both].astype(float), found[both].astype(float) - expected[both]
    errors = {
        "relative_error": np.linalg.norm(difference) / (np.linalg.norm(expected) or 1),
        "largest_error": np.abs(difference).max(initial=0),
    }
    return {
        **{name: float(f"{value:.4g}") for name, value in errors.items()},
        "infinite": int((~both).sum()),
    }


def distance(reference: Predictions, found: Predictions) -> dict[str, Any]:
    """Over the samples that the reference has."""

    def widths(each: Predictions) -> list[int]:
        arrays = each.outputs.values() if each.scores is None else [each.scores]
        return [array.shape[1] for array in arrays]

    if widths(reference) != widths(found) or (reference.scores is None) != (found.scores is None):
        raise NarrowgaugeError(
            f"{found.runtime} gives outputs of {widths(found)} values, and the project's model of "
            f"{widths(reference)}. Score an engine in its own model's project."
        )
    if reference.scores is not None and found.scores is not None:
        return classification_metrics(reference.scores, found.scores[: len(reference.scores)], None)
    pairs = zip(reference.outputs.items(), found.outputs.values(), strict=True)
    errors = {name: _output_errors(ours, theirs[: len(ours)]) for (name, ours), theirs in pairs}
    return {
        "output_error": max(each["relative_error"] for each in errors.values()),
        "outputs": errors,
    }
