"""How far raw outputs are from a reference's, which needs neither labels nor a known task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions

OUTPUT_ERROR = Metric(
    "output_error", "output error", "", ".2g", higher_is_better=False, needs_labels=False
)


def require_same_widths(
    expected: Sequence[np.ndarray], found: Sequence[np.ndarray], runtime: str
) -> None:
    """Refuse the outputs of another model, which a user's own engine may give."""
    expected_widths = [array.shape[1] for array in expected]
    found_widths = [array.shape[1] for array in found]
    if expected_widths != found_widths:
        raise NarrowgaugeError(
            f"{runtime} gives outputs of {found_widths} values, and the project's model of "
            f"{expected_widths}. Score an engine in its own model's project."
        )


def _errors(expected: np.ndarray, found: np.ndarray) -> dict[str, float]:
    both_finite = np.isfinite(expected) & np.isfinite(found)
    signal = expected[both_finite].astype(float)
    difference = found[both_finite].astype(float) - signal
    errors = {
        "relative_error": np.linalg.norm(difference) / (np.linalg.norm(signal) or 1),
        "largest_error": np.abs(difference).max(initial=0),
    }
    return {
        **{name: float(f"{value:.4g}") for name, value in errors.items()},
        "infinite": int((~both_finite).sum()),
    }


def output_errors(reference: Predictions, found: Predictions) -> dict[str, Any]:
    """Each output's errors, and the largest relative one, over the reference's samples."""
    found_outputs = list(found.outputs.values())
    require_same_widths(list(reference.outputs.values()), found_outputs, found.runtime)
    errors = {
        name: _errors(expected, values[: len(expected)])
        for (name, expected), values in zip(reference.outputs.items(), found_outputs, strict=True)
    }
    return {
        OUTPUT_ERROR.name: max(each["relative_error"] for each in errors.values()),
        "outputs": errors,
    }


def sample_errors(reference: Predictions, found: Predictions) -> np.ndarray:
    """Each sample's largest relative error in any output."""
    errors = []
    for expected, values in zip(reference.outputs.values(), found.outputs.values(), strict=True):
        both_finite = np.isfinite(expected) & np.isfinite(values)
        signal = np.where(both_finite, expected, 0)
        difference = np.where(both_finite, values, 0) - signal
        norms = np.linalg.norm(signal, axis=1)
        errors.append(np.linalg.norm(difference, axis=1) / np.where(norms, norms, 1))
    return np.asarray(np.max(errors, axis=0))
