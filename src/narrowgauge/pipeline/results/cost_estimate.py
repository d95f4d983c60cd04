"""Lint's verdict on a project's quantised graphs, and the figures that the summary keeps."""

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.lint.dla import DlaVerdict
from narrowgauge.lint.verdict import LintVerdict, lint_for


@dataclass
class CostEstimate:
    """Each dict is by precision."""

    verdicts: dict[str, LintVerdict | DlaVerdict] = field(default_factory=dict)
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, precision: str, model: ir.Model, tuned_for: TunedFor, batch: int) -> None:
        """Add lint's estimate of a graph's cost, or a warning if it cannot judge the graph.

        `batch` holds unless the graph has its own. Accuracy is worth a report without a verdict.
        """
        if tuned_for == "dla" and precision != "int8":
            tuned_for = "tensorrt"  # the GPU beside it
        batch = fixed_batch(model.graph) or batch
        figures = self.figures[precision] = dict[str, Any](tuned_for=tuned_for)
        try:
            verdict = self.verdicts[precision] = lint_for(model, tuned_for, batch)
        except NarrowgaugeError as error:
            self.warnings.append(
                f"{precision.upper()}'s cost is not estimated, since lint cannot judge the graph: "
                f"{error}"
            )
            return
        if isinstance(verdict, DlaVerdict):
            figures["nodes_off_dla"] = verdict.nodes - verdict.nodes_on_dla
        else:
            figures |= _costs(verdict, verdict.kernels, verdict.bytes_moved)
            figures |= {"estimated_at_batch": batch, "estimated_faster": verdict.is_likely_faster}
            fp16 = _costs(verdict, verdict.fp16_kernels, verdict.fp16_bytes_moved)
            self.figures.setdefault("fp16", fp16)
        figures["lint_findings"] = len(verdict.findings)


def _costs(verdict: LintVerdict, kernels: int, bytes_moved: int) -> dict[str, Any]:
    return {
        "estimated_relative_bytes": round(bytes_moved / verdict.fp16_bytes_moved, 4),
        "estimated_relative_kernels": round(kernels / verdict.fp16_kernels, 4),
        "estimated_bytes_moved": bytes_moved,
        "estimated_kernels": kernels,
    }
