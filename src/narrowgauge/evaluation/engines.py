"""What an engine's layers really got, set against what its graph asked for."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

_COLUMNS = ["engine", "layer", "quantised", "precision", "multiply_accumulates", "evidence"]
Receipts = Mapping[str, Mapping[str, Any]]


def int8_share(precisions: Mapping[str, str], costs: Mapping[str, int]) -> float:
    in_int8 = sum(cost for name, cost in costs.items() if precisions.get(name) == "int8")
    return round(100 * in_int8 / (sum(costs.values()) or 1), 4)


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
