"""Whether INT8 and FP8 beat FP16: by lint's estimate, and by the clock where engines were timed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from narrowgauge.common.precisions import QUANTIZED

ByPrecision = Mapping[str, Mapping[str, Any]]
_GPU_RUNTIMES = ("tensorrt", "tensorrt_rtx")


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


def _other_builder(figures: Mapping[str, Any]) -> str | None:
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
    if (builder := _other_builder(int8)) is None:
        return []
    return [
        f"The engines were built by {builder}, but tuned_for is {int8['tuned_for']}, so they may "
        f"be slower and larger than they need be. To deploy on {builder}, set tuned_for={builder}."
    ]


def _speed_warnings(precision: str, summary: ByPrecision, engines: ByPrecision) -> Iterator[str]:
    figures = summary.get(precision, {})
    title = precision.upper()
    ours, theirs = (engines.get(name, {}).get("latency_median_ms") for name in (precision, "fp16"))
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        if ours >= theirs:
            yield (
                f"{title} does not beat FP16 on this GPU: {ours:.3f} ms a batch against "
                f"{theirs:.3f}, timed by {figures.get('runtime')}."
            )
        if not _other_builder(figures):
            return  # the clock has settled what the estimate could only suggest
    if (cost := estimated_cost("", summary, precision)) and figures.get(
        "estimated_faster"
    ) is False:
        yield (
            f"{title} is unlikely to beat FP16 on {cost.tuned_for}: by estimate, it moves "
            f"{cost.estimated_relative_bytes:.2f} times the bytes in "
            f"{cost.estimated_relative_kernels:.2f} times the kernels. Time both before you deploy."
        )


def speed_warnings(summary: ByPrecision, engines: ByPrecision) -> list[str]:
    return [warning for each in QUANTIZED for warning in _speed_warnings(each, summary, engines)]
