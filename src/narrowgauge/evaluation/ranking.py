"""The points of a sweep in order of merit, each paired with the winner."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.tables import RELATIVE_COSTS

_FIGURES = (
    *("drop", "drop_low", "drop_high", "latency_median_ms", "samples", "runtime"),
    *("speedup", "speedup_low", "speedup_high", "device", "timed_by"),
)


@dataclass(frozen=True)
class Entry:
    name: str
    varied: Mapping[str, str]
    results: Results | None  # None if it failed
    log: str


@dataclass(frozen=True)
class Ranking:
    table: pd.DataFrame
    varied: list[str]
    criterion: Metric
    metrics: list[Metric]  # of all the points
    cost: str  # the column that the Pareto front trades against the criterion
    warnings: list[str]
    judged: Metric | None  # the metric that the drops are of
    timed_by: str  # a phrase on whose times the points have, if any


def criteria(metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics in the order in which points are best ranked by them.

    Accuracy with an interval comes first. Of the distances, a continuous one is less noisy than a
    count of flips.
    """
    with_drop = [each for each in dict.fromkeys(metrics) if each.has_drop]
    others = [each for each in dict.fromkeys(metrics) if not each.has_drop]
    return with_drop + sorted(others, key=lambda each: (each.needs_labels, each.unit == "%"))


def finest_distance(metrics: Sequence[Metric]) -> Metric | None:
    """The least noisy of the metrics that need no labels."""
    return next((metric for metric in criteria(metrics) if not metric.needs_labels), None)


def _loss(metric: Metric, figures: Mapping[str, Any]) -> float:
    """The metric's figure, with its sign turned so that less is better."""
    return float(-figures[metric.name] if metric.higher_is_better else figures[metric.name])


def _figures(results: Results) -> dict[str, Any]:
    result = results.lowest
    names = [*(metric.name for metric in criteria(results.metrics)), *_FIGURES, *RELATIVE_COSTS]
    figures = {name: result.figures[name] for name in names if name in result.figures}
    if moved := result.figures.get("estimated_bytes_moved"):
        figures["estimated_mb_moved"] = moved / 1e6
    return {"precision": result.precision, **figures, "graph_mb": result.graph_bytes / 1e6}


def _behind(winner: Results, other: Results) -> dict[str, float]:
    if winner.data_hash != other.data_hash or not winner.metric or winner.metric != other.metric:
        return {}
    first, second = (run.outcomes[run.lowest.precision] for run in (winner, other))
    gap = first.drop_to(second, winner.metric)
    return {"behind": gap.value, "behind_low": gap.interval[0], "behind_high": gap.interval[1]}


def _cost(runs: Collection[Results]) -> str:
    """The best measure of cost that means the same for all the points."""
    points = [run.lowest for run in runs]
    times = [each.time for each in points if each.time and not each.time.is_other_runtime]
    conditions = {tuple(each.conditions().values()) for each in times}
    if len(times) == len(points) and len(conditions) == len({run.runtimes for run in runs}) == 1:
        return "latency_median_ms"
    targets = {each.estimate and (each.estimate.tuned_for, each.estimate.batch) for each in points}
    return "estimated_mb_moved" if len(targets) == 1 and None not in targets else "graph_mb"


def pareto_front(costs: Sequence[float], losses: Sequence[float]) -> list[bool]:
    """Whether no other point is as good in both, and better in one."""
    pairs = list(zip(costs, losses, strict=True))
    return [not any(a <= x and b <= y and (a, b) != (x, y) for a, b in pairs) for x, y in pairs]


def _chosen(shared: Sequence[Metric], name: str | None) -> Metric:
    for metric in shared:
        if name in (None, metric.name):
            return metric
    names = ", ".join(metric.name for metric in shared) or "none"
    raise NarrowgaugeError(
        f"Not every point has {name or 'the same metrics'}. The points are kept, so run the sweep "
        f"again with --rank-by and one of: {names}."
    )


def rank(entries: Sequence[Entry], rank_by: str | None) -> Ranking:
    """The ranking by the metric of this name, or else by the first that all the points have."""
    runs = {entry.name: entry.results for entry in entries if entry.results}
    figures = {name: _figures(results) for name, results in runs.items()}
    # Where every point failed, there is still a table of them to write.
    metrics = criteria([each for run in runs.values() for each in run.metrics]) or [OUTPUT_ERROR]
    shared = [m for m in metrics if all(m.name in each for each in figures.values())]
    criterion = _chosen(shared, rank_by if runs else None)
    deciding = [criterion, finest_distance(shared) or criterion]
    order = sorted(figures, key=lambda name: [_loss(metric, figures[name]) for metric in deciding])
    runtimes = {each["runtime"] for each in figures.values()}
    cost = _cost(runs.values())
    front = pareto_front(
        [figures[name][cost] for name in order], [_loss(criterion, figures[name]) for name in order]
    )
    warnings = []
    for place, name in enumerate(order):
        standing = {"rank": place + 1, "pareto": front[place]}
        figures[name] |= standing | _behind(runs[order[0]], runs[name])
    if len({results.data_hash for results in runs.values()}) > 1:
        warnings.append("The points were evaluated on different data, so their ranks mean little.")
    if len(runtimes) > 1:
        warnings.append("The points were run by different runtimes.")
    warnings += [f"{name}: {fault}" for name, run in runs.items() for fault in run.faults]
    rows = [
        {"rank": None, "name": entry.name, **entry.varied}
        | {"status": "done" if entry.results else "failed", **figures.get(entry.name, {})}
        | {"log": entry.log}
        for entry in entries
    ]
    table = pd.DataFrame(rows).sort_values("rank", kind="stable")
    table = table.astype({name: "Int64" for name in ("rank", "samples") if name in table})
    judged = runs[order[0]].metric if order else None
    sources = {each.source: 0 for run in runs.values() for each in run.times.values()}
    timed_by = f"Timed by {', '.join(sources)}"
    varied = list(entries[0].varied)
    return Ranking(table, varied, criterion, metrics, cost, warnings, judged, timed_by)
