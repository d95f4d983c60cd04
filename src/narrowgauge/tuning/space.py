"""What the search chooses among, and what it learns from trying one candidate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from narrowgauge.cost.model import GraphCost

FP16 = "fp16"


@dataclass(frozen=True)
class Candidate:
    precisions: tuple[str, ...]  # of each group of layers, in the graph's order
    techniques: frozenset[str] = frozenset()

    @property
    def is_fp16(self) -> bool:
        return all(each == FP16 for each in self.precisions)


class Edge(NamedTuple):
    """A tensor that passes between two groups, and is converted if their precisions differ."""

    writer: int
    reader: int
    size: float  # the estimated cost of quantising it, as a share of the FP16 graph's


class Technique(NamedTuple):
    """A first guess at what it multiplies the error and the cost of quantised layers by."""

    error_ratio: float
    cost_ratio: float


@dataclass(frozen=True)
class Space:
    # For each group, the precisions beside FP16 that it may have, and the error of each alone.
    errors: Sequence[Mapping[str, float]]
    edges: Sequence[Edge]
    techniques: Mapping[str, Technique] = field(default_factory=dict)
    power: int = 1  # errors add up once they are raised to this

    @property
    def precisions(self) -> list[str]:
        return [FP16, *sorted({name for group in self.errors for name in group})]


@dataclass(frozen=True)
class Priced:
    candidate: Candidate
    cost: float  # as a multiple of FP16's; infinite if there is no engine to time
    shares: Mapping[frozenset[int], float]  # of the groups in that cost, as far as they are known


@dataclass(frozen=True, kw_only=True)
class Trial(Priced):
    error: float  # by the task's own measure
    allowance_used: float  # of the nearest limit, which is passed beyond 1
    passes: bool
    took_a_build: bool = True  # a graph that fails needs no engine

    @property
    def failed_to_build(self) -> bool:
        return self.took_a_build and math.isinf(self.cost)


def group_shares(cost: GraphCost, group_of: Mapping[str, int]) -> dict[frozenset[int], float]:
    """The share of a cost in each group, or in each set of groups that kernels join.

    A kernel of no group, such as a reformat, is charged to the next one, or at the end to the last.
    """
    amounts: dict[frozenset[int], float] = {}
    waiting = 0.0
    for kernel in cost.kernels:
        waiting += kernel.amount
        if own := frozenset(group_of[name] for name in kernel.nodes if name in group_of):
            joined = [each for each in amounts if each & own]
            amounts[own.union(*joined)] = waiting + sum(map(amounts.pop, joined))
            waiting = 0.0
    if not (amounts and cost.total):
        return {}
    amounts[next(reversed(amounts))] += waiting
    return {groups: amount / cost.total for groups, amount in amounts.items()}
