"""`metrics/frontier.csv`, the candidates that `tune` tried, and the page's plot of them."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import pydantic
from annotated_types import Gt, MinLen

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.evaluation.tables import csv_text

Positive = Annotated[float, Gt(0)]
_MARGIN = 8  # in percent of the plot


@dataclass(frozen=True, kw_only=True)
class FrontierRow:
    candidate: str
    chosen: bool
    passes: bool
    int8_layers: int
    fp8_layers: int
    fp16_layers: int
    techniques: str = ""
    latency_ms: Positive | None = None
    speedup: Positive | None = None
    speedup_low: Positive | None = None
    speedup_high: Positive | None = None
    estimated_relative_bytes: Positive | None = None
    timed_by: str
    device: str
    measure: str  # what the next four are of
    value: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float
    error: float | None = None  # by the task's own measure
    samples: int
    runtime: str = ""
    graph: str

    @property
    def relative_cost(self) -> float | None:
        return 1 / self.speedup if self.speedup else self.estimated_relative_bytes


def frontier_csv(rows: Sequence[FrontierRow]) -> str:
    return csv_text(pd.DataFrame(list(map(asdict, rows))), "%.5g")


def read_frontier(path: Path) -> list[FrontierRow]:
    rows = csv.DictReader(io.StringIO(read_text(path)))
    filled = [{key: cell for key, cell in row.items() if cell} for row in rows]
    try:
        kind = Annotated[list[FrontierRow], MinLen(1)]
        found: list[FrontierRow] = pydantic.TypeAdapter(kind).validate_python(filled)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise NarrowgaugeError(
            f"{path} is not as `narrowgauge tune` wrote it ({first['loc'][-1:] or 'no rows'}: "
            f"{first['msg']}). Restore it, or delete it to go without its plot."
        ) from error
    return found


@dataclass(frozen=True)
class _Axis:
    least: float
    most: float

    @classmethod
    def over(cls, values: Collection[float | None]) -> "_Axis":
        known = [each for each in values if each is not None]
        return cls(min(known), max(known))

    def place(self, value: float) -> float:
        share = (value - self.least) / (self.most - self.least) if self.most > self.least else 0.5
        return round(_MARGIN + (100 - 2 * _MARGIN) * share, 2)


def frontier_plot(rows: Sequence[FrontierRow], graphs: Collection[str]) -> dict[str, Any]:
    """Its geometry in percent, with better accuracy higher up. `graphs` are the run's hashes."""
    first = rows[0]
    across = _Axis.over([1, *(row.relative_cost for row in rows)])
    down = _Axis.over(
        [first.limit, *(end for row in rows for end in (row.value, row.low, row.high))]
    )
    is_a_gain = first.measure == "agreement"

    def height(value: float) -> float:
        return 100 - down.place(value) if is_a_gain else down.place(value)

    points = [
        {"row": row, "x": across.place(row.relative_cost), "y": height(row.value)}
        | {"ends": [height(end) for end in (row.low, row.high) if end is not None]}
        for row in sorted(rows, key=lambda row: row.chosen)
        if row.relative_cost is not None and row.value is not None
    ]
    return {
        "rows": rows,
        "first": first,
        "is_estimate": first.latency_ms is None,
        "is_current": any(row.chosen and row.graph in graphs for row in rows),
        "points": points,
        "limit": height(first.limit),
        "x_ticks": {each: across.place(each) for each in (across.least, across.most)},
        "y_ticks": {each: height(each) for each in (down.least, down.most)},
    }
