"""Whether a model gives what its graph gave, by the task's own measure."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterable, Iterator, Sequence

from ..feeds import part_of, sample_count
from ..parting import ALLOWANCE
from ..readings.reading import Arrays, Reading


@dataclass(frozen=True)
class Distance:
    measure: str
    against: str
    value: float
    limit: float

    @property
    def passes(self) -> bool:
        return self.value <= self.limit  # which NaN is not

    @property
    def has_usable_outputs(self) -> bool:
        return math.isfinite(self.value)

    @property
    def share_of_limit(self) -> float:
        return self.value / self.limit if self.has_usable_outputs else math.inf

    def __str__(self) -> str:
        if not self.has_usable_outputs:
            return "its outputs have NaN, infinity or another shape than its graph's"
        return (
            f"its error ({self.measure}) against {self.against} is {self.value:.2g}, and the limit "
            f"is {self.limit:.2g}"
        )


def answers_of(reading: Reading, batches: Iterable[tuple[Arrays, Arrays]]) -> Iterator[Arrays]:
    """Each sample's answer, from the outputs and the inputs of some batches."""
    for outputs, inputs in batches:
        for row in range(sample_count(inputs)):
            own_outputs, own_inputs = (
                dict(part_of(each, row, row + 1)) for each in (outputs, inputs)
            )
            yield reading.answer(own_outputs, own_inputs)


def limits_for(
    reading: Reading, fp32: Sequence[Arrays], graph: Sequence[Arrays]
) -> dict[str, float]:
    """How far an engine may be from its graph, by each measure."""
    limits = {}
    for measure, own in reading.errors(fp32, graph).items():
        allowed = ALLOWANCE * own if math.isfinite(own) else 0
        least, greatest = reading.limits(measure)
        limits[measure] = min(max(allowed, least), greatest)
    return limits


def worst_distance(
    reading: Reading,
    found: Sequence[Arrays],
    graph: Sequence[Arrays],
    fp32: Sequence[Arrays],
    limits: dict[str, float],
) -> Distance:
    """The one nearest to its limit, or furthest past it.

    FP32 counts too, since an engine may be true to a graph that is broken itself.
    """
    distances = [
        Distance(measure, "its graph", value, limits.get(measure, reading.limits(measure)[0]))
        for measure, value in reading.errors(graph, found).items()
    ]
    distances += [
        Distance(measure, "FP32", value, reading.limits(measure)[1])
        for measure, value in reading.errors(fp32, found).items()
    ]
    return max(distances, key=lambda each: each.share_of_limit)
