"""A graph's cost kernel by kernel, and the interface of whatever can tell it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from narrowgauge.common.graphs import Use


class KernelCost(NamedTuple):
    nodes: frozenset[str]  # of the float graph; a conversion counts as the node that it serves
    amount: float


@dataclass(frozen=True)
class GraphCost:
    kernels: Sequence[KernelCost]

    @property
    def total(self) -> float:
        return sum(kernel.amount for kernel in self.kernels)

    def of(self, nodes: Collection[str]) -> float:
        """The cost of the kernels that run any of these nodes."""
        return sum(each.amount for each in self.kernels if not each.nodes.isdisjoint(nodes))


class SharedScale(NamedTuple):
    """The inputs that read Q/DQ pairs of one scale."""

    precision: str
    readers: Sequence[Use]


class CostModel(ABC):
    """The cost of quantising one model in any way, told without choosing a single scale."""

    unit: str  # what the amounts are, in words

    @abstractmethod
    def cost(self, layers: Mapping[str, str], scales: Sequence[SharedScale]) -> GraphCost:
        """`layers` has the precision of each quantised layer, by name. The rest is FP16."""
