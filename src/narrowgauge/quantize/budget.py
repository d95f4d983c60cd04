"""Meeting an accuracy budget by keeping the cheapest layers that do so in FP16."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.metric import AGREEMENT
from narrowgauge.evaluation.output_errors import INFINITE, OUTPUT_ERROR
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import sensitivities

log = logging.getLogger(__name__)
RANKING_SAMPLES = 16
# How many of the worst layers are also tried on their own.
_TRIED_ALONE = 3
# The figure that each setting limits.
_FIGURES = {
    "least_agreement": AGREEMENT.name,
    "largest_drop": "drop",
    "largest_output_error": OUTPUT_ERROR.name,
}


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
        rows: Sequence[int],
        options: Int8Options,
        compared_on: Callable[[Sequence[int]], Comparison],
        graph_of: Callable[[Scheme], ir.Model],
    ) -> None:
        self._model = model
        self._rows = rows
        self._graph_of = graph_of
        self._compared_on = compared_on
        self._comparison = comparison = self._compared_on(rows)
        self._scorer = Scorer(comparison.task, comparison.reference, comparison.truth)
        # Each limit by its setting, with the figure that it limits.
        self._limits = {
            key: (figure, limit)
            for key, figure in _FIGURES.items()
            if (limit := getattr(options, key)) is not None
        }
        self._require_figures(self._scorer.score(comparison.reference).summary)

    def _require_figures(self, figures: Collection[str]) -> None:
        usable = " or ".join(f"calibration.{key}" for key in _FIGURES if _FIGURES[key] in figures)
        task = self._scorer.task
        for key, (figure, _) in self._limits.items():
            if figure in figures:
                continue
            if figure == "drop" and any(metric.has_drop for metric in task.metrics):
                raise NarrowgaugeError(
                    "calibration.largest_drop needs labelled calibration samples. Label them, or "
                    f"set {usable} instead."
                )
            raise NarrowgaugeError(
                f"The model's task is {task.name}, which has no {figure} for calibration.{key}. "
                f"Set {usable} instead, or set model.output and the task."
            )

    def _metrics(self, scheme: Scheme) -> dict[str, float]:
        found = self._comparison.predictions(Session(self._graph_of(scheme)).run_all)
        return self._scorer.score(found).summary

    def _is_met(self, metrics: dict[str, float]) -> bool:
        return INFINITE not in metrics and all(
            metrics[figure] >= limit if key.startswith("least") else metrics[figure] <= limit
            for key, (figure, limit) in self._limits.items()
        )

    def _described(self, metrics: dict[str, float]) -> str:
        own = (each for each in self._scorer.task.metrics if each.has_drop and each.name in metrics)
        drop_style = next((each.style for each in own), "")
        phrases = {
            AGREEMENT.name: "agreement is {:.2f}%",
            "drop": f"the drop is {{:{drop_style}}}",
            OUTPUT_ERROR.name: "the output error is {:.2g}",
        }
        parts = [phrases[figure].format(metrics[figure]) for figure, _ in self._limits.values()]
        return f"{' and '.join(parts)} on {len(self._rows)} calibration samples"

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
        ranked = sensitivities(
            self._model, scheme, self._compared_on(self._rows[-RANKING_SAMPLES:])
        )
        costs = multiply_accumulates(self._model)
        kept = cheapest_set({name: each.error for name, each in ranked.items()}, costs, meets)
        if kept is None:
            keys = " or ".join(f"calibration.{key}" for key in self._limits)
            raise NarrowgaugeError(
                "The accuracy budget cannot be met with any layer in INT8. With all of them in "
                f"INT8, {self._described(self._metrics(scheme))}; with all in FP16, "
                f"{self._described(self._metrics(keeping(scheme.layers)))}. Loosen "
                f"{keys}, or deploy the FP16 graph."
            )
        chosen = keeping(kept)
        share = sum(costs[name] for name in kept) / sum(costs.values())
        names = ", ".join(chosen.kept_in_fp16)
        log.info(
            "the budget keeps %.1f%% of the multiply-accumulates in FP16: %s", 100 * share, names
        )
        return chosen
