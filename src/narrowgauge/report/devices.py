"""The page's account of each device: its times, its conditions, and where the time goes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from narrowgauge.evaluation.result import EngineTime
from narrowgauge.evaluation.results import LayerTime, Results

_TIMED_WITH = {
    "cuda_graph": "a CUDA graph",
    "plain_launches": "plain launches",
    "wall_clock": "the wall clock",
}


@dataclass(frozen=True)
class Profile:
    """One engine's layers, the slowest first."""

    precision: str
    layers: Sequence[LayerTime]

    @property
    def total_ms(self) -> float:
        return sum(each.ms for each in self.layers)

    def share(self, ms: float) -> float:
        return 100 * ms / (self.total_ms or 1)

    def ms_by_precision(self) -> dict[str, float]:
        if not any(each.layer_precision for each in self.layers):
            return {"all layers": self.total_ms}
        sums: dict[str, float] = defaultdict(float)
        for each in self.layers:
            sums[each.layer_precision or "precision not known"] += each.ms
        return sums


@dataclass(frozen=True)
class DeviceView:
    title: str
    is_current: bool  # whether the verdict's figures are this device's
    is_onnxruntime: bool
    figures: pd.DataFrame  # a column for each precision
    conditions: Mapping[str, str]
    profiles: Sequence[Profile]


def _figures(row: Mapping[str, Any], results: Results) -> dict[str, str]:
    def shown(key: str, style: str, per: float = 1) -> str:
        return f"{row[key] / per:{style}}" if isinstance(row.get(key), int | float) else ""

    timing = EngineTime.within(row)
    judged = [results.metric] if results.metric else results.metrics
    return {
        "ms a batch": shown("latency_median_ms", ".3f"),
        "99th percentile": shown("latency_p99_ms", ".3f"),
        "speed-up": timing.speedup_text() if timing else "",
        **{each.heading: shown(each.name, each.style) for each in judged},
        **{
            f"{each.heading}, against its graph": shown(f"graph_{each.name}", each.style)
            for each in results.metrics
        },
        "memory MB": shown("device_memory_bytes", ".1f", 1e6),
        "engine MB": shown("engine_bytes", ".2f", 1e6),
    }


def _conditions(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Each once, or for each precision where they differ."""
    found = {}
    for key in ("runtime", "batch", "timed_with", "power_mode", "clocks", "graph"):
        texts = {
            row["precision"]: _TIMED_WITH.get(row[key], str(row[key]))
            for row in rows
            if row.get(key)
        }
        if len(set(texts.values())) > 1:
            texts = {name: f"{name}: {text}" for name, text in texts.items()}
        if texts:
            found[key.replace("_", " ")] = "; ".join(dict.fromkeys(texts.values()))
    return found


def _view(rows: Sequence[Mapping[str, Any]], results: Results) -> DeviceView:
    first = rows[0]
    device, timed_by = first["device"], first.get("timed_by")
    timing = EngineTime.within(first)
    layers = defaultdict(list)
    for each in sorted(results.layer_times, key=lambda each: -each.ms):
        # One device may have been measured with two runtimes.
        if each.device == device and (not timed_by or each.runtime.split(" ")[0] == timed_by):
            layers[each.precision].append(each)
    figures = pd.DataFrame({row["precision"]: _figures(row, results) for row in rows})
    return DeviceView(
        title=timing.source if timing else device,
        is_current=any(
            (each.get("device"), each.get("timed_by")) == (device, timed_by)
            for each in results.engines.values()
        ),
        is_onnxruntime=timed_by == "onnxruntime",
        figures=figures[figures.any(axis="columns")].rename_axis("").reset_index(),
        conditions=_conditions(rows),
        profiles=[Profile(name, layers[name]) for name in map(str, figures) if name in layers],
    )


def device_views(results: Results) -> list[DeviceView]:
    """The device that the verdict rests on comes first."""
    rows = defaultdict(list)
    for row in results.devices:
        rows[row["device"], row.get("timed_by")].append(row)
    views = (_view(each, results) for each in rows.values())
    return sorted(views, key=lambda view: not view.is_current)
