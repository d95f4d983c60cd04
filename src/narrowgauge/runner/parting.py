"""Whether an engine parts from its graph: differs from it by more than rounding explains."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

from .readings.reading import Arrays, Reading

# Two runtimes round differently, so an engine may differ from its graph as much as that differs
# from FP32, or by chance up to about 1.4 times as much.
ALLOWANCE = 2.0


@dataclass(frozen=True)
class Parting:
    measure: str = ""
    error: float | None = None  # `None` if the outputs cannot be compared at all
    limit: float = 0.0

    @property
    def share_of_limit(self) -> float:
        return math.inf if self.error is None else self.error / self.limit

    def __str__(self) -> str:
        if self.error is None:
            return "its outputs have NaN, infinity or another shape, and the graph's do not"
        return (
            f"its error ({self.measure}) is {self.error:.2g}, and rounding explains at most "
            f"{self.limit:.2g}"
        )


def parting_of(
    reading: Reading, unrounded: Sequence[Arrays], graph: Sequence[Arrays], engine: Sequence[Arrays]
) -> Parting | None:
    """By the worst of the measures. Each argument has the answers for the same samples."""
    rounding = reading.errors(unrounded, graph)
    if not all(map(math.isfinite, rounding.values())):
        return None  # the graph itself overflows, so no engine can be held to it
    partings = []
    for measure, error in reading.errors(graph, engine).items():
        if not math.isfinite(error):
            return Parting()
        limit = max(ALLOWANCE * rounding.get(measure, 0), reading.limits(measure)[0])
        if error > limit:
            partings.append(Parting(measure, round(float(error), 4), round(float(limit), 4)))
    return max(partings, key=lambda each: each.share_of_limit, default=None)
