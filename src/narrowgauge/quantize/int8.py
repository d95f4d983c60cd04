"""From a float graph and its statistics to the INT8 graph, by any method."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from narrowgauge.backends.graph_rules import rule_faults
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.budget import Budget, Truth
from narrowgauge.quantize.fidelity import Samples, output_error, outputs_of
from narrowgauge.quantize.folding import fold_into_layers
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.placement import Layer, chosen_layers
from narrowgauge.quantize.plain import plain_scheme
from narrowgauge.quantize.qdq import insert_qdq
from narrowgauge.quantize.ranges import Calibration, Mse
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics

log = logging.getLogger(__name__)
# A few doubtful samples make most of a KL divergence, so more are checked where they are small.
LEAST_CHECKED, CHECKED_VALUES = 24, 2**20
LEAST_FOR_AUTO = 8


@dataclass(frozen=True)
class Quantised:
    model: ir.Model
    scheme: Scheme


def _graph(
    model: ir.Model, statistics: Statistics, options: Int8Options, scheme: Scheme
) -> ir.Model:
    quantised = insert_qdq(model, scheme)
    fold_into_layers(quantised, model)
    half = set(scheme.kept_in_fp16)
    if options.float_type == "fp16":
        half = {node.name for node in model.graph if node.name} - scheme.layers.keys()
    return to_fp16(quantised, statistics, only=half) if half else quantised


def _auto_scheme(
    model: ir.Model,
    layers: Sequence[Layer],
    statistics: Statistics,
    samples: Samples,
    fitted: int,
    method: Auto,
) -> Scheme:
    """Fit on the first samples, and keep the result only if it beats `mse` on the last ones."""
    from narrowgauge.quantize.auto.fit import fit

    plain = plain_scheme(layers, statistics, Mse())
    if not fitted:
        reason = f"it needs at least {LEAST_FOR_AUTO} calibration samples"
    else:
        scheme = fit(model, layers, plain, samples, range(fitted), method)
        checked = max(LEAST_CHECKED, CHECKED_VALUES // samples[0].size)
        rows = range(fitted, len(samples))[-checked:]
        reference = outputs_of(model, samples, rows)
        ours, theirs = (
            output_error(reference, outputs_of(insert_qdq(model, each), samples, rows))
            for each in (scheme, plain)
        )
        log.info("error on %d unseen samples: auto %.3g, mse %.3g", len(rows), ours, theirs)
        if ours < theirs:
            return scheme
        reason = f"that did as well or better on {len(rows)} samples that the fit had not seen"
    return replace(plain, warnings=(f"calibration=auto used plain mse, since {reason}.",))


def quantise(
    model: ir.Model,
    statistics: Statistics,
    samples: Samples,
    method: Calibration,
    options: Int8Options = Int8Options(),  # noqa: B008 - it is frozen
    truth: Truth = Truth(),  # noqa: B008
) -> Quantised:
    """`samples` are the calibration samples. The plain methods read them only for a budget."""
    layers = chosen_layers(model.graph, options)
    graph_of = partial(_graph, model, statistics, options)
    fitted = 0
    if isinstance(method, Auto) and len(samples) >= LEAST_FOR_AUTO:
        from narrowgauge.quantize.auto.fit import affordable_samples

        spare = len(samples) // (2 if options.has_budget else 4)
        fitted = min(affordable_samples(model, layers, statistics), len(samples) - spare)

    budget = None
    if options.has_budget:
        budget = Budget(model, samples, range(fitted, len(samples)), options, truth, graph_of)
    if isinstance(method, Auto):
        scheme = _auto_scheme(model, layers, statistics, samples, fitted, method)
    else:
        scheme = plain_scheme(layers, statistics, method)
    if budget:
        scheme = budget.meet(scheme)
    for warning in scheme.warnings:
        log.warning("%s", warning)
    quantised = graph_of(scheme)
    if faults := rule_faults(quantised.graph):
        listing = "".join(f"\n  {fault}" for fault in faults)
        raise NarrowgaugeError(
            f"The INT8 graph breaks TensorRT's rules:{listing}\nLeave these layers in float with "
            "calibration.exclude."
        )
    return Quantised(quantised, scheme)
