"""`metrics/layers.csv`: the layers, by the error that each causes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

COLUMNS = [
    "layer",
    "type",
    "precision",
    "error",
    "snr_db",
    "range_low",
    "range_high",
    "clipped_percent",
    "multiply_accumulates",
    "techniques",
    "samples",
    "runtime",
]


def as_text(names: "pd.Series[Any]") -> "pd.Series[str]":
    """A spreadsheet would run a name such as =A1 as a formula."""
    return names.astype(str).str.replace(r"^(?=[-=+@\t\r])", "'", regex=True)


def layers_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    table = pd.DataFrame(list(rows), columns=COLUMNS)
    table = table.sort_values("error", ascending=False, kind="stable")
    table["layer"] = as_text(table["layer"])
    return table.to_csv(index=False, float_format="%.4g", lineterminator="\n")
