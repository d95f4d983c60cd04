"""The points of a sweep in order of merit, each paired with the winner."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.gate import Results
from narrowgauge.evaluation.tables import RELATIVE_COSTS

# What points can be ranked by, and whether more is better. The default is the first that all have.
CRITERIA = {"top1": True, "map": True, "kl": False, "output_error": False, "agreement": True}
_FIGURES = (*CRITERIA, "drop", "drop_low", "drop_high", "latency_median_ms", "samples", "runtime")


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
    criterion: str
    cost: str  # the column that the Pareto front trades against the criterion
    warnings: list[str]


def _lowest(results: Results) -> str:
    return list(results.summary)[-1]


def _figures(results: Results) -> dict[str, Any]:
    precision = _lowest(results)
    found = {**results.engines.get(precision, {}), **results.summary[precision]}
    figures = {name: found[name] for name in (*_FIGURES, *RELATIVE_COSTS) if name in found}
    if "estimated_bytes_moved" in found:
        figures["estimated_mb_moved"] = found["estimated_bytes_moved"] / 1e6
    return {"precision": precision, **figures, "graph_mb": found["graph_bytes"] / 1e6}


def _behind(winner: Results, other: Results) -> dict[str, float]:
    if winner.data_hash != other.data_hash or not winner.metric or winner.metric != other.metric:
        return {}
    gap = winner.outcomes[_lowest(winner)].drop_to(other.outcomes[_lowest(other)], winner.metric)
    return {"behind": gap.value, "behind_low": gap.interval[0], "behind_high": gap.interval[1]}


def _cost(runs: Collection[Results]) -> str:
    """The best measure of cost that means the same for all the points."""
    found = [{**run.engines.get(_lowest(run), {}), **run.summary[_lowest(run)]} for run in runs]

    def is_comparable(figure: str, *conditions: str) -> bool:
        cases = {tuple(each.get(name) for name in conditions) for each in found}
        return len(cases) == 1 and all(figure in each for each in found)

    if is_comparable("latency_median_ms", "runtime", "timed_with"):
        return "latency_median_ms"
    if is_comparable("estimated_bytes_moved", "tuned_for", "estimated_at_batch"):
        return "estimated_mb_moved"
    return "graph_mb"


def pareto_front(costs: Sequence[float], losses: Sequence[float]) -> list[bool]:
    """Whether no other point is as good in both, and better in one."""
    pairs = list(zip(costs, losses, strict=True))
    return [not any(a <= x and b <= y and (a, b) != (x, y) for a, b in pairs) for x, y in pairs]


def rank(entries: Sequence[Entry], criterion: str | None) -> Ranking:
    runs = {entry.name: entry.results for entry in entries if entry.results}
    figures = {name: _figures(results) for name, results in runs.items()}
    shared = [name for name in CRITERIA if all(name in each for each in figures.values())]
    if not shared or criterion not in (None, *shared):
        raise NarrowgaugeError(
            f"Not every point has {criterion or 'the same metrics'}. The points are kept, so run "
            f"the sweep again with --rank-by and one of: {', '.join(shared) or 'none'}."
        )
    criterion, warnings = criterion or shared[0], []
    sign = -1 if CRITERIA[criterion] else 1
    order = sorted(figures, key=lambda n: (sign * figures[n][criterion], figures[n].get("kl", 0)))
    runtimes = {each["runtime"] for each in figures.values()}
    cost = _cost(runs.values())
    front = pareto_front(
        [figures[name][cost] for name in order], [sign * figures[name][criterion] for name in order]
    )
    for place, name in enumerate(order):
        standing = {"rank": place + 1, "pareto": front[place]}
        figures[name] |= standing | _behind(runs[order[0]], runs[name])
    if len({results.data_hash for results in runs.values()}) > 1:
        warnings.append("The points were evaluated on different data, so their ranks mean little.")
    if len(runtimes) > 1:
        warnings.append("The points were run by different runtimes.")
    rows = [
        {"rank": None, "name": entry.name, **entry.varied}
        | {"status": "done" if entry.results else "failed", **figures.get(entry.name, {})}
        | {"log": entry.log}
        for entry in entries
    ]
    table = pd.DataFrame(rows).sort_values("rank", kind="stable")
    table = table.astype({name: "Int64" for name in ("rank", "samples") if name in table})
    return Ranking(table, list(entries[0].varied), criterion, cost, warnings)
