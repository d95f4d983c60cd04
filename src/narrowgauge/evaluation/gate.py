"""Judging figures against limits: pass, fail, or inconclusive where the interval spans a limit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.evaluation.checks import Check, Limits, Verdict
from narrowgauge.evaluation.intervals import Estimate, Flips, Share
from narrowgauge.evaluation.metric import AGREEMENT, DISTANCE_IS_ESTIMATE
from narrowgauge.evaluation.output_errors import INFINITE, OUTPUT_ERROR, is_estimated
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.speed import Cost, builder_notes, estimated_cost, speed_warnings


def _metric_name(run: Results) -> str | None:
    return run.metric.name if run.metric else None


def _not_compared(before: Results, after: Results) -> Iterator[str]:
    """What a comparison with a baseline cannot judge without labels."""
    if after.metric and after.metric.needs_labels:
        return
    if before.outcomes[REFERENCE].predictions != after.outcomes[REFERENCE].predictions:
        yield (
            f"FP32's outputs are not those in {before.name}. Without labels that change is not "
            "judged, and each precision is only measured against its own FP32."
        )
    unpaired = () if after.metric else [each for each in after.metrics if not each.needs_labels]
    for precision in (each for each in after.outcomes if each != REFERENCE):
        was, now = (run.summary[precision] for run in (before, after))
        for metric in (each for each in unpaired if each.name in was.keys() & now.keys()):
            yield (
                f"{precision}'s {metric.title} was {was[metric.name]:{metric.style}} in "
                f"{before.name}, and is {now[metric.name]:{metric.style}} now. That change is not "
                "judged; only the limits against FP32 are."
            )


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
        return 2 if self.verdict == "error" else int(any(map(self._fails, self.checks)))

    def _fails(self, check: Check) -> bool:
        if check.verdict != "inconclusive":
            return check.verdict == "fail"
        if self.limits.inconclusive == "measured":
            return not check.is_within_limit
        return self.limits.inconclusive == "fail"

    def deciding_check(self) -> Check:
        """The check that the verdict rests on most. In a pass, the one nearest to its limit."""

        def weight(check: Check) -> tuple[object, ...]:
            worst = (check.verdict == "fail", self._fails(check), check.verdict != "pass")
            return (*worst, check.allowance_used, check.against == REFERENCE)

        # Reversed, so that of equals the lowest precision is named.
        return max(reversed(self.checks), key=weight)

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
        unit: str = "%",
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
                unit=unit,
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
                unit = " points" if metric.unit == "%" else f" {metric.unit}".rstrip()
                self._check(subject, drop, "at most", allowed, runtime, metric.style, unit)

    def _likeness(self, run: Results, precision: str) -> None:
        """A metric that stands for accuracy is judged beside the main one, too.

        Rank-1 does not see vectors that have all turned, and no longer match those that FP32 made.
        """
        least = self.limits.least_share
        for metric in run.metrics:
            is_paired = metric.name in run.outcomes[precision].arrays
            if metric.stands_for_accuracy and is_paired and metric != run.metric and least:
                allowed = round(run.summary[REFERENCE][metric.name] * (1 - least / 100), 4)
                drop = run.outcomes[REFERENCE].drop_to(run.outcomes[precision], metric)
                subject = (precision, REFERENCE, f"{metric.title} drop")
                runtime = run.summary[precision]["runtime"]
                self._check(subject, drop, "at most", allowed, runtime, metric.style, "")

    def _note_what_is_doubtful(self, run: Results, has_drop: bool) -> None:
        self.notes += run.warnings
        if self.limits.limits_drops:
            self.problems += run.faults
        else:
            self.notes += run.faults
            if has_drop:
                self.notes.append(
                    "No drop in accuracy was judged, since compare.least_share and "
                    "compare.largest_drop are both null."
                )
        if (limit := self.limits.largest_output_error) is not None and limit >= 1:
            self.notes.append(
                f"compare.largest_output_error is a fraction, so at {limit:g} even an output of "
                f"zeros passes. For {limit:g}%, write {limit / 100:g}."
            )
        if any(DISTANCE_IS_ESTIMATE in figures for figures in run.summary.values()):
            self.remarks.append(
                "The scores are too many to keep, so KL is estimated, from each sample's best "
                "classes and a spread of the others. Accuracy and agreement are exact."
            )
        if any(map(is_estimated, run.summary.values())):
            self.remarks.append(
                "The outputs are too large to keep, so their error is estimated, to about 1%, from "
                "sums over all their values."
            )

    def against_fp32(self, run: Results) -> None:
        limits = self.limits
        samples = run.samples
        lower = [precision for precision in run.outcomes if precision != REFERENCE]
        has_drop = run.metric is not None and run.metric.has_drop
        has_limit = limits.least_agreement is not None or limits.largest_output_error is not None
        self._note_what_is_doubtful(run, has_drop)
        if lower and not has_drop and not has_limit:
            key = "largest_output_error" if OUTPUT_ERROR in run.metrics else "least_agreement"
            self.problems.append(
                f"There is no accuracy to judge. Label the samples, or set compare.{key}."
            )
        for precision in lower:
            runtime = run.summary[precision]["runtime"]
            if infinite := run.summary[precision].get(INFINITE):
                subject = (precision, REFERENCE, "count of infinite values")
                self._check(subject, Estimate(infinite, samples), "at most", 0, runtime, ",.0f", "")
            if has_drop:
                self._drop(run, REFERENCE, run, precision, REFERENCE)
                self._likeness(run, precision)
            if limits.least_agreement is not None:
                remedy = "compare.least_agreement needs a task with an agreement."
                if (value := self._figure(run, precision, AGREEMENT.name, remedy)) is not None:
                    subject = (precision, REFERENCE, "agreement")
                    # Only a classifier's is a share of the samples, and so has an interval.
                    is_share = AGREEMENT.name in run.outcomes[precision].arrays
                    share = Share(value, samples) if is_share else Estimate(value, samples)
                    self._check(subject, share, "at least", limits.least_agreement, runtime)
            if limits.largest_output_error is not None:
                remedy = "compare.largest_output_error needs a task with an output error."
                if (value := self._figure(run, precision, OUTPUT_ERROR.name, remedy)) is not None:
                    measure = "estimated " if is_estimated(run.summary[precision]) else ""
                    subject = (precision, REFERENCE, f"{measure}output error")
                    error = Estimate(value, samples)
                    limit = limits.largest_output_error
                    self._check(subject, error, "at most", limit, runtime, OUTPUT_ERROR.style, "")
        self._built_share(run, "int8", limits.least_int8_share)
        self._built_share(run, "fp8", limits.least_fp8_share)

    def _built_share(self, run: Results, precision: str, limit: float | None) -> None:
        if limit is None:
            return
        name = f"{precision}_share"
        title = precision.upper()
        remedy = f"compare.least_{name} needs an {title} engine; see `narrowgauge doctor`."
        if (value := self._figure(run, precision, name, remedy)) is not None:
            subject = (precision, "all layers", f"{title} share")
            builder = run.summary[precision]["builder"]
            self._check(subject, Estimate(value, run.samples), "at least", limit, builder)

    def note_speed(self, run: Results, baseline: Results | None = None) -> None:
        """Add notes on speed. They are never judged, since an estimate must not stop a release."""
        self.notes += speed_warnings(run.summary, run.engines)
        self.remarks += builder_notes(run.summary)
        for precision in QUANTIZED:
            runs = filter(None, (baseline, run))
            self.costs += filter(None, (estimated_cost(r.name, r.summary, precision) for r in runs))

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
        self.notes += _not_compared(before, after)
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
