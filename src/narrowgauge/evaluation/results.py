"""One run's figures, as the gate and a sweep's ranking read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.metric import Metric, judged_metric
from narrowgauge.evaluation.outcomes import Outcomes


@dataclass(frozen=True)
class LayerTime:
    """One layer of an engine, as a device timed it."""

    device: str
    runtime: str
    precision: str  # the engine's
    layer: str
    layer_precision: str  # empty if the runtime does not say
    ms: float  # for one batch
    graph_layers: tuple[str, ...] = ()  # the graph's nodes that it runs, where those are known


@dataclass(frozen=True)
class Results:
    """One run's figures. The mappings are by precision."""

    name: str
    data_hash: str
    metrics: tuple[Metric, ...]  # those of its task
    summary: Mapping[str, Mapping[str, Any]]
    engines: Mapping[str, Mapping[str, Any]]
    outcomes: Mapping[str, Outcomes]
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()  # signs that FP32's own figure measures a mistake in the set-up
    unmeasured: tuple[str, ...] = ()  # the model's outputs that no figure covers
    # A row for each precision on each device, with the keys of `summary` and of `engines`.
    devices: tuple[Mapping[str, Any], ...] = ()
    layer_times: tuple[LayerTime, ...] = ()  # of every device, in the order in which layers run

    @property
    def metric(self) -> Metric | None:
        """What the run is judged by, sample for sample."""
        return judged_metric(self.metrics, self.outcomes[REFERENCE].arrays)

    @property
    def samples(self) -> int:
        return self.outcomes[REFERENCE].samples

    def figures(self, precision: str) -> dict[str, Any]:
        """A precision's row of the summary, with its engine's size and timings."""
        return {**self.engines.get(precision, {}), **self.summary.get(precision, {})}
