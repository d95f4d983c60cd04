"""Whether INT8 beats FP16: by lint's estimate, and by the clock where engines were timed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from narrowgauge.common.setting_types import TunedFor

ByPrecision = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Cost:
    """The estimated cost of one run's INT8 graph. The ratios are to FP16's."""

    run: str
    tuned_for: str
    batch: int
    estimated_relative_bytes: float
    estimated_relative_kernels: float
    lint_findings: int


def estimated_cost(run: str, summary: ByPrecision) -> Cost | None:
    """The run's estimated cost, unless it has no INT8, or lint did not judge it."""
    try:
        int8 = summary["int8"]
        return Cost(
            run,
            str(int8["tuned_for"]),
            int(int8["estimated_at_batch"]),
            float(int8["estimated_relative_bytes"]),
            float(int8["estimated_relative_kernels"]),
            int(int8["lint_findings"]),
        )
    except (KeyError, TypeError, ValueError):
        return None


def _other_builder(int8: Mapping[str, Any]) -> str | None:
    """The runtime that built the engine, if the graph could have been tuned for it and was not."""
    builder = str(int8.get("builder")).partition(" ")[0]
    is_other = builder in get_args(TunedFor) and builder != int8.get("tuned_for", builder)
    return builder if is_other else None


def builder_notes(summary: ByPrecision) -> list[str]:
    int8 = summary.get("int8", {})
    if (builder := _other_builder(int8)) is None:
        return []
    return [
        f"The engines were built by {builder}, but tuned_for is {int8['tuned_for']}, so they may "
        f"be slower and larger than they need be. To deploy on {builder}, set tuned_for={builder}."
    ]


def speed_warnings(summary: ByPrecision, engines: ByPrecision) -> list[str]:
    int8 = summary.get("int8", {})
    warnings = []
    ours, theirs = (engines.get(name, {}).get("latency_median_ms") for name in ("int8", "fp16"))
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        if ours >= theirs:
            warnings.append(
                f"INT8 does not beat FP16 on this GPU: {ours:.3f} ms a batch against "
                f"{theirs:.3f}, timed by {int8.get('runtime')}."
            )
        if not _other_builder(int8):
            return warnings  # the clock has settled what the estimate could only suggest
    if (cost := estimated_cost("", summary)) and int8.get("estimated_faster") is False:
        warnings.append(
            f"INT8 is unlikely to beat FP16 on {cost.tuned_for}: by estimate, it moves "
            f"{cost.estimated_relative_bytes:.2f} times the bytes in "
            f"{cost.estimated_relative_kernels:.2f} times the kernels. Time both before you deploy."
        )
    return warnings
