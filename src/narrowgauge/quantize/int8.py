"""From a float graph and its statistics to the INT8 or FP8 graph, by any method."""

import logging
from dataclasses import replace

import onnx_ir as ir

from narrowgauge.common.feeds import Feeds
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Truth
from narrowgauge.placement.placement import Placement
from narrowgauge.quantize.budget import Budget
from narrowgauge.quantize.number_formats import INT8, NumberFormat
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.quantizer import Quantized, Quantizer
from narrowgauge.quantize.ranges import Calibration
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.tuned import TunedPlan

log = logging.getLogger(__name__)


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
    chosen: TunedPlan | None = None,
) -> Quantized:
    """The quantised graph, and the scheme that it was made from.

    `samples` are the calibration samples, and `truth` has their names and labels. The plain
    methods read them only for a budget.
    """
    quantizer = Quantizer(
        model=model,
        statistics=statistics,
        samples=samples,
        method=method,
        options=options,
        placement=placement,
        decoding=decoding,
        truth=truth,
    )
    return quantize_with(quantizer, number_format, chosen)


def quantize_with(
    quantizer: Quantizer, number_format: NumberFormat, chosen: TunedPlan | None
) -> Quantized:
    """By the plan that `tune` has chosen, or else by the default one and any budget."""
    options = quantizer.options
    quantizer = replace(quantizer, is_searched=bool(chosen) or options.has_budget)
    if chosen:
        if options.has_budget:
            log.warning("The budget under `calibration` is not used while there is a tuned.yaml.")
        made = quantizer.quantized(
            quantizer.plan_of(chosen.layers, chosen.techniques), number_format
        )
    elif (plan := quantizer.default_plan(number_format)).formats and options.has_budget:
        made = Budget(quantizer, number_format).met(plan)
    else:
        made = quantizer.quantized(plan, number_format)
    for warning in made.scheme.warnings:
        log.warning("%s", warning)
    return made
