"""One run's figures, as the gate and a sweep's ranking read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from narrowgauge.common.precisions import QUANTIZED, REFERENCE, lowest_precision
from narrowgauge.evaluation.metric import Metric, judged_metric, judged_metrics
from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.evaluation.result import EngineTime, EstimatedSpeed, Result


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
    # As summary.json and engines.json have them. `precisions` has the same as records.
    summary: Mapping[str, Mapping[str, Any]]
    engines: Mapping[str, Mapping[str, Any]]
    outcomes: Mapping[str, Outcomes]
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()  # signs that FP32's own figure measures a mistake in the set-up
    unmeasured: tuple[str, ...] = ()  # the model's outputs that no figure covers
    # A row for each precision on each device, with the keys of `summary` and of `engines`.
    devices: tuple[Mapping[str, Any], ...] = ()
    layer_times: tuple[LayerTime, ...] = ()  # of every device, in the order in which layers run
    precisions: dict[str, Result] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for precision in self.outcomes:
            names = {"run": self.name, "precision": precision}
            engine = self.engines.get(precision, {})
            figures = {**engine, **self.summary.get(precision, {})}
            time = EngineTime.within({**engine, **names})
            estimate = EstimatedSpeed.within(figures | names)
            parts = {"figures": figures, "time": time, "estimate": estimate}
            self.precisions[precision] = Result.model_validate(figures | names | parts)

    @property
    def metric(self) -> Metric | None:
        """What the run is judged by, sample for sample."""
        return judged_metric(self.metrics, self.outcomes[REFERENCE].arrays)

    @property
    def judged(self) -> list[Metric]:
        """That metric, and the like of it for each further head."""
        return judged_metrics(self.metrics, self.outcomes[REFERENCE].arrays)

    @property
    def samples(self) -> int:
        return self.outcomes[REFERENCE].samples

    @property
    def lowest(self) -> Result:
        return self.precisions[lowest_precision(self.precisions)]

    @property
    def quantised(self) -> dict[str, Result]:
        return {name: each for name, each in self.precisions.items() if name in QUANTIZED}

    @property
    def times(self) -> dict[str, EngineTime]:
        return {name: each.time for name, each in self.precisions.items() if each.time}

    @property
    def runtimes(self) -> str:
        """Those that gave the outputs."""
        return ", ".join(dict.fromkeys(each.runtime for each in self.precisions.values()))

    def figure(self, precision: str, metric: Metric) -> float:
        return float(self.precisions[precision].figures[metric.name])
