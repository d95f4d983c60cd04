"""From a float graph and its statistics to the INT8 or FP8 graph, by any method."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from narrowgauge.backends.graph_rules import rule_faults
from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds
from narrowgauge.common.graphs import FP8_OPSET, name_of, with_opset
from narrowgauge.cost.model import CostModel
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.task import Truth
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.budget import Budget
from narrowgauge.quantize.fp16 import HALF_SCALES_OPSET, LARGEST_HALF, to_fp16
from narrowgauge.quantize.number_formats import FP8, INT8, NumberFormat
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.paired_outputs import with_readers_of_outputs
from narrowgauge.quantize.plain import plain_scheme
from narrowgauge.quantize.plan import Plan, make_plan, plan_warnings
from narrowgauge.quantize.qdq import insert_qdq
from narrowgauge.quantize.ranges import Calibration, Max, Mse, RangeMethod
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.unusual import unusual_samples, unusual_warnings, usual_rows

log = logging.getLogger(__name__)
# A few borderline samples make most of a KL divergence, so more are checked where they are small.
LEAST_CHECKED = 24
CHECKED_VALUES = 2**20
LEAST_FOR_AUTO = 8
MOST_FOR_AUTO = 128
# The fit gains less in FP8, and on a few samples chance moves a KL divergence by more than that.
_CHANCE_IN_FP8 = 3


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    scheme: Scheme


def deployed_graph(plan: Plan, statistics: Statistics, scheme: Scheme) -> ir.Model:
    """The graph with the scheme's layers quantised, and the rest in the plan's float type."""
    quantized = insert_qdq(plan.without(scheme.kept_in_fp16), scheme)
    if plan.is_half:
        return to_fp16(with_opset(quantized, HALF_SCALES_OPSET), statistics)
    if scheme.kept_in_fp16 and not plan.runtime.is_implicit:  # there, the builder converts
        return to_fp16(quantized, statistics, only=scheme.kept_in_fp16)
    return quantized


def _auto_scheme(
    plan: Plan,
    statistics: Statistics,
    samples: Feeds,
    seen: int,
    unseen: Sequence[int],
    method: Auto,
    compared_on: Callable[[Sequence[int]], Comparison],
) -> Scheme:
    """Fit on the first samples, and keep the result only if it beats `mse` on `unseen` ones.

    The samples come in the order of a seeded draw, so both parts are a fair spread of them all.
    """
    from narrowgauge.quantize.auto.fit import fit

    plain = plain_scheme(plan, statistics, Mse())
    is_fp8 = all(each.is_floating for each in plan.formats.values())
    if not seen:
        reason = f"it needs at least {LEAST_FOR_AUTO} calibration samples"
    else:
        scheme = fit(plan, statistics, plain, samples, range(seen), method)
        checked = max(LEAST_CHECKED, CHECKED_VALUES // samples.values_per_sample())
        rows = usual_rows(statistics, plain.grids, unseen)[-checked:]
        comparison = compared_on(rows)
        ours, theirs = (
            comparison.error(Session(insert_qdq(plan, each)).run_all) for each in (scheme, plain)
        )
        log.info("error on %d unseen samples: auto %.3g, mse %.3g", len(rows), ours, theirs)
        if ours < theirs * (_CHANCE_IN_FP8 if is_fp8 else 1):
            return scheme
        reason = f"that did as well or better on {len(rows)} samples that the fit had not seen"
    used = "plain rounding for FP8" if is_fp8 else "plain mse"
    return replace(plain, warnings=(f"calibration=auto used {used}, since {reason}.",))


def _require_finite_inputs(plan: Plan, statistics: Statistics) -> None:
    """Elsewhere NaN and infinity may be meant, as in an attention mask."""
    for layer in plan.layers:
        if sample := statistics.not_finite.get(name := name_of(layer.activation)):
            raise NarrowgaugeError(
                f"The layer {layer.name!r} reads {name!r}, which holds NaN or infinity for the "
                f"calibration sample {sample}, and so has no range. Check that sample and the "
                "recipe's scale, mean and std; or name the layer in calibration.exclude."
            )


def _with_a_range(statistics: Statistics, method: Calibration) -> set[str]:
    # A mask's infinity, or the huge number that stands for it, leaves a tensor no useful range.
    huge = {name for name, each in statistics.tensors.items() if each.peak > LARGEST_HALF}
    return set(method.known_tensors(statistics)) - huge - statistics.not_finite.keys()


def quantize(
    model: ir.Model,
    statistics: Statistics,
    samples: Feeds,
    method: Calibration,
    *,
    options: Int8Options,
    placement: Placement,
    decoding: Decoding,
    truth: Truth,
    number_format: NumberFormat = INT8,
    layer_precisions: Mapping[str, str] | None = None,
    costs: CostModel | None = None,
) -> Quantized:
    """The quantised graph, and the scheme that it was made from.

    `samples` are the calibration samples, and `truth` has their names and labels. The plain
    methods read them only for a budget. `layer_precisions` overrides `number_format` for some
    layers, by name. `costs` replaces the estimate that placement and the budget ask.
    """
    layer_precisions = layer_precisions or {}
    if number_format.is_floating or FP8.name in layer_precisions.values():
        model = with_opset(model, FP8_OPSET)
        placement = ForTensorRT() if placement.is_implicit else placement  # DLA has no FP8
    if placement.is_implicit:
        model, statistics = with_readers_of_outputs(model, statistics)
    known = _with_a_range(statistics, method)
    plan = make_plan(model, options, placement, known, number_format, costs)
    plan = plan.with_precisions(layer_precisions) if layer_precisions else plan
    _require_finite_inputs(plan, statistics)
    graph_of = partial(deployed_graph, plan, statistics)
    compared_on = partial(Comparison, model, samples, decoding=decoding, truth=truth)
    seen = 0
    if isinstance(method, Auto) and len(samples) >= LEAST_FOR_AUTO:
        spare = len(samples) // (2 if options.has_budget else 4)
        seen = min(MOST_FOR_AUTO, len(samples) - spare)

    budget = None
    unseen: Sequence[int] = range(seen, len(samples))
    if options.has_budget and plan.formats:
        budget = Budget(plan, unseen, compared_on, graph_of)
        unseen = budget.rows  # it holds the others back
    if isinstance(method, Auto) and plan.formats:
        scheme = _auto_scheme(plan, statistics, samples, seen, unseen, method, compared_on)
        if budget and method.reconstruction and not budget.is_met_by(scheme):
            # Layers would go on making up for the errors of those that the budget takes out.
            independent = replace(method, reconstruction=False)
            scheme = _auto_scheme(plan, statistics, samples, seen, unseen, independent, compared_on)
    else:
        scheme = plain_scheme(plan, statistics, method)
    if isinstance(method, RangeMethod) and not number_format.is_floating:
        unusual = unusual_samples(statistics, scheme.grids)
        advice = unusual_warnings(unusual, sets_ranges=isinstance(method, Max))
        scheme = replace(scheme, warnings=(*scheme.warnings, *advice))
    scheme = replace(scheme, warnings=(*plan_warnings(plan, number_format), *scheme.warnings))
    if budget:
        scheme = budget.meet(scheme)
    for warning in scheme.warnings:
        log.warning("%s", warning)
    quantized = graph_of(scheme)
    if faults := rule_faults(quantized.graph, is_implicit=placement.is_implicit):
        listing = "".join(f"\n  {fault}" for fault in faults)
        raise NarrowgaugeError(
            f"The {number_format.name.upper()} graph breaks TensorRT's rules:{listing}\nLeave "
            "these layers in float with calibration.exclude."
        )
    return Quantized(quantized, scheme)
