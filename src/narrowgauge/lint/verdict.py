"""What to mend in a Q/DQ graph, and an estimate of its cost beside FP16."""

from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import name_of
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.lint import checks
from narrowgauge.lint.baseline import in_fp16
from narrowgauge.lint.dla import DlaVerdict, lint_for_dla
from narrowgauge.lint.findings import ExpectedFloat, Finding
from narrowgauge.lint.floats import sorted_floats
from narrowgauge.lint.fusion import fold_pads
from narrowgauge.lint.kernels import Role, bytes_moved, launches
from narrowgauge.lint.planner import Planner
from narrowgauge.lint.prepare import precision_of, prepared
from narrowgauge.lint.rtx import RtxPlanner
from narrowgauge.models.shapes import input_shapes
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.placement.fp8 import ForFp8

# Rules of thumb. NVIDIA's ResNet-18 with float skips is beyond both, and is no faster than FP16.
MOST_RELATIVE_BYTES = 0.85
MOST_RELATIVE_KERNELS = 1.25
_PLANNERS: dict[TunedFor, type[Planner]] = {
    "tensorrt": Planner,
    "tensorrt_rtx": RtxPlanner,
}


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
    precision = precision_of(graph)
    placement = PLACEMENTS[tuned_for]
    fp16_graph = in_fp16(model).graph
    fold_pads(graph)
    foldable_pads = fold_pads(fp16_graph)
    planner = _PLANNERS[tuned_for]
    kernels = planner(graph, precision).kernels()
    fp16_kernels = planner(fp16_graph, precision).kernels()
    if not bytes_moved(fp16_kernels):
        raise NarrowgaugeError("The graph computes nothing from its inputs, so it has no cost.")

    findings, expected = sorted_floats(kernels, planner is RtxPlanner, precision)
    # A Pad that is named for its float tensors need not be named again for its kernel.
    named = {(each.node, each.kind) for each in findings}
    extra = checks.extra_kernels(kernels, fp16_kernels, foldable_pads)
    findings += [each for each in extra if (each.node, each.kind) not in named]
    findings += checks.broken_rules(graph)
    placement = ForFp8(placement) if precision == "fp8" else placement
    findings += checks.layer_faults(graph, kernels, placement, precision)
    findings += checks.unfused_attention(graph, precision)
    findings += checks.fp32_remainder(graph, kernels)
    return LintVerdict(
        tuned_for=tuned_for,
        precision=precision,
        input_shapes=input_shapes(model, batch, size),
        findings=tuple(sorted(findings, key=lambda each: -each.bytes)),
        expected_floats=tuple(expected),
        layers=tuple(
            LayerTypes(name_of(each.node), each.is_int8, all(t.is_int8 for t in each.writes))
            for each in kernels
            if each.role is Role.LAYER
        ),
        kernels=launches(kernels),
        bytes_moved=bytes_moved(kernels),
        fp16_kernels=launches(fp16_kernels),
        fp16_bytes_moved=bytes_moved(fp16_kernels),
    )
