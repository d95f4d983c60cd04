"""The tables that people and `dvc plots` read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

# What makes a spreadsheet run a cell such as =A1, and the quote that we guard it with.
FORMULA_START = r"[-=+@\t\r']"
# Each column's heading and number format on a terminal.
COLUMNS = {
    "top1": ("top-1 %", ".2f"),
    "top5": ("top-5 %", ".2f"),
    "map": ("mAP %", ".2f"),
    "map50": ("mAP50 %", ".2f"),
    "drop": ("drop", ".2f"),
    "drop50": ("drop50", ".2f"),
    "agreement": ("agreement %", ".2f"),
    "kl": ("KL", ".2g"),
    "output_error": ("output error", ".2g"),
    "graph_mb": ("graph MB", ".2f"),
    "engine_mb": ("engine MB", ".2f"),
    "int8_share": ("INT8 %", ".1f"),
    "latency_median_ms": ("ms a batch", ".3f"),
    "estimated_relative_bytes": ("est. bytes", ".2f"),
    "estimated_relative_kernels": ("est. kernels", ".2f"),
    "estimated_mb_moved": ("est. MB moved", ".2f"),
}
RELATIVE_COSTS = ("estimated_relative_bytes", "estimated_relative_kernels")
ESTIMATES_LEGEND = "est.: bytes moved and kernels as multiples of FP16's, estimated and not timed"


def csv_text(table: pd.DataFrame, float_format: str | None = None) -> str:
    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA_START, cell) else cell

    return table.map(guarded).to_csv(index=False, float_format=float_format, lineterminator="\n")


def accuracy_table(
    summary: Mapping[str, Mapping[str, Any]], engines: Mapping[str, Mapping[str, Any]]
) -> pd.DataFrame:
    rows = {name: {**engines.get(name, {}), **metrics} for name, metrics in summary.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("precision")
    for kind in ("graph", "engine"):
        if f"{kind}_bytes" in table:
            table[f"{kind}_mb"] = table[f"{kind}_bytes"] / 1e6
    measured = [column for column in COLUMNS if not column.startswith("estimated_")]
    return table.reindex(columns=[*measured, "samples", "runtime", *RELATIVE_COSTS])


def formatted(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """These columns as people read them, with a blank where there is no figure."""
    shown = pd.DataFrame(index=table.index)
    for column in columns:
        heading, style = COLUMNS[column]
        shown[heading] = ["" if pd.isna(value) else f"{value:{style}}" for value in table[column]]
    return shown


def shown_columns(table: pd.DataFrame) -> pd.DataFrame:
    whole = [name for name in table.dropna(axis="columns") if name in COLUMNS]
    # FP32 has no estimate, so these are never whole.
    estimated = [name for name in RELATIVE_COSTS if table[name].notna().any()]
    return formatted(table, [*map(str, whole), *estimated]).reset_index()


def footer(table: pd.DataFrame) -> str:
    return f"{table['samples'].iloc[0]:,} samples, run by {', '.join(table['runtime'].unique())}."


def table_text(table: pd.DataFrame) -> str:
    return f"{shown_columns(table).to_string(index=False)}\n\n{footer(table)}"


def class_table(
    tables: Mapping[tuple[str, str], pd.DataFrame], names: Sequence[str]
) -> pd.DataFrame:
    """Join the per-class tables of each (precision, runtime)."""
    table = pd.concat(dict(tables), names=["precision", "runtime"]).reset_index()
    by_label = dict(enumerate(names))
    table["name"] = [by_label.get(label, "") for label in table["class"]]
    return table
