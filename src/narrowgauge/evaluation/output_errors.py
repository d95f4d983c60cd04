"""How far raw outputs are from a reference's, which needs neither labels nor a known task."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.kept_outputs import SUMS, Folded, Folding, kept
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.runner.readings.folding import finite, squares
from narrowgauge.runner.readings.units import ChannelErrors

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
    channels: ChannelErrors | None = None

    def relative(self, *, by_sample: bool = False) -> np.ndarray:
        """The error of the whole output, or of its worst unit."""
        sums = np.array(
            [(self.wrong, self.whole), *(self.channels.by_unit() if self.channels else ())]
        )
        wrong, whole = (sums if by_sample else sums.sum(axis=2)).swapaxes(0, 1)
        share = (wrong / np.where(whole, whole, 1)).max(axis=0)
        return np.asarray(np.minimum(share, 1) if self.are_ids else np.sqrt(share))


def _id_counts(widths: np.ndarray, wrong: np.ndarray, found: np.ndarray) -> np.ndarray:
    """An output of zeros has lost all that it had, however much of FP32's is background."""
    return widths if found.any() else wrong


def _of_whole(expected: np.ndarray, found: np.ndarray, shape: Sequence[int]) -> _Difference:
    if expected.dtype.kind != "f":
        wrong = (expected != found).sum(axis=1)
        counts = _id_counts(np.full(len(expected), expected.shape[1]), wrong, found)
        return _Difference(wrong, counts, float(wrong.any()), are_ids=True)
    signal, values = finite(expected), finite(found)
    errors = values - signal
    largest = float(np.abs(errors).max(initial=0))
    channels = ChannelErrors.of_outputs(*(each.reshape(shape) for each in (signal, values)))
    return _Difference(squares(errors), squares(signal), largest, False, channels=channels)


def _of_folded(expected: Folded, found: Folded, folding: Folding) -> _Difference:
    errors = found.sums - expected.sums
    widths = np.maximum(expected.widths, found.widths)
    if folding == "ids":
        # An id that differs has the other sign half of the time, which adds 4.
        wrong = squares(errors) / 2
        counts = _id_counts(widths, wrong, found.extremes)
        return _Difference(wrong, counts, float(wrong.any()), are_ids=True, is_estimate=True)
    terms = math.ceil(widths.max() / SUMS) or 1  # in each sum
    # The largest error is at least each of these. With one term in a sum, it is the first.
    largest = float(
        max(np.abs(errors).max() / terms, np.abs(found.extremes - expected.extremes).max())
    )
    channels = None
    if expected.sketches is not None and found.sketches is not None:
        channels = ChannelErrors.of_sketches(expected.sketches, found.sketches)
    is_estimate = terms > 1 or bool(channels and list(channels.by_unit()))
    whole = squares(expected.sums)
    return _Difference(squares(errors), whole, largest, False, is_estimate, channels)


def _differences(reference: Predictions, found: Predictions) -> Iterator[tuple[str, _Difference]]:
    """For each output, over the reference's samples."""
    require_same_widths(reference.widths(), found.widths(), found.runtime)
    for name, other in zip(reference.outputs, found.outputs, strict=True):
        expected = reference.outputs[name]
        values = found.outputs[other][: len(expected)]
        ours, theirs = reference.foldings.get(name), found.foldings.get(other)
        shape = (len(expected), *reference.shapes.get(name, [-1]))
        if (folding := ours or theirs) is None:
            yield name, _of_whole(expected, values, shape)
        else:
            # A few samples may be kept whole where the whole set is not.
            expected = expected if ours else kept(expected.reshape(shape), folding)
            values = values if theirs else kept(values.reshape(shape), folding)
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
            "relative_error": float(f"{each.relative():.4g}"),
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
    errors = [each.relative(by_sample=True) for _, each in _differences(reference, found)]
    return np.asarray(np.max(errors, axis=0))
