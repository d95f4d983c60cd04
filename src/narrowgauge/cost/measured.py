"""The cost by the clock, from the layer times of engines that ran on a device."""

from collections.abc import Collection, Mapping, Sequence

from narrowgauge.cost.model import CostModel, GraphCost, KernelCost, SharedScale
from narrowgauge.runner.timing import Timing


class MeasuredCosts(CostModel):
    """Each layer costs what it took in the engine of its precision.

    That is exact for the plans that were timed. For a mix of them it leaves out the conversions
    between precisions, which only timing that mix can show.
    """

    unit = "measured time"

    def __init__(self, layers: Collection[str], timings: Mapping[str, Timing]) -> None:
        """`timings` are by precision, with FP16 among them, and all at one batch size."""
        self._layers = layers
        self._times = {name: _layer_times(timing, layers) for name, timing in timings.items()}

    def cost(self, layers: Mapping[str, str], scales: Sequence[SharedScale]) -> GraphCost:
        times = {name: self._times[layers.get(name, "fp16")][name] for name in self._layers}
        return GraphCost([KernelCost(frozenset([name]), ms) for name, ms in times.items()])


def _layer_times(timing: Timing, layers: Collection[str]) -> Mapping[str, float]:
    """Kernels without a layer, such as reformats, are charged to the next layer or to the last."""
    times = dict.fromkeys(layers, 0.0)
    waiting = 0.0
    owners: list[str] = []
    for kernel in timing.layers:
        waiting += kernel.ms
        if own := [name for name in kernel.nodes if name in layers]:
            owners = own
            for name in owners:
                times[name] += waiting / len(owners)
            waiting = 0.0
    for name in owners:
        times[name] += waiting / len(owners)
    return times
