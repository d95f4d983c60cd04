"""Meeting an accuracy budget by keeping the cheapest layers that do so in FP16."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.collect import class_scores
from narrowgauge.tasks.scores import classification_metrics
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.quantize.fidelity import Samples, outputs_of
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import sensitivities

log = logging.getLogger(__name__)
RANKING_SAMPLES = 16
# How many of the worst layers are also tried on their own.
_TRIED_ALONE = 3


@dataclass(frozen=True)
class Truth:
    """Which output holds the scores, and which of them is right for each calibration sample."""

    output: str | None = None
    targets: np.ndarray | None = None


def cheapest_set(
    errors: dict[str, float], costs: dict[str, int], meets: Callable[[frozenset[str]], bool]
) -> frozenset[str] | None:
    """A cheap set of layers, short of them all, that `meets` accepts and that has none to spare.

    Layers are taken by error per cost, so the set is not certain to be the cheapest there is.
    """
    meets = cache(meets)
    order = sorted(errors, key=lambda name: -errors[name] / max(costs[name], 1))
    count = bisect_left(range(len(order)), True, key=lambda n: meets(frozenset(order[:n])))
    worst = sorted(errors, key=errors.__getitem__, reverse=True)
    kept = frozenset(order[:count] if count < len(order) else worst[:-1])
    if not meets(kept):
        return None
    for name in sorted(kept, key=lambda name: (-costs[name], name)):
        if meets(kept - {name}):
            kept -= {name}
    for name in worst[:_TRIED_ALONE]:
        if costs[name] < sum(costs[each] for each in kept) and meets(frozenset([name])):
            kept = frozenset([name])
    return kept


class Budget:
    """Judges schemes on the calibration samples in `rows`."""

    def __init__(
        self,
        model: ir.Model,
        samples: Samples,
        rows: Sequence[int],
        options: Int8Options,
        truth: Truth,
        graph_of: Callable[[Scheme], ir.Model],
    ) -> None:
        if options.largest_drop is not None and truth.targets is None:
            raise NarrowgaugeError(
                "calibration.largest_drop needs labelled calibration samples. Label them, or set "
                "calibration.least_agreement instead."
            )
        self._model, self._samples, self._rows = model, samples, rows
        self._options, self._output, self._graph_of = options, truth.output, graph_of
        self._targets = None if truth.targets is None else truth.targets[rows]
        self._reference = self._scores(model)

    def _scores(self, model: ir.Model) -> np.ndarray:
        outputs = outputs_of(model, self._samples, self._rows)
        return class_scores(outputs, self._output)

    def _metrics(self, scheme: Scheme) -> dict[str, float]:
        scores = self._scores(self._graph_of(scheme))
        return classification_metrics(self._reference, scores, self._targets)

    def _is_met(self, metrics: dict[str, float]) -> bool:
        least, largest = self._options.least_agreement, self._options.largest_drop
        return metrics["agreement"] >= (least or 0) and (
            largest is None or metrics["drop"] <= largest
        )

    def _described(self, metrics: dict[str, float]) -> str:
        drop = f" and the drop {metrics['drop']:.2f}" if "drop" in metrics else ""
        samples = f"{len(self._rows)} calibration samples"
        return f"agreement is {metrics['agreement']:.2f}%{drop} on {samples}"

    def is_met_by(self, scheme: Scheme) -> bool:
        return self._is_met(self._metrics(scheme))

    def meet(self, scheme: Scheme) -> Scheme:
        def keeping(kept: Collection[str]) -> Scheme:
            in_order = tuple(name for name in scheme.layers if name in kept)
            rest = scheme.only(scheme.layers.keys() - set(kept))
            return replace(rest, kept_in_fp16=in_order, warnings=scheme.warnings)

        def meets(kept: Collection[str]) -> bool:
            metrics = self._metrics(keeping(kept))
            log.info("with %d layers in FP16, %s", len(kept), self._described(metrics))
            return self._is_met(metrics)

        if meets(()):
            return scheme
        ranked = sensitivities(self._model, scheme, self._samples, self._rows[-RANKING_SAMPLES:])
        costs = multiply_accumulates(self._model, self._samples[0].shape)
        kept = cheapest_set({name: each.error for name, each in ranked.items()}, costs, meets)
        if kept is None:
            raise NarrowgaugeError(
                "The accuracy budget cannot be met with any layer in INT8. With all of them in "
                f"INT8, {self._described(self._metrics(scheme))}; with all in FP16, "
                f"{self._described(self._metrics(keeping(scheme.layers)))}. Loosen "
                "calibration.least_agreement or calibration.largest_drop, or deploy the FP16 graph."
            )
        chosen = keeping(kept)
        share = sum(costs[name] for name in kept) / sum(costs.values())
        names = ", ".join(chosen.kept_in_fp16)
        log.info(
            "the budget keeps %.1f%% of the multiply-accumulates in FP16: %s", 100 * share, names
        )
        return chosen
