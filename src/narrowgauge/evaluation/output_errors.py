"""How far raw outputs are from a reference's, which needs neither labels nor a known task."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.kept_outputs import SUMS, Folded, Folding, finite, kept
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions

OUTPUT_ERROR = Metric(
    "output_error", "output error", "", ".2g", higher_is_better=False, needs_labels=False
)
# The key of how many values are infinite where FP32's are not, in a row that has any.
INFINITE = "infinite"
# The key of each unread output's relative error, by its name, in a row of a model that has any.
UNREAD_ERRORS = "unread_errors"


def require_same_widths(
    expected: Sequence[int | None], found: Sequence[int | None], runtime: str
) -> None:
    """Refuse the outputs of another model, which a user's own engine may give."""
    pairs = zip(expected, found, strict=False)
    if len(expected) != len(found) or any(a != b and None not in (a, b) for a, b in pairs):
        raise NarrowgaugeError(
            f"{runtime} gives outputs of {found} values, and the project's model of {expected}. "
            "Score an engine in its own model's project."
        )


@dataclass(frozen=True)
class _Difference:
    """How one output differs. Each array has a figure for each sample."""

    wrong: np.ndarray  # the sum of the squared errors, or the number of ids that differ
    whole: np.ndarray  # the sum of the reference's squares, or the number of ids
    largest: float
    are_ids: bool
    is_estimate: bool = False

    def relative(self, wrong: np.ndarray, whole: np.ndarray) -> np.ndarray:
        share = np.asarray(wrong / np.where(whole, whole, 1))
        return np.asarray(np.minimum(share, 1) if self.are_ids else np.sqrt(share))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=float))


def _of_whole(expected: np.ndarray, found: np.ndarray) -> _Difference:
    if expected.dtype.kind != "f":
        differs = expected != found
        widths = np.full(len(expected), expected.shape[1])
        return _Difference(differs.sum(axis=1), widths, float(differs.any()), are_ids=True)
    signal = finite(expected)
    errors = finite(found) - signal
    largest = float(np.abs(errors).max(initial=0))
    return _Difference(_squares(errors), _squares(signal), largest, are_ids=False)


def _of_folded(expected: Folded, found: Folded, folding: Folding) -> _Difference:
    errors = found.sums - expected.sums
    widths = np.maximum(expected.widths, found.widths)
    if folding == "ids":
        # An id that differs has the other sign half of the time, which adds 4.
        wrong = _squares(errors) / 2
        return _Difference(wrong, widths, float(wrong.any()), are_ids=True, is_estimate=True)
    terms = math.ceil(widths.max() / SUMS) or 1  # in each sum
    is_estimate = terms > 1
    # The largest error is at least each of these. With one term in a sum, it is the first.
    largest = float(
        max(np.abs(errors).max() / terms, np.abs(found.extremes - expected.extremes).max())
    )
    return _Difference(_squares(errors), _squares(expected.sums), largest, False, is_estimate)


def _differences(reference: Predictions, found: Predictions) -> Iterator[tuple[str, _Difference]]:
    """For each output, over the reference's samples."""
    require_same_widths(reference.widths(), found.widths(), found.runtime)
    for name, other in zip(reference.outputs, found.outputs, strict=True):
        expected = reference.outputs[name]
        values = found.outputs[other][: len(expected)]
        ours, theirs = reference.foldings.get(name), found.foldings.get(other)
        if (folding := ours or theirs) is None:
            yield name, _of_whole(expected, values)
        else:
            # A few samples may be kept whole where the whole set is not.
            expected = expected if ours else kept(expected, folding)
            values = values if theirs else kept(values, folding)
            yield name, _of_folded(Folded.of(expected), Folded.of(values), folding)


def new_infinities(reference: Predictions, found: Predictions) -> dict[str, int]:
    """For each output that has any: how many values are infinite where the reference's are not."""
    counts = {}
    for name, places in found.infinities.items():
        known = reference.infinities.get(name, np.zeros_like(places))
        counts[name] = int(np.maximum(places[: len(known)] - known, 0).sum())
    return {name: count for name, count in counts.items() if count}


def output_errors(reference: Predictions, found: Predictions) -> dict[str, Any]:
    """Each output's errors, and the largest relative one, over the reference's samples."""
    infinite = new_infinities(reference, found)
    errors: dict[str, dict[str, Any]] = {}
    for name, each in _differences(reference, found):
        errors[name] = {
            "relative_error": float(f"{each.relative(each.wrong.sum(), each.whole.sum()):.4g}"),
            "largest_error": float(f"{each.largest:.4g}"),
            "infinite": infinite.get(name, 0),
            **({"estimated": True} if each.is_estimate else {}),
        }
    return {
        OUTPUT_ERROR.name: max(each["relative_error"] for each in errors.values()),
        "outputs": errors,
    }


def unread_errors(reference: Predictions, found: Predictions) -> dict[str, float]:
    """The relative error of each output that the task does not read, where both have kept it."""
    names = [name for name in reference.unread if name in reference.outputs]
    if not names or not found.outputs:
        return {}
    errors = output_errors(reference, found)["outputs"]
    return {name: errors[name]["relative_error"] for name in names}


def is_estimated(figures: Mapping[str, Any]) -> bool:
    """Whether a row of the summary has its output error from a folded output."""
    errors = figures.get("outputs", {}).values()
    error = figures.get(OUTPUT_ERROR.name)
    return any(each.get("estimated") and 0 < each["relative_error"] == error for each in errors)


def sample_errors(reference: Predictions, found: Predictions) -> np.ndarray:
    """Each sample's largest relative error in any output."""
    errors = [each.relative(each.wrong, each.whole) for _, each in _differences(reference, found)]
    return np.asarray(np.max(errors, axis=0))
