"""The geometry of the page's charts, in percent of their width and height."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from narrowgauge.evaluation.gate import Judgement
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics, TensorStatistics

BARS = 64
LAYERS_SHOWN = 6


def drops(judgement: Judgement) -> list[dict[str, Any]]:
    """Each drop, its interval and its limit, on one axis."""
    every = [check for check in judgement.checks if check.measure.endswith("drop")]
    # Only the main metric's, since another has a unit of its own.
    checks = [check for check in every if check.measure == every[0].measure]
    ends = [0, *(end for check in checks for end in (check.low, check.high, check.limit))]
    start = min(ends)
    span = max(ends) - min(ends) or 1
    return [
        {"check": check}
        | {
            name: 10 + 80 * (getattr(check, name, 0) - start) / span
            for name in ("zero", "low", "value", "high", "limit")
        }
        for check in checks
    ]


def histogram(tensor: TensorStatistics, narrowest: float, widest: float) -> dict[str, Any]:
    """Magnitudes on a logarithmic count, and where the channels' ranges end among them."""
    top = max(tensor.peak, widest) * 1.02
    lower, upper = tensor.edges()
    counts = np.histogram((lower + upper) / 2, BARS, (0, top), weights=tensor.counts)[0]
    heights = np.log1p(counts) / np.log1p(counts.max())
    steps = "".join(f"V{100 - 96 * height:.1f}h{100 / BARS}" for height in heights)
    return {
        "path": f"M0 100{steps}V100z",
        "narrowest": 100 * narrowest / top,
        "widest": 100 * widest / top,
        "top": top,
    }


def worst_layers(
    ranked: pd.DataFrame, scheme: Scheme, statistics: Statistics
) -> list[Mapping[Any, Any]]:
    shown: list[Mapping[Any, Any]] = []
    measured = ranked[ranked["error_is_estimate"].eq(False)].dropna(subset="error")
    for row in measured.head(LAYERS_SHOWN).to_dict("records"):
        name = scheme.layers[row["layer"]].tensor
        shown.append(row | histogram(statistics.tensors[name], *scheme.grids[name].reaches()))
    return shown
