"""Judging each precision of a run against itself in an earlier run."""

from collections.abc import Iterator

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.intervals import Estimate
from narrowgauge.evaluation.results import Results

_RENEW = "If that is meant, commit the new metrics/ as the baseline."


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
        was, now = (run.precisions[precision].figures for run in (before, after))
        for metric in (each for each in unpaired if each.name in was.keys() & now.keys()):
            yield (
                f"{precision}'s {metric.title} was {was[metric.name]:{metric.style}} in "
                f"{before.name}, and is {now[metric.name]:{metric.style}} now. That change is not "
                "judged; only the limits against FP32 are."
            )


def _obstacles(before: Results, after: Results) -> Iterator[str]:
    if before.data_hash != after.data_hash:
        yield (
            f"The evaluation data differ in their images or labels: {before.samples:,} samples in "
            f"{before.name}, and {after.samples:,} in {after.name}. {_RENEW}"
        )
    elif {each.name for each in before.judged} != {each.name for each in after.judged}:
        yield f"The models in {before.name} and {after.name} have different tasks. {_RENEW}"
    for one, other in ((before, after), (after, before)):
        if missing := ", ".join(p for p in one.outcomes if p not in other.outcomes):
            yield f"{missing} is in {one.name}, and missing from {other.name}. {_RENEW}"


def _judge_slowdown(judgement: Judgement, before: Results, after: Results, precision: str) -> None:
    if (limit := judgement.limits.largest_slowdown) is None:
        return
    was, now = (judgement.timing(run, precision, "largest_slowdown") for run in (before, after))
    if was is None or now is None:
        return
    for title, condition in was.conditions().items():
        old, new = (each or "not recorded" for each in (condition, now.conditions()[title]))
        if old != new:
            judgement.add_problem(
                f"compare.largest_slowdown needs the same {title}, which is {old} in "
                f"{before.name}, and {new} here. {_RENEW}"
            )
            return
    slowdown = round(100 * (now.latency_median_ms / was.latency_median_ms - 1), 4)
    subject = (precision, before.name, "slowdown")
    judgement.check(subject, Estimate(slowdown, after.samples), "at most", limit, now.source)


def judge_against_baseline(judgement: Judgement, before: Results, after: Results) -> None:
    if obstacles := list(_obstacles(before, after)):
        judgement.problems += obstacles
        return
    limits = judgement.limits
    was, now = before.runtimes, after.runtimes
    if was != now:
        text = f"The runtimes differ: {was} in {before.name}, and {now} here."
        if limits.largest_slowdown is not None or not limits.allow_other_runtime:
            remedy = "compare.largest_slowdown needs the same runtime and device."
            if limits.largest_slowdown is None:
                remedy = "Use the same one, or set compare.allow_other_runtime=true."
            judgement.add_problem(f"{text} {remedy}")
            return
        judgement.notes.append(text)
    judgement.notes += _not_compared(before, after)
    for precision in after.outcomes:
        # Without labels FP32 is its own measure, and cannot have changed by it.
        for metric in (
            each for each in after.judged if precision != REFERENCE or each.needs_labels
        ):
            allowed = limits.allowed_drop(before.figure(precision, metric))
            judgement.check_change(metric, before, after, precision, allowed)
        _judge_slowdown(judgement, before, after, precision)
