"""The cost by the clock, from the layer times of an engine that ran on a device."""

from narrowgauge.cost.model import GraphCost, KernelCost
from narrowgauge.runner.timing import Timing


def measured_cost(timing: Timing) -> GraphCost:
    return GraphCost([KernelCost(frozenset(each.nodes), each.ms) for each in timing.layers])
