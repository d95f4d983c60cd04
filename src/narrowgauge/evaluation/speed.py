"""Whether INT8 and FP8 beat FP16: by the clock where engines were timed, and by lint's estimate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from narrowgauge.evaluation.results import Results
from narrowgauge.lint.verdict import MOST_RELATIVE_BYTES, MOST_RELATIVE_KERNELS

ByPrecision = Mapping[str, Mapping[str, Any]]
_GPU_RUNTIMES = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
_RUNTIMES = {**_GPU_RUNTIMES, "onnxruntime": "ONNX Runtime"}
HOW_TO_MEASURE = (
    "To measure it on your device, set device=ssh and device.host; or take the folder of "
    "`narrowgauge export --with-evaluation` there, run `check.py --save`, and give that file to "
    "`narrowgauge attach`."
)


@dataclass(frozen=True)
class Timing:
    """One engine's measured time. The speed-up is over FP16, if that was timed beside it."""

    run: str
    precision: str
    device: str
    timed_by: str
    is_other_runtime: bool  # than the project's backend, for which it then says nothing
    batch: int
    latency_median_ms: float
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None

    @property
    def runtime(self) -> str:
        return _RUNTIMES.get(self.timed_by, self.timed_by)

    @property
    def source(self) -> str:
        return f"{self.runtime} on {self.device}" if self.device else self.runtime

    @property
    def beats_fp16(self) -> bool:
        return self.speedup_low is not None and self.speedup_low > 1

    def speedup_text(self, interval_title: str = "") -> str:
        if self.speedup is None:
            return ""
        if self.speedup_low == self.speedup_high:
            return f"{self.speedup:.2f}"
        interval = f"{interval_title}{self.speedup_low:.2f} to {self.speedup_high:.2f}"
        return f"{self.speedup:.2f} ({interval})"


def timing_in(row: Mapping[str, Any], precision: str, run: str = "") -> Timing | None:
    """The timing in a row of `Results.engines` or `Results.devices`, if it has one."""
    try:
        speedups = [row.get(f"speedup{end}") for end in ("", "_low", "_high")]
        speedup, low, high = (None if None in speedups else float(x or 0) for x in speedups)
        return Timing(
            run=run,
            precision=precision,
            device=str(row.get("device", "")),
            timed_by=str(row.get("timed_by") or row["runtime"]),
            is_other_runtime=bool(row.get("is_other_runtime")),
            batch=int(row["batch"]),
            latency_median_ms=float(row["latency_median_ms"]),
            speedup=speedup,
            speedup_low=low,
            speedup_high=high,
        )
    except (KeyError, TypeError, ValueError):
        return None


def timings(run: Results) -> dict[str, Timing]:
    found = (timing_in(row, precision, run.name) for precision, row in run.engines.items())
    return {each.precision: each for each in found if each}


def times_text(timed: Mapping[str, Timing]) -> str:
    return ", ".join(f"{t.latency_median_ms:.3f} ms in {name.upper()}" for name, t in timed.items())


def deciding_timings(run: Results) -> dict[str, Timing]:
    """Those of the runtime that the project ships on."""
    return {name: each for name, each in timings(run).items() if not each.is_other_runtime}


@dataclass(frozen=True)
class Cost:
    """The estimated cost of one quantised graph of a run. The ratios are to FP16's."""

    run: str
    tuned_for: str
    batch: int
    estimated_relative_bytes: float
    estimated_relative_kernels: float
    lint_findings: int
    precision: str = "int8"


def estimated_cost(run: str, summary: ByPrecision, precision: str = "int8") -> Cost | None:
    """A precision's estimated cost, unless the run lacks it, or lint did not judge it."""
    try:
        figures = summary[precision]
        return Cost(
            run,
            str(figures["tuned_for"]),
            int(figures["estimated_at_batch"]),
            float(figures["estimated_relative_bytes"]),
            float(figures["estimated_relative_kernels"]),
            int(figures["lint_findings"]),
            precision,
        )
    except (KeyError, TypeError, ValueError):
        return None


def outlook(summary: ByPrecision, precision: str) -> str | None:
    """What the estimate says of a quantised precision, and why."""
    if (cost := estimated_cost("", summary, precision)) is None:
        return None
    moved, kernels = cost.estimated_relative_bytes, cost.estimated_relative_kernels
    subject = f"By estimate, {precision.upper()} is"
    figures = f"it launches {kernels:.2f} times the kernels and moves {moved:.2f} times the bytes"
    if summary[precision].get("estimated_faster"):
        return f"{subject} likely to beat FP16 on {cost.tuned_for}: {figures}."
    needs = []
    if kernels > MOST_RELATIVE_KERNELS:
        needs.append(f"at most {MOST_RELATIVE_KERNELS} times the kernels")
    if moved > MOST_RELATIVE_BYTES:
        needs.append(f"at most {MOST_RELATIVE_BYTES} times the bytes")
    cause = f"{figures}, where a gain takes {' and '.join(needs)}"
    if not needs:
        cause = "its graph breaks a rule of TensorRT's"
    return f"{subject} unlikely to beat FP16 on {cost.tuned_for}: {cause}."


def other_builder(figures: Mapping[str, Any]) -> str | None:
    """The runtime that built the engine, if the graph could have been tuned for it and was not."""
    builder = str(figures.get("builder")).partition(" ")[0]
    tuned_for = figures.get("tuned_for")
    return builder if {builder, tuned_for} == set(_GPU_RUNTIMES) else None


def builder_notes(summary: ByPrecision) -> list[str]:
    int8 = summary.get("int8", {})
    if (off_dla := int8.get("nodes_off_dla")) is not None:
        return [
            f"DLA would leave {off_dla} of the graph's nodes to the GPU; the report names them. "
            "Engines are built for DLA only on a Jetson, with backend.dla_core."
        ]
    if (builder := other_builder(int8)) is None:
        return []
    return [
        f"The engines were built by {builder}, but tuned_for is {int8['tuned_for']}, so they may "
        f"be slower and larger than they need be. To deploy on {builder}, set tuned_for={builder}."
    ]
