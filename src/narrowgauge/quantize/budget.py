"""Meeting an accuracy budget by keeping the cheapest layers that do so in FP16."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import onnx_ir as ir

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import sensitivities

log = logging.getLogger(__name__)
RANKING_SAMPLES = 16
# How many of the worst layers are also tried on their own.
_TRIED_ALONE = 3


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
        samples: Feeds,
        rows: Sequence[int],
        options: Int8Options,
        decoding: Decoding,
        truth: Truth,
        graph_of: Callable[[Scheme], ir.Model],
    ) -> None:
        self._model = model
        self._samples = samples
        self._rows = rows
        self._options = options
        self._decoding = decoding
        self._graph_of = graph_of
        self._truth = replace(truth, manifest=truth.manifest.only(rows))
        reference = self._predictions(model)
        self._scorer = Scorer(decoding.task, reference, self._truth)
        self._require_figures(self._scorer.score(reference).summary)

    def _require_figures(self, figures: Collection[str]) -> None:
        if self._options.largest_drop is not None and "drop" not in figures:
            raise NarrowgaugeError(
                "calibration.largest_drop needs labelled calibration samples, and a task that "
                "scores them. Label them, or set calibration.least_agreement instead."
            )
        if self._options.least_agreement is not None and "agreement" not in figures:
            raise NarrowgaugeError(
                f"The model's task is {self._scorer.task.name}, which has no agreement for "
                "calibration.least_agreement. Set model.output to a row of class scores, or set "
                "no such budget."
            )

    def _predictions(self, model: ir.Model) -> Predictions:
        session = Session(model)
        feeds = self._samples.batches(self._rows, session.fixed_batch or 1)
        manifest = self._truth.manifest
        title = "checking the budget"
        return collect(session.run_all, feeds, manifest, RUNTIME, self._decoding, title, quiet=True)

    def _metrics(self, scheme: Scheme) -> dict[str, float]:
        return self._scorer.score(self._predictions(self._graph_of(scheme))).summary

    def _is_met(self, metrics: dict[str, float]) -> bool:
        least = self._options.least_agreement
        largest = self._options.largest_drop
        agrees = least is None or metrics["agreement"] >= least
        return agrees and (largest is None or metrics["drop"] <= largest)

    def _described(self, metrics: dict[str, float]) -> str:
        parts = []
        if "agreement" in metrics:
            parts.append(f"agreement is {metrics['agreement']:.2f}%")
        if "drop" in metrics:
            parts.append(f"the drop is {metrics['drop']:.2f}")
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
        rows = self._rows[-RANKING_SAMPLES:]
        ranked = sensitivities(self._model, scheme, self._samples, rows, self._scorer.task)
        costs = multiply_accumulates(self._model)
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
