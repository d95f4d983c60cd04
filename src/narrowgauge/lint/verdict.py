"""What to mend in a Q/DQ graph, and an estimate of its cost beside FP16."""

from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import name_of
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.cost.baseline import in_fp16
from narrowgauge.cost.estimated import bytes_moved, predicted_kernels
from narrowgauge.cost.fusion import fold_pads
from narrowgauge.cost.kernels import Role
from narrowgauge.lint import checks
from narrowgauge.lint.dla import DlaVerdict, lint_for_dla
from narrowgauge.lint.findings import ExpectedFloat, Finding
from narrowgauge.lint.floats import sorted_floats
from narrowgauge.lint.prepare import precisions_in, prepared
from narrowgauge.models.shapes import input_shapes
from narrowgauge.placement.choices import PLACEMENTS

# Rules of thumb. NVIDIA's ResNet-18 with float skips is beyond both, and is no faster than FP16.
MOST_RELATIVE_BYTES = 0.85
MOST_RELATIVE_KERNELS = 1.25


@dataclass(frozen=True)
class LayerTypes:
    """What a convolution or a matrix product is predicted to do."""

    node: str
    runs_in_int8: bool
    writes_int8: bool


@dataclass(frozen=True)
class LintVerdict:
    tuned_for: TunedFor
    precision: str
    input_shapes: dict[str, tuple[int, ...]]  # which the bytes are counted for
    findings: tuple[Finding, ...]  # the largest first
    expected_floats: tuple[ExpectedFloat, ...]
    layers: tuple[LayerTypes, ...]
    kernels: int
    bytes_moved: int
    fp16_kernels: int
    fp16_bytes_moved: int

    @property
    def relative_kernels(self) -> float:
        return self.kernels / self.fp16_kernels

    @property
    def relative_bytes(self) -> float:
        return self.bytes_moved / self.fp16_bytes_moved

    @property
    def breaks_rules(self) -> bool:
        return any(each.kind == "broken_rule" for each in self.findings)

    @property
    def is_likely_faster(self) -> bool:
        return (
            not self.breaks_rules
            and self.relative_bytes <= MOST_RELATIVE_BYTES
            and self.relative_kernels <= MOST_RELATIVE_KERNELS
        )


def lint_for(
    model: ir.Model, tuned_for: TunedFor, batch: int = 8, size: int = 224
) -> LintVerdict | DlaVerdict:
    if tuned_for == "dla":
        return lint_for_dla(model, batch, size)
    return lint(model, tuned_for, batch, size)


def lint(model: ir.Model, tuned_for: TunedFor, batch: int = 8, size: int = 224) -> LintVerdict:
    """Judge a graph for a GPU, and leave it as it is. `batch` and `size` fill dynamic axes."""
    model = prepared(model, batch, size)
    graph = model.graph
    precisions = precisions_in(graph) or ["fp16"]
    fp16_graph = in_fp16(model).graph
    fold_pads(graph)
    foldable_pads = fold_pads(fp16_graph)
    kernels = predicted_kernels(graph, tuned_for)
    fp16_kernels = predicted_kernels(fp16_graph, tuned_for)
    cost = bytes_moved(kernels)
    fp16_cost = bytes_moved(fp16_kernels)
    if not fp16_cost.total:
        raise NarrowgaugeError("The graph computes nothing from its inputs, so it has no cost.")

    findings, expected = sorted_floats(kernels, tuned_for == "tensorrt_rtx", "fp8" in precisions)
    # A Pad that is named for its float tensors need not be named again for its kernel.
    named = {(each.node, each.kind) for each in findings}
    extra = checks.extra_kernels(kernels, fp16_kernels, foldable_pads)
    findings += [each for each in extra if (each.node, each.kind) not in named]
    findings += checks.broken_rules(graph)
    findings += checks.layer_faults(graph, kernels, PLACEMENTS[tuned_for], precisions[0])
    findings += checks.unfused_attention(graph)
    findings += checks.gelu_faults(graph, kernels)
    findings += checks.fp32_remainder(graph, kernels)
    return LintVerdict(
        tuned_for=tuned_for,
        precision="+".join(precisions),
        input_shapes=input_shapes(model, batch, size),
        findings=tuple(sorted(findings, key=lambda each: -each.bytes)),
        expected_floats=tuple(expected),
        layers=tuple(
            LayerTypes(name_of(each.node), each.is_int8, all(t.is_int8 for t in each.writes))
            for each in kernels
            if each.role is Role.LAYER
        ),
        kernels=len(cost.kernels),
        bytes_moved=round(cost.total),
        fp16_kernels=len(fp16_cost.kernels),
        fp16_bytes_moved=round(fp16_cost.total),
    )
