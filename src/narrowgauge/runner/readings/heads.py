"""A model with several heads, each of which has a reading of its own."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Mapping, Sequence, TypeVar

from .raw import RawReading
from .reading import Arrays, Reading, reading_from_json

T = TypeVar("T")


def marked(head: str, own: Mapping[str, T]) -> dict[str, T]:
    """With keys that say whose they are."""
    return {f"{key} (head {head})": value for key, value in own.items()}


def own_part(head: str, of_all: Mapping[str, T]) -> dict[str, T]:
    """What was `marked` as this head's."""
    mark = f" (head {head})"
    return {key[: -len(mark)]: value for key, value in of_all.items() if key.endswith(mark)}


@dataclass(frozen=True)
class HeadsReading(RawReading):
    # Both are by head.
    readings: dict[str, dict[str, Any]] = field(default_factory=dict)
    own_outputs: dict[str, list[str]] = field(default_factory=dict)

    check_samples: ClassVar[int] = 128

    @cached_property
    def _heads(self) -> dict[str, Reading]:
        return {head: reading_from_json(each) for head, each in self.readings.items()}

    def limits(self, measure: str) -> tuple[float, float]:
        for head, reading in self._heads.items():
            for own in own_part(head, {measure: None}):
                return reading.limits(own)
        return super().limits(measure)

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        answer = super().answer(outputs, inputs)
        for head, reading in self._heads.items():
            own = {name: outputs[name] for name in self.own_outputs[head]}
            answer.update(marked(head, reading.answer(own, inputs)))
        return answer

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        errors = {}
        for head, reading in self._heads.items():
            sides = ([own_part(head, answer) for answer in each] for each in (expected, found))
            errors.update(marked(head, reading.errors(*sides)))
        return errors
