"""`metrics/layers.csv`: the layers, by the error that each causes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from narrowgauge.evaluation.tables import FORMULA_START, csv_text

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
    "error_is_estimate",
]


def layers_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    table = pd.DataFrame(list(rows), columns=COLUMNS)
    return csv_text(table.sort_values("error", ascending=False, kind="stable"), "%.4g")


def read_layers(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype={"layer": str}, keep_default_na=False, na_values=[""])
    return table.assign(layer=table["layer"].str.replace(f"^'(?={FORMULA_START})", "", regex=True))
