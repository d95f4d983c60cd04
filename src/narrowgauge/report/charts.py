"""The geometry of the page's charts, in percent of their width and height."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from narrowgauge.evaluation.checks import sign_of_loss
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.tables import signed
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics, TensorStatistics

BARS = 64
LAYERS_SHOWN = 6


def changes(judgement: Judgement) -> list[dict[str, Any]]:
    """Each change of the main metric, its interval and its limit, on the metric's own axis."""
    metric = judgement.run.metric if judgement.run else None
    checks = [each for each in judgement.checks if each.change and each.change.metric == metric]
    if metric is None or not checks:
        return []
    sign = sign_of_loss(metric)
    ends = [0, *(sign * end for each in checks for end in (each.low, each.high, each.limit))]
    start = min(ends)
    span = max(ends) - start or 1
    return [
        {
            "check": check,
            "limit_text": signed(sign * check.limit, check.telling_style),
            "sign": sign,
        }
        | {
            name: 20 + 60 * (sign * getattr(check, name, 0) - start) / span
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
