"""Holding candidates to the project's limits, on calibration samples that no fit has seen."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.checks import Check, Limits
from narrowgauge.evaluation.collect import OutputError
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.metric import AGREEMENT
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, new_infinities
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.single_run import judged_alone
from narrowgauge.quantize.budget_limits import Limit, interval_from_parts
from narrowgauge.quantize.quantizer import Quantizer
from narrowgauge.quantize.split import MOST_FITTED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ruling:
    passes: bool
    error: float | None  # by the task's own measure; `None` if the outputs cannot be used
    checks: list[Check]  # the one that it rests on most is first
    fault: str = ""

    def sentence(self) -> str:
        return self.fault or f"{self.checks[0].sentence()}."


class Judge:
    def __init__(self, quantizer: Quantizer, limits: Limits) -> None:
        """It refuses limits that the samples cannot decide, before any fit has taken minutes."""
        self._quantizer = quantizer
        self._fitted, self.rows = quantizer.split
        self.comparison = comparison = quantizer.compared_on(self.rows)
        self._scorer = Scorer(comparison.task, comparison.reference, comparison.truth)
        self._limits = limits
        unchanged = self._judgement(comparison.reference, "int8")
        if limits.limits_drops and not any(check.change for check in unchanged.checks):
            self._limits = self._without_labels(limits)
            unchanged = self._judgement(comparison.reference, "int8")
        if obstacles := unchanged.obstacles():
            where = f"On {len(self.rows)} calibration samples, no candidate could be judged."
            raise NarrowgaugeError("\n".join([where, *obstacles]))
        self._require_enough_samples(unchanged.checks)

    def _judgement(self, found: Predictions, name: str) -> Judgement:
        reference = self.comparison.reference
        return judged_alone(self._limits, self._scorer, reference, name, found)

    def _without_labels(self, limits: Limits) -> Limits:
        """No drop can be measured, so what it may be is allowed in the task's own measure."""
        start = "The calibration samples show no drop in accuracy, for want of labels."
        if limits.least_agreement is not None or limits.largest_output_error is not None:
            log.warning("%s Only the other limits under `compare` are held.", start)
            return limits
        allowed = limits.allowed_drop(100) or 0
        if AGREEMENT.name in self._scorer.score(self.comparison.reference).summary:
            key, value = "least_agreement", 100 - allowed
            limits = replace(limits, least_agreement=value)
        else:
            key, value = "largest_output_error", allowed / 100
            limits = replace(limits, largest_output_error=value)
        log.warning(
            "%s So compare.%s=%g stands for that limit, and is much stricter. Label them, or set "
            "compare.%s yourself.",
            *(start, key, value, key),
        )
        return limits

    def _limit_of(self, check: Check) -> Limit | None:
        if check.change:
            is_absolute = check.limit == self._limits.largest_drop
            key = "largest_drop" if is_absolute else "least_share"
            metric = check.change.metric
            return Limit(f"compare.{key}", check.limit, metric.drop_name, metric)
        name = OUTPUT_ERROR.name if check.measure.endswith(OUTPUT_ERROR.title) else check.measure
        metrics = {each.name: each for each in (OUTPUT_ERROR, *self._scorer.task.metrics)}
        key = "least_agreement" if name == AGREEMENT.name else "largest_output_error"
        return (
            Limit(f"compare.{key}", check.limit, name, metrics[name]) if name in metrics else None
        )

    def _require_enough_samples(self, checks: list[Check]) -> None:
        limits = filter(None, map(self._limit_of, checks))
        limit = max(limits, key=Limit.least_samples, default=None)
        if limit is None or (least := limit.least_samples()) <= len(self.rows):
            return
        needed = least + (min(least, MOST_FITTED) if self._fitted else 0)
        allowed = 100 - limit.value if limit.figure == AGREEMENT.name else limit.value
        raise NarrowgaugeError(
            f"{limit.setting} allows {allowed:.3g} points, which is too fine for the "
            f"{len(self.rows)} calibration samples that no fit sees, of which one is "
            f"{100 / len(self.rows):.2g}%. It needs at least {needed:,} calibration samples. Give "
            "that many in dataset.calibration and calibration.samples, or loosen the limit."
        )

    def ruling(self, predict: Callable[[], Predictions], name: str) -> Ruling:
        try:
            found = predict()
        except OutputError as error:
            return Ruling(False, None, [], error.fault)
        judgement = self._judgement(found, name)
        if obstacles := judgement.obstacles():
            return Ruling(False, None, [], obstacles[0])
        reference = self.comparison.reference
        distance = self.comparison.task.error(reference, found)
        is_usable = math.isfinite(distance) and not new_infinities(reference, found)
        deciding = judgement.deciding_check()
        checks = sorted(judgement.checks, key=lambda each: each is not deciding)
        return Ruling(not judgement.exit_status, distance if is_usable else None, checks)

    def ruling_on_graph(self, model: ir.Model, name: str) -> Ruling:
        return self.ruling(lambda: self.comparison.predictions(Session(model).run_all), name)

    def with_intervals(self, ruling: Ruling, model: ir.Model) -> Ruling:
        """Each distance that has no interval of its own gets one, at the price of another run."""

        def completed(check: Check) -> Check:
            limit = self._limit_of(check)
            if limit is None or check.change or check.low != check.high:
                return check
            compared_on = self._quantizer.compared_on
            ends = interval_from_parts(limit, check.value, self.rows, compared_on, Session(model))
            is_proven = all(limit.excess(end) <= 0 for end in ends)
            verdict = check.verdict if is_proven else "inconclusive"
            return replace(check, low=ends[0], high=ends[1], verdict=verdict)

        return replace(ruling, checks=list(map(completed, ruling.checks)))
