"""Judging figures against limits: pass, fail, or inconclusive where the interval spans a limit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge

from narrowgauge.common.bounded import Percentage
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.intervals import MOST_SAMPLES, Estimate, Flips, Share
from narrowgauge.evaluation.metric import AGREEMENT
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.speed import Cost, builder_notes, estimated_cost, speed_warnings

Verdict = Literal["pass", "inconclusive", "fail", "error"]


@dataclass(frozen=True)
class Limits:
    least_share: Percentage | None = 99.0
    largest_drop: Percentage | None = None
    least_agreement: Percentage | None = None
    least_int8_share: Percentage | None = None
    largest_output_error: Annotated[float, Ge(0)] | None = None
    largest_slowdown: Annotated[float, Ge(0)] | None = None
    inconclusive: Literal["pass", "fail"] = "pass"
    allow_other_runtime: bool = False

    def allowed_drop(self, reference: float) -> float | None:
        allowed = [] if self.largest_drop is None else [self.largest_drop]
        if self.least_share is not None:
            allowed.append(round(reference * (1 - self.least_share / 100), 4))
        return min(allowed, default=None)


@dataclass(frozen=True)
class Check:
    precision: str
    against: str
    measure: str
    value: float
    low: float
    high: float
    bound: Literal["at most", "at least"]
    limit: float
    verdict: Verdict
    lost: int | None
    gained: int | None
    samples: int
    samples_needed: int | None
    runtime: str
    style: str = ".2f"  # how its figures are printed

    def doubt(self) -> str:
        needed = f"Even {MOST_SAMPLES:,} would not, since the figure is so near its limit."
        if self.samples_needed:
            needed = f"About {self.samples_needed:,} like them would."
        return (
            f"{self.precision} {self.measure} against {self.against}: {self.samples:,} samples "
            f"cannot decide. {needed}"
        )


def _metric_name(run: Results) -> str | None:
    return run.metric.name if run.metric else None


@dataclass
class Judgement:
    limits: Limits
    checks: list[Check] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each a reason why it cannot pass
    notes: list[str] = field(default_factory=list)  # warnings that leave the verdict as it is
    remarks: list[str] = field(default_factory=list)  # less than warnings
    costs: list[Cost] = field(default_factory=list)  # the baseline's first

    @property
    def verdict(self) -> Verdict:
        if self.problems or not self.checks:
            return "error"
        found = {check.verdict for check in self.checks}
        return "fail" if "fail" in found else "inconclusive" if "inconclusive" in found else "pass"

    @property
    def exit_status(self) -> int:
        counted = self.limits.inconclusive if self.verdict == "inconclusive" else self.verdict
        return {"pass": 0, "fail": 1, "error": 2}[counted]

    def warnings(self) -> list[str]:
        doubts = [check.doubt() for check in self.checks if check.verdict == "inconclusive"]
        return doubts + self.notes

    def _figure(self, run: Results, precision: str, name: str, remedy: str) -> float | None:
        value = run.figures(precision).get(name)
        if isinstance(value, int | float) and math.isfinite(value):
            return value
        state = "missing" if value is None else "NaN" if value != value else repr(value)
        self.problems.append(f"In {run.name}, {precision}'s {name} is {state}. {remedy}")
        return None

    def _check(
        self,
        subject: tuple[str, str, str],
        found: Estimate,
        bound: Literal["at most", "at least"],
        limit: float,
        runtime: str,
        style: str = ".2f",
    ) -> None:
        low, high = found.interval
        ends = [end <= limit if bound == "at most" else end >= limit for end in (low, high)]
        verdict: Verdict = "pass" if all(ends) else "inconclusive" if any(ends) else "fail"
        needed = found.samples_to_decide(limit) if verdict == "inconclusive" else None
        precision, against, measure = subject
        self.checks.append(
            Check(
                precision=precision,
                against=against,
                measure=measure,
                value=found.value,
                low=low,
                high=high,
                bound=bound,
                limit=limit,
                verdict=verdict,
                lost=found.lost if isinstance(found, Flips) else None,
                gained=found.gained if isinstance(found, Flips) else None,
                samples=found.samples,
                samples_needed=needed,
                runtime=runtime,
                style=style,
            )
        )

    def is_whole(self, run: Results) -> bool:
        """Whether every figure that the run should have is there, and is a number."""
        known = len(self.problems)
        for precision in run.outcomes:
            figures = run.summary.get(precision, {})
            floats = [name for name in figures if isinstance(figures[name], float)]
            needed = (
                [run.metric.name]
                if run.metric
                else [each.name for each in run.metrics if not each.needs_labels]
            )
            for name in dict.fromkeys([*needed, *floats]):
                self._figure(run, precision, name, "Run `dvc repro` there.")
            if not figures.get("runtime"):
                self.problems.append(f"In {run.name}, {precision} names no runtime.")
        return len(self.problems) == known

    def _drop(
        self, before: Results, was: str, after: Results, precision: str, against: str
    ) -> None:
        if metric := after.metric:
            allowed = self.limits.allowed_drop(before.summary[was][metric.name])
            drop = before.outcomes[was].drop_to(after.outcomes[precision], metric)
            if allowed is not None:
                subject = (precision, against, f"{metric.title} drop")
                runtime = after.summary[precision]["runtime"]
                self._check(subject, drop, "at most", allowed, runtime, metric.style)

    def against_fp32(self, run: Results) -> None:
        limits = self.limits
        samples = run.samples
        lower = [precision for precision in run.outcomes if precision != REFERENCE]
        has_drop = run.metric is not None and run.metric.has_drop
        has_limit = limits.least_agreement is not None or limits.largest_output_error is not None
        if lower and not has_drop and not has_limit:
            key = "largest_output_error" if OUTPUT_ERROR in run.metrics else "least_agreement"
            self.problems.append(
                f"There is no accuracy to judge. Label the samples, or set compare.{key}."
            )
        for precision in lower:
            runtime = run.summary[precision]["runtime"]
            if has_drop:
                self._drop(run, REFERENCE, run, precision, REFERENCE)
            if limits.least_agreement is not None:
                remedy = "compare.least_agreement needs a task with an agreement."
                if (value := self._figure(run, precision, AGREEMENT.name, remedy)) is not None:
                    subject = (precision, REFERENCE, "agreement")
                    share = Share(value, samples)
                    self._check(subject, share, "at least", limits.least_agreement, runtime)
            if limits.largest_output_error is not None:
                remedy = "compare.largest_output_error needs a task with an output error."
                if (value := self._figure(run, precision, OUTPUT_ERROR.name, remedy)) is not None:
                    subject = (precision, REFERENCE, "output error")
                    error = Estimate(value, samples)
                    limit = limits.largest_output_error
                    self._check(subject, error, "at most", limit, runtime, OUTPUT_ERROR.style)
        if limits.least_int8_share is not None:
            remedy = "compare.least_int8_share needs an INT8 engine; see `narrowgauge doctor`."
            if (value := self._figure(run, "int8", "int8_share", remedy)) is not None:
                subject = ("int8", "all layers", "INT8 share")
                builder = run.summary["int8"]
                limit = limits.least_int8_share
                built = Estimate(value, samples)
                self._check(subject, built, "at least", limit, builder["builder"])

    def note_speed(self, run: Results, baseline: Results | None = None) -> None:
        """Add notes on speed. They are never judged, since an estimate must not stop a release."""
        self.notes += speed_warnings(run.summary, run.engines)
        self.remarks += builder_notes(run.summary)
        costs = (estimated_cost(each.name, each.summary) for each in (baseline, run) if each)
        self.costs += filter(None, costs)

    def _obstacles(self, before: Results, after: Results) -> Iterator[str]:
        renew = "If that is meant, commit the new metrics/ as the baseline."
        counts = [run.samples for run in (before, after)]
        if before.data_hash != after.data_hash:
            yield (
                f"The evaluation data differ in their images or labels: {counts[0]:,} samples in "
                f"{before.name}, and {counts[1]:,} in {after.name}. {renew}"
            )
        elif _metric_name(before) != _metric_name(after):
            yield f"The models in {before.name} and {after.name} have different tasks. {renew}"
        for one, other in ((before, after), (after, before)):
            if missing := ", ".join(p for p in one.outcomes if p not in other.outcomes):
                yield f"{missing} is in {one.name}, and missing from {other.name}. {renew}"

    def against_baseline(self, before: Results, after: Results) -> None:
        if obstacles := list(self._obstacles(before, after)):
            self.problems += obstacles
            return
        runtimes = [
            ", ".join(sorted({run.summary[precision]["runtime"] for precision in run.outcomes}))
            for run in (before, after)
        ]
        if runtimes[0] != runtimes[1]:
            text = f"The runtimes differ: {runtimes[0]} in {before.name}, and {runtimes[1]} here."
            if self.limits.allow_other_runtime and self.limits.largest_slowdown is None:
                self.notes.append(text)
            else:
                remedy = "Use the same one, or set compare.allow_other_runtime=true."
                if self.limits.largest_slowdown is not None:
                    remedy = "compare.largest_slowdown needs the same runtime and device."
                self.problems.append(f"{text} {remedy}")
                return
        for precision in after.outcomes:
            # Without labels FP32 is its own measure, and cannot have changed by it.
            if precision != REFERENCE or (after.metric and after.metric.needs_labels):
                self._drop(before, precision, after, precision, before.name)
            if self.limits.largest_slowdown is not None:
                self._slowdown(before, after, precision, self.limits.largest_slowdown)

    def _slowdown(self, before: Results, after: Results, precision: str, limit: float) -> None:
        remedy = "compare.largest_slowdown needs engines that ran on a GPU."
        was, now = (
            self._figure(run, precision, "latency_median_ms", remedy) for run in (before, after)
        )
        if was is None or now is None:
            return
        old, new = (run.engines[precision] for run in (before, after))
        if old["batch"] != new["batch"]:
            self.problems.append(
                f"{precision} was timed on a batch of {old['batch']} in {before.name}, and of "
                f"{new['batch']} here. Use the same backend.opt_batch."
            )
            return
        # 0.1.0 knew only plain launches, and did not record it.
        methods = [engine.get("timed_with", "plain_launches") for engine in (old, new)]
        if methods[0] != methods[1]:
            self.problems.append(
                f"{precision} was timed with {methods[0]} in {before.name}, and with {methods[1]} "
                "here, so the times do not compare. Commit the new metrics/ as the baseline."
            )
            return
        slowdown = Estimate(round(100 * (now / was - 1), 4), after.outcomes[precision].samples)
        self._check(
            (precision, before.name, "slowdown"), slowdown, "at most", limit, new["runtime"]
        )
