"""Meeting an accuracy budget by keeping the cheapest layers that do so in FP16."""

import logging
import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from statistics import stdev

import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.intervals import MeanDrop, Share
from narrowgauge.evaluation.output_errors import INFINITE
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.quantize.budget_limits import DROP, Limit, limits_of
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import sensitivities

log = logging.getLogger(__name__)
RANKING_SAMPLES = 16
# How many of the worst layers are also tried on their own.
_TRIED_ALONE = 3
# One sample in this many takes no part in the choice of layers, and judges it afterwards.
_HOLD_BACK_EVERY = 3
# A figure with no interval of its own gets one from its spread over this many parts of the samples.
_PARTS = 5
_LEAST_COST = 1e-6  # as a share of the FP16 graph's
Summary = dict[str, float]


def cheapest_set(
    errors: dict[str, float], costs: dict[str, float], meets: Callable[[frozenset[str]], bool]
) -> frozenset[str] | None:
    """A cheap set of layers, short of them all, that `meets` accepts and that has none to spare.

    Layers are taken by error per cost, so the set is not certain to be the cheapest there is.
    """
    meets = cache(meets)
    order = sorted(errors, key=lambda name: -errors[name] / costs[name])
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


def _summary(comparison: Comparison, session: Session) -> Summary:
    scorer = Scorer(comparison.task, comparison.reference, comparison.truth)
    return scorer.score(comparison.predictions(session.run_all)).summary


class Budget:
    """Chooses layers on some of the calibration samples in `rows`, and judges them on the rest."""

    def __init__(
        self,
        plan: Plan,
        rows: Sequence[int],
        compared_on: Callable[[Sequence[int]], Comparison],
        graph_of: Callable[[Scheme], ir.Model],
    ) -> None:
        self._plan = plan
        self._held_back = rows[_HOLD_BACK_EVERY - 1 :: _HOLD_BACK_EVERY]
        self.rows = [row for place, row in enumerate(rows, 1) if place % _HOLD_BACK_EVERY]
        self._graph_of = graph_of
        self._compared_on = compared_on
        self._comparison = comparison = compared_on(self.rows)
        self._scorer = Scorer(comparison.task, comparison.reference, comparison.truth)
        reference = self._scorer.score(comparison.reference)
        self._limits = limits_of(plan.options, self._scorer.task, reference)
        self._first_tried: Scheme | None = None  # with every layer quantised
        if self._held_back:  # which refuses before a fit has taken minutes
            self._require_enough_samples()

    def _require_enough_samples(self) -> None:
        limit = max(self._limits, key=Limit.least_samples)
        if len(self.rows) >= limit.least_samples() and self._held_back:
            return
        with_held_back = limit.least_samples() * _HOLD_BACK_EVERY / (_HOLD_BACK_EVERY - 1)
        needed = max(math.ceil(with_held_back), _HOLD_BACK_EVERY)
        raise NarrowgaugeError(
            f"{limit.setting}={limit.value:g} is too fine for the {len(self.rows)} calibration "
            f"samples that would choose the layers, of which one is {100 / len(self.rows):.2g}%. "
            f"It needs at least {needed:,} calibration samples, or {2 * needed:,} with "
            "calibration=auto, which fits on some. Give more, or loosen the limit."
        )

    def _metrics(self, scheme: Scheme) -> Summary:
        found = self._comparison.predictions(Session(self._graph_of(scheme)).run_all)
        return self._scorer.score(found).summary

    def _excess(self, metrics: Summary) -> float:
        """How far beyond a limit the figures are at worst."""
        if INFINITE in metrics:
            return math.inf
        return max(limit.excess(metrics[limit.figure]) for limit in self._limits)

    def _phrases(self, metrics: Summary) -> str:
        return " and ".join(limit.phrase(metrics[limit.figure]) for limit in self._limits)

    def _described(self, metrics: Summary) -> str:
        return f"{self._phrases(metrics)} on {len(self.rows)} calibration samples"

    def is_met_by(self, scheme: Scheme) -> bool:
        self._first_tried = self._first_tried or scheme
        return self._excess(self._metrics(scheme)) <= 0

    def _interval(self, limit: Limit, metrics: Summary, session: Session) -> tuple[float, float]:
        """Of a figure on the samples that were held back."""
        rows, figure = self._held_back, metrics[limit.figure]
        if limit.figure == DROP:
            return metrics[f"{DROP}_low"], metrics[f"{DROP}_high"]
        if limit.metric.pairing == "flips":
            return Share(figure, len(rows)).interval
        parts = [self._compared_on(rows[start::_PARTS]) for start in range(min(_PARTS, len(rows)))]
        figures = [
            part.task.distance(part.reference, part.predictions(session.run_all))[limit.figure]
            for part in parts
        ]
        low, high = MeanDrop(figure, len(parts), stdev(figures) if parts[1:] else figure).interval
        return max(low, 0), min(high, 100) if limit.metric.unit == "%" else high

    def _judged(self, chosen: Scheme, plain: Scheme) -> Scheme:
        """The scheme to use, with a warning unless the held-back samples bear the choice out."""
        self._require_enough_samples()
        comparison = self._compared_on(self._held_back)
        session = Session(self._graph_of(chosen))
        metrics = _summary(comparison, session)
        intervals = {limit: self._interval(limit, metrics, session) for limit in self._limits}
        found = " and ".join(
            limit.phrase(metrics[limit.figure], interval) for limit, interval in intervals.items()
        )
        found += f" on {len(self._held_back)} calibration samples that were held back"
        found += f", with {len(chosen.kept_in_fp16)} layers in FP16"
        asked = " and ".join(f"{limit.setting}={limit.value:g}" for limit in self._limits)
        excesses = [sorted(map(limit.excess, ends)) for limit, ends in intervals.items()]
        if INFINITE in metrics or any(least > 0 for least, _ in excesses):
            raise NarrowgaugeError(
                f"The budget {asked} is not met: {found}. Give more calibration samples, loosen "
                "the limit, or deploy the FP16 graph."
            )
        if all(most <= 0 for _, most in excesses):
            log.info("the budget %s is met: %s", asked, found)
            return chosen
        is_missed = self._excess(metrics) > 0
        warning = f"The budget {asked} is {'not met' if is_missed else 'not proven'}: {found}."
        if is_missed and chosen.kept_in_fp16:
            without = _summary(comparison, Session(self._graph_of(plain)))
            if self._excess(without) <= self._excess(metrics):
                warning += f" With none, {self._phrases(without)}, so none is kept in FP16."
                chosen = plain
        warning += " More calibration samples would choose and judge better."
        return replace(chosen, warnings=(*chosen.warnings, warning))

    def meet(self, scheme: Scheme) -> Scheme:
        return self._judged(self._cheapest(scheme), self._first_tried or scheme)

    def _cheapest(self, scheme: Scheme) -> Scheme:
        def keeping(kept: Collection[str]) -> Scheme:
            in_order = tuple(name for name in scheme.layers if name in kept)
            rest = scheme.only(scheme.layers.keys() - set(kept))
            return replace(rest, kept_in_fp16=in_order, warnings=scheme.warnings)

        def meets(kept: Collection[str]) -> bool:
            metrics = self._metrics(keeping(kept))
            log.info("with %d layers in FP16, %s", len(kept), self._described(metrics))
            return self._excess(metrics) <= 0

        if meets(()):
            return scheme
        plan = self._plan
        ranked = sensitivities(plan.model, scheme, self._compared_on(self.rows[-RANKING_SAMPLES:]))
        fp16 = plan.without(scheme.layers).cost
        # What quantising each layer saves. Where that is nothing, its error alone decides.
        savings = {name: fp16.of([name]) - plan.cost.of([name]) for name in ranked}
        costs = {name: max(saving / fp16.total, _LEAST_COST) for name, saving in savings.items()}
        kept = cheapest_set({name: each.error for name, each in ranked.items()}, costs, meets)
        if kept is None:
            keys = " or ".join(limit.setting for limit in self._limits)
            raise NarrowgaugeError(
                "The accuracy budget cannot be met with any layer in INT8. With all of them in "
                f"INT8, {self._described(self._metrics(scheme))}; with all in FP16, "
                f"{self._described(self._metrics(keeping(scheme.layers)))}. Loosen "
                f"{keys}, or deploy the FP16 graph."
            )
        chosen = keeping(kept)
        log.info(
            "the budget keeps %s in FP16, which takes the %s from %.2f to %.2f of FP16's",
            ", ".join(chosen.kept_in_fp16),
            plan.costs.unit,
            plan.cost.total / fp16.total,
            plan.without(kept).cost.total / fp16.total,
        )
        return chosen
