"""Meeting an accuracy budget, by the search that `tune` runs, with the estimate for its cost."""

import logging
import math
from dataclasses import replace

import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.intervals import Share
from narrowgauge.evaluation.output_errors import INFINITE
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.quantize.budget_limits import Limit, interval_from_parts, limits_of
from narrowgauge.quantize.mixes import Mixes
from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.quantizer import Quantized, Quantizer
from narrowgauge.quantize.split import HOLD_BACK_EVERY, choosing_and_held_back
from narrowgauge.tuning.search import cheapest, search
from narrowgauge.tuning.space import Candidate, Trial

log = logging.getLogger(__name__)
_ERROR = "error of the task"
Summary = dict[str, float]


def _summary(comparison: Comparison, session: Session) -> Summary:
    scorer = Scorer(comparison.task, comparison.reference, comparison.truth)
    return scorer.score(comparison.predictions(session.run_all)).summary


class Budget:
    """Chooses layers on some of the samples that no fit sees, and judges them on the rest."""

    def __init__(self, quantizer: Quantizer, number_format: NumberFormat) -> None:
        self._quantizer = quantizer
        self._format = number_format
        _, unseen = quantizer.split
        self._rows, self._held_back = choosing_and_held_back(quantizer.truth.manifest, unseen)
        self._comparison = comparison = quantizer.compared_on(self._rows)
        self._scorer = Scorer(comparison.task, comparison.reference, comparison.truth)
        reference = self._scorer.score(comparison.reference)
        self._limits = limits_of(quantizer.options, self._scorer.task, reference)
        if self._held_back:  # which refuses before a fit has taken minutes
            self._require_enough_samples()

    def _require_enough_samples(self) -> None:
        limit = max(self._limits, key=Limit.least_samples)
        if len(self._rows) >= limit.least_samples() and self._held_back:
            return
        with_held_back = limit.least_samples() * HOLD_BACK_EVERY / (HOLD_BACK_EVERY - 1)
        needed = max(math.ceil(with_held_back), HOLD_BACK_EVERY)
        raise NarrowgaugeError(
            f"{limit.setting}={limit.value:g} is too fine for the {len(self._rows)} calibration "
            f"samples that would choose the layers, of which one is {100 / len(self._rows):.2g}%. "
            f"It needs at least {needed:,} calibration samples, or {2 * needed:,} with "
            "calibration=auto, which fits on some. Give more, or loosen the limit."
        )

    def _metrics(self, model: ir.Model) -> Summary:
        found = self._comparison.predictions(Session(model).run_all)
        error = self._comparison.task.error(self._comparison.reference, found)
        return self._scorer.score(found).summary | {_ERROR: error}

    def _excess(self, metrics: Summary) -> float:
        """How far beyond a limit the figures are at worst."""
        if INFINITE in metrics:
            return math.inf
        return max(limit.excess(metrics[limit.figure]) for limit in self._limits)

    def _phrases(self, metrics: Summary) -> str:
        return " and ".join(limit.phrase(metrics[limit.figure]) for limit in self._limits)

    def _described(self, metrics: Summary) -> str:
        return f"{self._phrases(metrics)} on {len(self._rows)} calibration samples"

    def _interval(self, limit: Limit, metrics: Summary, session: Session) -> tuple[float, float]:
        """Of a figure on the samples that were held back."""
        rows, figure = self._held_back, metrics[limit.figure]
        if limit.is_drop:
            return metrics[f"{limit.figure}_low"], metrics[f"{limit.figure}_high"]
        if limit.metric.pairing == "flips":
            return Share(figure, len(rows)).interval
        return interval_from_parts(limit, figure, rows, self._quantizer.compared_on, session)

    def _judged(self, chosen: Quantized, plain: Quantized) -> Quantized:
        """The graph to use, with a warning unless the held-back samples bear the choice out."""
        self._require_enough_samples()
        comparison = self._quantizer.compared_on(self._held_back)
        session = Session(chosen.model)
        metrics = _summary(comparison, session)
        intervals = {limit: self._interval(limit, metrics, session) for limit in self._limits}
        found = " and ".join(
            limit.phrase(metrics[limit.figure], interval) for limit, interval in intervals.items()
        )
        found += f" on {len(self._held_back)} calibration samples that were held back"
        found += f", with {len(chosen.scheme.kept_in_fp16)} layers in FP16"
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
        if is_missed and chosen.scheme.kept_in_fp16:
            without = _summary(comparison, Session(plain.model))
            if self._excess(without) <= self._excess(metrics):
                warning += f" With none, {self._phrases(without)}, so none is kept in FP16."
                chosen = plain
        warning += " More calibration samples would choose and judge better."
        scheme = replace(chosen.scheme, warnings=(*chosen.scheme.warnings, warning))
        return replace(chosen, scheme=scheme)

    def met(self, plan: Plan) -> Quantized:
        """The plan's graph, or if that misses the budget, the cheapest mix that was found."""
        plain = self._quantizer.quantized(plan, self._format, self._rows)
        metrics = self._metrics(plain.model)
        log.info("with 0 layers in FP16, %s", self._described(metrics))
        chosen = plain if self._excess(metrics) <= 0 else self._mixed(plan, plain, metrics)
        return self._judged(chosen, plain)

    def _trial(self, mixes: Mixes, candidate: Candidate, metrics: Summary) -> Trial:
        priced = mixes.estimated(candidate)
        return Trial(
            candidate,
            priced.cost,
            priced.shares,
            error=math.inf if INFINITE in metrics else metrics[_ERROR],
            allowance_used=max(each.allowance_used(metrics[each.figure]) for each in self._limits),
            passes=self._excess(metrics) <= 0,
        )

    def _mixed(self, plan: Plan, plain: Quantized, plain_metrics: Summary) -> Quantized:
        mixes = Mixes.within(self._quantizer, plan)
        fp16_metrics = self._metrics(self._quantizer.in_fp16())
        first = [
            self._trial(mixes, mixes.fp16, fp16_metrics),
            self._trial(mixes, mixes.plain(self._format.name), plain_metrics),
        ]
        passed: list[Trial] = []
        best: Quantized | None = None

        def attempt(candidate: Candidate) -> Trial:
            nonlocal best
            made = self._quantizer.quantized(mixes.plan(candidate), self._format, self._rows)
            metrics = self._metrics(made.model)
            kept = len(made.scheme.kept_in_fp16)
            log.info("with %d layers in FP16, %s", kept, self._described(metrics))
            trial = self._trial(mixes, candidate, metrics)
            if trial.passes:
                passed.append(trial)
                best = made if cheapest(passed)[0] is trial else best
            return trial

        if first[0].passes:
            space = mixes.space({self._format.name: plain.scheme}, self._rows)
            sketches = mixes.sketches()
            most = mixes.most_estimated
            search(space, first, attempt, most, sketches=sketches, must_quantize=True)
        if best is None:
            keys = " or ".join(limit.setting for limit in self._limits)
            title = self._format.name.upper()
            raise NarrowgaugeError(
                f"The accuracy budget cannot be met by any mix of {title} and FP16 that was tried. "
                f"With all layers in {title}, {self._described(plain_metrics)}; with all in FP16, "
                f"{self._described(fp16_metrics)}. Loosen {keys}, or deploy the FP16 graph."
            )
        log.info(
            "the budget keeps %s in FP16, which takes the %s from %.2f to %.2f of FP16's",
            ", ".join(best.scheme.kept_in_fp16),
            plan.costs.unit,
            first[1].cost,
            cheapest(passed)[0].cost,
        )
        return best
