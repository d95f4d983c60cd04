"""An engine against its graph: what its layers really got, and whether its outputs part."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.intervals import Estimate
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.tally import Tally

OWN_GRAPH = "its graph"  # what the check of an engine that parts is against
_COLUMNS = ["engine", "layer", "quantised", "precision", "multiply_accumulates", "evidence"]
Receipts = Mapping[str, Mapping[str, Any]]


def share_in(precision: str, precisions: Mapping[str, str], costs: Mapping[str, int]) -> float:
    """The percentage of the multiply-accumulates whose layers got this precision."""
    within = sum(cost for name, cost in costs.items() if precisions.get(name) == precision)
    return round(100 * within / (sum(costs.values()) or 1), 4)


def precisions_table(receipts: Receipts, costs: Mapping[str, int]) -> pd.DataFrame:
    rows = [
        (
            engine,
            name,
            name in receipt["quantised"],
            receipt["precisions"].get(name, "unknown"),
            cost,
            f"{receipt['evidence']} of {receipt['builder']}",
        )
        for engine, receipt in receipts.items()
        if receipt["engine"]
        for name, cost in costs.items()
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def diagnose_command(precision: str) -> str:
    return f"narrowgauge diagnose {precision}"


def judge_partings(tally: Tally, run: Results) -> None:
    """An engine that parts from its graph fails, however well it scores."""
    for precision, result in run.precisions.items():
        if (parting := result.parting) is None:
            continue
        # With NaN there is no accuracy, and FP32's is what all others are held against.
        if parting.error is None or precision == REFERENCE:
            tally.add_problem(f"The {precision.upper()} engine parts from its graph: {parting}.")
        else:
            subject = (precision, OWN_GRAPH, f"error ({parting.measure})")
            error = Estimate(parting.error, run.samples)
            runtime = run.engines[precision]["runtime"]
            tally.check(subject, error, "at most", parting.limit, runtime, ".2g", "")
