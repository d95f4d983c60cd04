"""Readings by which a device sends back answers alone, which are far smaller than outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable

import numpy as np

from ..feeds import part_of, sample_count
from .raw import RawReading
from .reading import Arrays, Reading, reading_from_json


def _joined(answers: Iterable[Arrays]) -> Arrays:
    numbered = enumerate(answers)
    return {f"{place}/{key}": array for place, each in numbered for key, array in each.items()}


def answers_in(kept: Arrays) -> list[Arrays]:
    """The answers that one of these readings kept of a batch, in their order."""
    answers: dict[int, Arrays] = {}
    for name, array in kept.items():
        place, _, key = name.partition("/")
        answers.setdefault(int(place), {})[key] = array
    return [answers[place] for place in sorted(answers)]


@dataclass(frozen=True)
class SampleAnswers(Reading):
    """Each sample's answer, by a task's reading."""

    described: dict[str, Any]  # that reading, as JSON

    def keep(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        reading = reading_from_json(self.described)
        return _joined(
            reading.answer(*(dict(part_of(each, row, row + 1)) for each in (outputs, inputs)))
            for row in range(sample_count(inputs))
        )


@dataclass(frozen=True)
class TensorAnswers(RawReading):
    """An answer for each output as a whole, in the order of their names."""

    def _as_one_sample(self, name: str, output: np.ndarray) -> np.ndarray:
        return output.reshape(1, output.size) if name in self.unordered else output.squeeze()[None]

    def keep(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        return _joined(
            self.answer({name: self._as_one_sample(name, outputs[name])}, {})
            for name in sorted(outputs)
        )
