"""Making one model's plans, and the scheme and the graph of each."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import onnx_ir as ir

from narrowgauge.backends.graph_rules import rule_faults
from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds
from narrowgauge.common.graphs import FP8_OPSET, name_of, with_opset
from narrowgauge.cost.estimated import EstimatedCosts
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.task import Truth
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.fp16 import HALF_SCALES_OPSET, LARGEST_HALF, to_fp16
from narrowgauge.quantize.number_formats import FP8, INT8, NumberFormat
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.paired_outputs import with_readers_of_outputs
from narrowgauge.quantize.plain import plain_scheme
from narrowgauge.quantize.plan import Plan, make_plan, plan_warnings
from narrowgauge.quantize.qdq import insert_qdq
from narrowgauge.quantize.ranges import Calibration, Max, Mse, RangeMethod
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.split import fitted_and_unseen, fitted_count
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.tuned import ATTENTION, EXTRA_NODES, FUSED_NODES
from narrowgauge.quantize.unusual import unusual_samples, unusual_warnings, usual_rows
from narrowgauge.quantize.wider import fp16_graph, without_pairs_at

log = logging.getLogger(__name__)
# A few borderline samples make most of a KL divergence, so more are checked where they are small.
LEAST_CHECKED = 24
CHECKED_VALUES = 2**20
LEAST_FOR_AUTO = 8
# The fit gains less in FP8, and on a few samples chance moves a KL divergence by more than that.
_CHANCE_IN_FP8 = 3


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    scheme: Scheme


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


@dataclass(frozen=True)
class Planning:
    """The float model as one kind of graph needs it, with all that its plans share."""

    model: ir.Model
    statistics: Statistics
    placement: Placement
    known_tensors: Collection[str]
    costs: EstimatedCosts

    def plan(self, options: Int8Options, number_format: NumberFormat) -> Plan:
        known = self.known_tensors
        return make_plan(self.model, options, self.placement, known, number_format, self.costs)


@dataclass(frozen=True, kw_only=True)
class Quantizer:
    """`samples` are the calibration samples, and `truth` has their names and labels."""

    model: ir.Model
    statistics: Statistics
    samples: Feeds
    method: Calibration
    options: Int8Options
    placement: Placement
    decoding: Decoding
    truth: Truth
    is_searched: bool = False  # if so, the fit leaves more samples to judge by
    # By the graph's precision: the nodes that are held in a wider type, and that type.
    wider: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def _planning_for(self, model: ir.Model, placement: Placement) -> Planning:
        statistics = self.statistics
        if placement.is_implicit:
            model, statistics = with_readers_of_outputs(model, statistics)
        known = _with_a_range(statistics, self.method)
        costs = EstimatedCosts(model, placement.linted_as)
        return Planning(model, statistics, placement, known, costs)

    @cached_property
    def _for_int8(self) -> Planning:
        return self._planning_for(self.model, self.placement)

    @cached_property
    def _for_fp8(self) -> Planning:
        placement = ForTensorRT() if self.placement.is_implicit else self.placement  # DLA has none
        return self._planning_for(with_opset(self.model, FP8_OPSET), placement)

    def planning(self, number_format: NumberFormat) -> Planning:
        return self._for_fp8 if number_format.is_floating else self._for_int8

    @cached_property
    def split(self) -> tuple[Sequence[int], Sequence[int]]:
        """The rows that `auto` fits on, and the others."""
        fits = isinstance(self.method, Auto) and len(self.samples) >= LEAST_FOR_AUTO
        count = fitted_count(len(self.samples), is_searched=self.is_searched) if fits else 0
        return fitted_and_unseen(self.truth.manifest, count)

    @cached_property
    def allowed_layers(self) -> set[str]:
        """Those that may be quantised at all, however little it pays."""
        options = replace(self.options, extra_nodes=True)
        return {layer.name for layer in self._for_int8.plan(options, INT8).layers}

    def compared_on(self, rows: Sequence[int]) -> Comparison:
        return Comparison(self.model, self.samples, list(rows), self.decoding, self.truth)

    @cached_property
    def _checked_on(self) -> Callable[[tuple[int, ...]], Comparison]:
        """The fits of one search are checked on the same rows, so the float model runs once."""
        return lru_cache(maxsize=1)(self.compared_on)

    def default_plan(self, number_format: NumberFormat) -> Plan:
        plan = self.planning(number_format).plan(self.options, number_format)
        return without_pairs_at(plan, self.wider.get(number_format.name, {}))

    def plan_of(self, layers: Mapping[str, str], techniques: Collection[str] = ()) -> Plan:
        """The plan with these layers' precisions. Others, and the excluded, stay float."""
        number_format = FP8 if FP8.name in layers.values() else INT8
        options = replace(
            self.options,
            ignore_cost=True,
            extra_nodes=self.options.extra_nodes or EXTRA_NODES in techniques,
            attention=True if ATTENTION in techniques else self.options.attention,
        )
        plan = self.planning(number_format).plan(options, number_format)
        if FUSED_NODES in techniques:
            plan = replace(plan, runtime=copy(plan.runtime))
            vars(plan.runtime)["least_saving"] = 0.0  # a class's constant, and no setting
        every_layer = {layer.name: "fp16" for layer in weighted_layers(plan.model.graph)}
        excluded = dict.fromkeys(every_layer.keys() - self.allowed_layers, "fp16")
        plan = plan.with_precisions(every_layer | dict(layers) | excluded)
        return without_pairs_at(plan, self.wider.get(number_format.name, {}))

    def _auto_scheme(
        self, plan: Plan, statistics: Statistics, method: Auto, checking: Sequence[int]
    ) -> Scheme:
        """The fit, unless `mse` clearly beats it on samples that it has not seen."""
        from narrowgauge.quantize.auto.fit import fit

        plain = plain_scheme(plan, statistics, Mse())
        is_fp8 = all(each.is_floating for each in plan.formats.values())
        fitted, _ = self.split
        if not fitted:
            reason = f"it needs at least {LEAST_FOR_AUTO} calibration samples"
        else:
            scheme = fit(plan, statistics, plain, self.samples, fitted, method)
            checked = max(LEAST_CHECKED, CHECKED_VALUES // self.samples.values_per_sample())
            rows = usual_rows(statistics, plain.grids, checking)[-checked:]
            comparison = self._checked_on(tuple(rows))
            ours, theirs = (
                comparison.error(Session(insert_qdq(plan, each)).run_all)
                for each in (scheme, plain)
            )
            log.info("error on %d unseen samples: auto %.3g, mse %.3g", len(rows), ours, theirs)
            # The fit nearly always wins on many samples, so a loss by chance on a few is no proof.
            chance = _CHANCE_IN_FP8 if is_fp8 else 1 + 1 / math.sqrt(len(rows))
            if ours < theirs * chance:
                return scheme
            reason = f"that did better on {len(rows)} samples that the fit had not seen"
        used = "plain rounding for FP8" if is_fp8 else "plain mse"
        return replace(plain, warnings=(f"calibration=auto used {used}, since {reason}.",))

    def _scheme(
        self, plan: Plan, number_format: NumberFormat, checking: Sequence[int] | None
    ) -> Scheme:
        statistics = self.planning(number_format).statistics
        method = self.method
        _require_finite_inputs(plan, statistics)
        if isinstance(method, Auto) and plan.formats:
            scheme = self._auto_scheme(plan, statistics, method, checking or self.split[1])
        else:
            scheme = plain_scheme(plan, statistics, method)
        warnings = [*plan_warnings(plan, number_format), *scheme.warnings]
        if isinstance(method, RangeMethod) and not number_format.is_floating:
            unusual = unusual_samples(statistics, scheme.grids)
            warnings += unusual_warnings(unusual, sets_ranges=isinstance(method, Max))
        return replace(scheme, warnings=tuple(warnings))

    def quantized(
        self, plan: Plan, number_format: NumberFormat, checking: Sequence[int] | None = None
    ) -> Quantized:
        """The plan's graph, for the precision `number_format`.

        `auto` is checked against `mse` on the rows `checking`, or else on all that it has not seen.
        """
        planning = self.planning(number_format)
        scheme = self._scheme(plan, number_format, checking)
        wider = self.wider.get(number_format.name, {})
        if self.is_searched or wider:
            usual = (layer.name for layer in planning.plan(self.options, number_format).layers)
            kept = (name for name in usual if name not in scheme.layers)
            scheme = replace(scheme, kept_in_fp16=tuple(n for n in kept if wider.get(n) != "fp32"))
        model = insert_qdq(plan, scheme)
        if plan.is_half:
            model = fp16_graph(with_opset(model, HALF_SCALES_OPSET), planning.statistics, wider)
        elif scheme.kept_in_fp16 and not plan.runtime.is_implicit:  # there, the builder converts
            model = to_fp16(model, planning.statistics, only=scheme.kept_in_fp16)
        if faults := rule_faults(model.graph, is_implicit=plan.runtime.is_implicit):
            listing = "".join(f"\n  {fault}" for fault in faults)
            raise NarrowgaugeError(
                f"The {number_format.name.upper()} graph breaks TensorRT's rules:{listing}\nLeave "
                "these layers in float with calibration.exclude."
            )
        return Quantized(model, scheme)

    def in_fp16(self) -> ir.Model:
        return fp16_graph(self.model, self.statistics, self.wider.get("fp16", {}))
