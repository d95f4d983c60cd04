"""Outputs whose meaning is not known, compared value for value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

import numpy as np

from .folding import as_rows, signed_ids, signed_values
from .reading import Arrays, Reading
from .units import ChannelErrors, sketch

# How the keys of an answer begin. An output's name follows.
_VALUES, _IDS, _FORM = "values of ", "ids of ", "form of "


def in_order(output: np.ndarray) -> np.ndarray:
    """Each column sorted, since rows that a TopK picked change places at the least difference.

    Ids become amounts, since one that comes or goes moves all that follow it by a place.
    """
    amounts = output.astype(np.float32)
    return np.sort(amounts, axis=1)[:, ::-1] if output.ndim > 1 else amounts


def stacked(answers: Sequence[Arrays], key: str) -> np.ndarray:
    return np.stack([answer[key] for answer in answers])


def _is_sound(expected: Arrays, found: Arrays) -> bool:
    """Whether each output is there, in its shape, with no more NaN or infinity than expected."""
    for key in (key for key in expected if key.startswith(_FORM)):
        if key not in found or list(found[key][2:]) != list(expected[key][2:]):
            return False
        if (found[key][:2] > expected[key][:2]).any():
            return False
    return found.keys() >= {key for key in expected if key.startswith((_VALUES, _IDS))}


@dataclass(frozen=True)
class RawReading(Reading):
    """A task's reading builds on this one, for the outputs that the task does not read."""

    unordered: list[str] = field(default_factory=list)  # outputs whose rows may change places
    outputs: list[str] | None = None  # those whose values are compared; by default, all
    integers_are_ids: bool = True

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        answer = {}
        for name, output in outputs.items():
            is_unordered = name in self.unordered
            faults = [np.isnan(output).sum(), np.isinf(output).sum()]
            # The data may decide how many rows there are.
            answer[_FORM + name] = np.array([*faults, *(() if is_unordered else output.shape[1:])])
            if self.outputs is not None and name not in self.outputs:
                continue
            values = in_order(output) if is_unordered else output
            rows = as_rows(values)
            if self.integers_are_ids and rows.dtype.kind != "f":
                # Without the id 0, so that a background does not swamp the rest.
                answer[_IDS + name] = sketch(signed_ids(rows) * (rows != 0))[0]
            else:
                answer[_VALUES + name] = sketch(signed_values(rows).reshape(values.shape))[0]
        return answer

    def errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        if len(expected) != len(found) or not all(map(_is_sound, expected, found)):
            return {"outputs with NaN, infinity or another shape": np.nan}
        errors = self.own_errors(expected, found)
        for key in (key for key in expected[0] if key.startswith((_VALUES, _IDS))):
            channels = ChannelErrors.of_sketches(stacked(expected, key), stacked(found, key))
            if key.startswith(_IDS):
                # An id that became 0 counts once, and one that became another id twice.
                errors[key] = float(channels.wrong.sum() / (channels.whole.sum() or 1))
            else:
                errors[key] = channels.largest_error()
        return errors

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        """A task's own measures, of outputs that are known to have the right form."""
        return {}
