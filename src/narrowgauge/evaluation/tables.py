"""The tables that people and `dvc plots` read."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from narrowgauge.evaluation.layer_table import as_text

# Each column's heading and number format on a terminal.
_COLUMNS = {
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
}


def accuracy_table(
    summary: Mapping[str, Mapping[str, Any]], engines: Mapping[str, Mapping[str, Any]]
) -> pd.DataFrame:
    rows = {name: {**engines.get(name, {}), **metrics} for name, metrics in summary.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("precision")
    for kind in ("graph", "engine"):
        if f"{kind}_bytes" in table:
            table[f"{kind}_mb"] = table[f"{kind}_bytes"] / 1e6
    return table.reindex(columns=[*_COLUMNS, "samples", "runtime"])


def table_text(table: pd.DataFrame) -> str:
    shown = pd.DataFrame(
        {
            heading: table[column].map(f"{{:{style}}}".format)
            for column, (heading, style) in _COLUMNS.items()
            if table[column].notna().all()
        }
    )
    runtimes = ", ".join(table["runtime"].unique())
    footer = f"{table['samples'].iloc[0]:,} samples, run by {runtimes}."
    return f"{shown.reset_index().to_string(index=False)}\n\n{footer}"


def class_table(
    tables: Mapping[tuple[str, str], pd.DataFrame], names: Sequence[str]
) -> pd.DataFrame:
    """Join the per-class tables of each (precision, runtime)."""
    table = pd.concat(dict(tables), names=["precision", "runtime"]).reset_index()
    table["name"] = as_text(table["class"].map(dict(enumerate(names))).fillna(""))
    return table
