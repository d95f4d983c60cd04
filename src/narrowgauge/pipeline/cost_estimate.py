"""Lint's verdict on a project's own INT8 graph, and the figures that the summary keeps of it."""

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.lint.verdict import LintVerdict, lint


@dataclass(frozen=True)
class CostEstimate:
    verdict: LintVerdict | None = None
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)  # by precision
    warnings: tuple[str, ...] = ()


def _costs(verdict: LintVerdict, kernels: int, bytes_moved: int) -> dict[str, Any]:
    return {
        "estimated_relative_bytes": round(bytes_moved / verdict.fp16_bytes_moved, 4),
        "estimated_relative_kernels": round(kernels / verdict.fp16_kernels, 4),
        "estimated_bytes_moved": bytes_moved,
        "estimated_kernels": kernels,
    }


def estimate(model: ir.Model, tuned_for: TunedFor, batch: int) -> CostEstimate:
    """Lint's estimate of a graph's cost, or a warning if it cannot judge the graph.

    `batch` holds unless the graph has its own. Accuracy is worth a report without a verdict.
    """
    batch = fixed_batch(model.graph) or batch
    try:
        verdict = lint(model, tuned_for, batch=batch)
    except NarrowgaugeError as error:
        warning = f"INT8's cost is not estimated, since lint cannot judge the graph: {error}"
        return CostEstimate(figures={"int8": {"tuned_for": tuned_for}}, warnings=(warning,))
    int8 = {
        "tuned_for": tuned_for,
        **_costs(verdict, verdict.kernels, verdict.bytes_moved),
        "estimated_at_batch": batch,
        "estimated_faster": verdict.is_likely_faster,
        "lint_findings": len(verdict.findings),
    }
    fp16 = _costs(verdict, verdict.fp16_kernels, verdict.fp16_bytes_moved)
    return CostEstimate(verdict, {"fp16": fp16, "int8": int8})
