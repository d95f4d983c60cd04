"""What an engine's layers really got, set against what its graph asked for."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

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
