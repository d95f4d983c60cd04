"""Which figures of a run are held against which limits."""

from dataclasses import dataclass, replace

from narrowgauge.common.precisions import FALLBACK, QUANTIZED, REFERENCE
from narrowgauge.evaluation import speed
from narrowgauge.evaluation.checks import SPEEDUP, Change, unit_of_change
from narrowgauge.evaluation.engines import judge_partings
from narrowgauge.evaluation.intervals import Estimate, Share
from narrowgauge.evaluation.metric import AGREEMENT, Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, is_estimated
from narrowgauge.evaluation.result import EngineTime
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.tally import Tally

# The limit on an output that the task does not read, unless one is set. A dead output has 1.
LARGEST_UNREAD_ERROR = 0.5


@dataclass(frozen=True)
class _Timed(Estimate):
    """A figure whose interval comes from rounds of timing, which no more samples would narrow."""

    low: float
    high: float

    def interval_at(self, samples: int) -> tuple[float, float]:
        return self.low, self.high


class Judgement(Tally):
    def timing(self, run: Results, precision: str, key: str) -> EngineTime | None:
        """The timing that the limit `key` needs. One that is not there is a problem."""
        found = run.times.get(precision)
        if found and not found.is_other_runtime and found.latency_median_ms > 0:
            return found
        state = f"{precision.upper()} was not timed"
        if found and found.is_other_runtime:
            state = "only ONNX Runtime was timed, which never stands for TensorRT"
        self.add_problem(
            f"compare.{key} needs a measured time, and in {run.name} {state}. "
            f"{speed.HOW_TO_MEASURE}"
        )
        return None

    def check_change(
        self, metric: Metric, before: Results, run: Results, precision: str, allowed: float | None
    ) -> None:
        """Hold a precision against itself in `before`, or against FP32 if that is the same run."""
        # Where FP32 only guesses, no change can show, and a pass would mean nothing.
        if allowed is None or run.faults:
            return
        was, against = (REFERENCE, REFERENCE) if before is run else (precision, before.name)
        drop = before.outcomes[was].drop_to(run.outcomes[precision], metric)
        measure = f"{metric.title} {'drop' if metric.higher_is_better else 'rise'}"
        form = (run.precisions[precision].runtime, metric.style, unit_of_change(metric))
        self.check((precision, against, measure), drop, "at most", allowed, *form)
        change = Change(metric, before.figure(was, metric), run.figure(precision, metric))
        self.checks[-1] = replace(self.checks[-1], change=change)

    def is_whole(self, run: Results) -> bool:
        """Whether every figure that the run should have is there, and is a number."""
        distances = [each.name for each in run.metrics if not each.needs_labels]
        needed = [each.name for each in run.judged] or distances
        found = []
        for precision, result in run.precisions.items():
            figures = run.summary.get(precision, {})
            floats = [name for name in figures if isinstance(figures[name], float)]
            remedy = "Run `dvc repro` there."
            found += [self._figure(run, precision, name, remedy) for name in [*needed, *floats]]
            if not result.runtime:
                self.add_problem(f"In {run.name}, {precision} names no runtime.")
                found.append(None)
        return None not in found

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
        if any(each.distance_is_estimate for each in run.precisions.values()):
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
        lower = [precision for precision in run.outcomes if precision != REFERENCE]
        has_drop = run.metric is not None and run.metric.has_drop
        has_limit = limits.least_agreement is not None or limits.largest_output_error is not None
        judge_partings(self, run)
        self._note_what_is_doubtful(run, has_drop)
        if not self.is_whole(run):
            return
        self.run = run
        if lower and not has_drop and not has_limit:
            key = "largest_output_error" if OUTPUT_ERROR in run.metrics else "least_agreement"
            self.add_problem(
                f"There is no accuracy to judge. Label the samples, or set compare.{key}."
            )
        for precision in lower:
            if has_drop:
                self._accuracy(run, precision)
            self._distances(run, precision)
        for precision in QUANTIZED:
            self._built_share(run, precision)
        if limits.least_speedup is not None:
            self._speedups(run, limits.least_speedup)

    def _accuracy(self, run: Results, precision: str) -> None:
        """Each head's main metric, and beside it any that stands for accuracy.

        Rank-1 does not see vectors that have all turned, and no longer match those that FP32 made.
        """
        for metric in (each for each in run.metrics if each.name in run.outcomes[precision].arrays):
            reference = run.summary[REFERENCE].get(metric.name, 0)
            if metric.has_drop and metric in run.judged:
                self.check_change(metric, run, run, precision, self.limits.allowed_drop(reference))
            elif metric.stands_for_accuracy:
                allowed = self.limits.allowed_by_share(reference)
                self.check_change(metric, run, run, precision, allowed)

    def _distances(self, run: Results, precision: str) -> None:
        result = run.precisions[precision]
        runtime, samples = result.runtime, run.samples
        if infinite := result.infinite:
            subject = (precision, REFERENCE, "count of infinite values")
            self.check(subject, Estimate(infinite, samples), "at most", 0, runtime, ",.0f", "")
        if (least := self.limits.least_agreement) is not None:
            remedy = "compare.least_agreement needs a task with an agreement."
            if (value := self._figure(run, precision, AGREEMENT.name, remedy)) is not None:
                # Only a classifier's is a share of the samples, and so has an interval.
                is_share = AGREEMENT.name in run.outcomes[precision].arrays
                share = Share(value, samples) if is_share else Estimate(value, samples)
                self.check((precision, REFERENCE, "agreement"), share, "at least", least, runtime)
        largest = self.limits.largest_output_error
        for name, unread in result.unread_errors.items():
            subject = (precision, REFERENCE, f"error in the output {name}")
            limit = LARGEST_UNREAD_ERROR if largest is None else largest
            error = Estimate(unread, samples)
            self.check(subject, error, "at most", limit, runtime, OUTPUT_ERROR.style, "")
        self._output_errors(run, precision)

    def _output_errors(self, run: Results, precision: str) -> None:
        """The model's, or each head's. A head that no labels score always has a limit."""
        result = run.precisions[precision]
        largest = self.limits.largest_output_error
        scored = {metric.head for metric in run.judged if metric.has_drop}
        of_heads = [each for each in run.metrics if each == OUTPUT_ERROR.of_head(each.head)]
        remedy = "compare.largest_output_error needs a task with an output error."
        kind = "estimated " if is_estimated(result.figures) else ""
        for metric in of_heads or [OUTPUT_ERROR]:
            if largest is None and (not metric.head or metric.head in scored):
                continue
            if (value := self._figure(run, precision, metric.name, remedy)) is not None:
                subject = (precision, REFERENCE, kind + metric.title)
                limit = LARGEST_UNREAD_ERROR if largest is None else largest
                error = Estimate(value, run.samples)
                self.check(subject, error, "at most", limit, result.runtime, metric.style, "")

    def _built_share(self, run: Results, precision: str) -> None:
        name = f"{precision}_share"
        if (limit := getattr(self.limits, f"least_{name}")) is None:
            return
        title = precision.upper()
        remedy = f"compare.least_{name} needs an {title} engine; see `narrowgauge doctor`."
        if (value := self._figure(run, precision, name, remedy)) is not None:
            subject = (precision, "all layers", f"{title} share")
            builder = run.precisions[precision].builder
            self.check(subject, Estimate(value, run.samples), "at least", limit, builder)

    def _speedups(self, run: Results, least: float) -> None:
        if not run.quantised or FALLBACK not in run.outcomes:
            self.add_problem("compare.least_speedup needs fp16, and int8 or fp8, in `precisions`.")
            return
        remedy = "compare.least_speedup needs FP16 to be timed beside it."
        for precision in run.quantised:
            if (timing := self.timing(run, precision, "least_speedup")) is None:
                continue
            names = ("speedup", "speedup_low", "speedup_high")
            value, low, high = (self._figure(run, precision, name, remedy) for name in names)
            if value is not None and low is not None and high is not None:
                found = _Timed(value, run.samples, low, high)
                subject = (precision, FALLBACK, SPEEDUP)
                self.check(subject, found, "at least", least, timing.source, unit=" times")

    def note_speed(self, run: Results, baseline: Results | None = None) -> None:
        """Add the times and the estimates. An estimate is never judged."""
        self.remarks += speed.builder_notes(run)
        for each in filter(None, (baseline, run)):
            self.timings += each.times.values()
            self.costs += filter(None, (result.estimate for result in each.quantised.values()))
