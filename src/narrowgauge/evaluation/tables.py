"""The tables that people and `dvc plots` read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.evaluation.checks import rounds_to_zero, sign_of_loss
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.task import Marks, Scored

# What makes a spreadsheet run a cell such as =A1, and the quote that we guard it with.
FORMULA_START = r"[-=+@\t\r']"


class Column(NamedTuple):
    """How a figure is shown to people."""

    heading: str
    style: str = ".2f"
    sign: int = 0  # of a drop: what turns it into the metric's own change


# The figures that every task has.
_ENGINE_COLUMNS = {
    "graph_mb": Column("graph MB"),
    "engine_mb": Column("engine MB"),
    **{f"{name}_share": Column(f"{name.upper()} %", ".1f") for name in QUANTIZED},
    "latency_median_ms": Column("ms a batch", ".3f"),
}
_ESTIMATE_COLUMNS = {
    "estimated_relative_bytes": Column("est. bytes"),
    "estimated_relative_kernels": Column("est. kernels"),
    "estimated_mb_moved": Column("est. MB moved"),
}
_TIMING_KEYS = ("speedup", "speedup_low", "speedup_high", "device", "timed_by")
RELATIVE_COSTS = ("estimated_relative_bytes", "estimated_relative_kernels")
ESTIMATES_LEGEND = "est.: bytes moved and kernels as multiples of FP16's, estimated and not timed"


def csv_text(table: pd.DataFrame, float_format: str | None = None) -> str:
    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA_START, cell) else cell

    return table.map(guarded).to_csv(index=False, float_format=float_format, lineterminator="\n")


def columns_for(metrics: Sequence[Metric]) -> dict[str, Column]:
    """Every column that can be shown, in order: accuracy, its drops, distances, and costs."""
    own = {metric: Column(metric.heading, metric.style) for metric in metrics}
    drops: dict[str, Column] = {}
    for metric in (each for each in own if each.has_drop):
        change = Column(f"{metric.title} change", metric.style, sign_of_loss(metric))
        drops.setdefault(metric.drop_name, change)
    return {
        **{metric.name: own[metric] for metric in own if metric.needs_labels},
        **drops,
        **{metric.name: own[metric] for metric in own if not metric.needs_labels},
        **_ENGINE_COLUMNS,
        **_ESTIMATE_COLUMNS,
    }


def accuracy_table(results: Results, metrics: Sequence[Metric]) -> pd.DataFrame:
    """A row for each precision, with a column for each of `metrics`, even where it is empty."""
    rows = {precision: each.figures for precision, each in results.precisions.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("precision")
    for kind in ("graph", "engine"):
        if f"{kind}_bytes" in table:
            table[f"{kind}_mb"] = table[f"{kind}_bytes"] / 1e6
    measured = [name for name in columns_for(metrics) if name not in _ESTIMATE_COLUMNS]
    if "fp8_share" not in table:
        measured.remove("fp8_share")
    return table.reindex(columns=[*measured, "samples", "runtime", *RELATIVE_COSTS, *_TIMING_KEYS])


def signed(change: float, style: str) -> str:
    if rounds_to_zero(change, style):
        return f"{0:{style}}"
    return f"{'-' if change < 0 else '+'}{abs(change):{style}}"


def formatted(
    table: pd.DataFrame, names: Iterable[str], metrics: Sequence[Metric] = ()
) -> pd.DataFrame:
    """These columns as people read them, with a blank where there is no figure."""
    columns = columns_for(metrics)
    shown = pd.DataFrame(index=table.index)
    for name in names:
        heading, style, sign = columns[name]
        shown[heading] = [
            "" if pd.isna(x) else signed(sign * x, style) if sign else f"{x:{style}}"
            for x in table[name]
        ]
    return shown


def shown_table(results: Results) -> pd.DataFrame:
    """The run's table for a terminal or the page, without the columns that it has no figure for."""
    metrics = [metric for metric in results.metrics if metric.name in results.summary[REFERENCE]]
    table = accuracy_table(results, metrics)
    columns = columns_for(metrics)
    found = [str(name) for name in table.dropna(axis="columns", how="all") if name in columns]
    shown = formatted(table, found, metrics)
    if timed := results.times:
        latency = columns["latency_median_ms"].heading
        place = list(shown).index(latency) + 1
        speedups = pd.Series({name: each.speedup_text() for name, each in timed.items()})
        if speedups.any():
            shown.insert(place, "speed-up", speedups)
        shown["device"] = pd.Series({name: each.device for name, each in timed.items()})
        if any(each.timed_by == "onnxruntime" for each in timed.values()):
            shown = shown.rename(columns={latency: "ONNX Runtime ms"})
    is_abridged = results.precisions[REFERENCE].distance_is_estimate
    distances = (each.heading for each in metrics if not each.needs_labels and not each.pairing)
    estimates = {name: f"est. {name}" for name in distances if is_abridged}
    return shown.fillna("").rename(columns=estimates).reset_index()


def footer(results: Results) -> str:
    text = f"{results.samples:,} samples, run by {results.runtimes}."
    if timing := next(iter(results.times.values()), None):
        text += f" Timed by {timing.runtime}, for a batch of {timing.batch}."
        if timing.speedup is not None:
            text += " Speed-ups are over FP16, with 95% intervals."
    return text


def table_text(results: Results) -> str:
    return f"{shown_table(results).to_string(index=False)}\n\n{footer(results)}"


def by_class(marks: Marks) -> pd.DataFrame:
    """One model's figures for each class. Without any, it has the column that `dvc plots` reads."""
    columns: Mapping[str, Any] = marks.classes or {"class": [], "recall": []}
    return pd.DataFrame(dict(columns)).set_index("class").round(4)


def class_table(runs: Mapping[str, Scored], names: Sequence[str]) -> pd.DataFrame:
    """The figures of each precision for each class, with the classes' names."""
    tables = {
        (precision, scored.predictions.runtime): by_class(scored.marks)
        for precision, scored in runs.items()
    }
    table = pd.concat(tables, names=["precision", "runtime"]).reset_index()
    by_label = dict(enumerate(names))
    table["name"] = [by_label.get(label, "") for label in table["class"]]
    return table
