"""The fit: first all activation ranges, then each layer on its quantised inputs, in order."""

import math
from collections.abc import Sequence
from functools import partial

import onnx_ir as ir
from threadpoolctl import ThreadpoolController

from narrowgauge.common.feeds import Feeds, input_specs, lead_input
from narrowgauge.common.graph_facts import SELECTING, downstream_of
from narrowgauge.common.progress import progress
from narrowgauge.quantize.auto.blocks import blocks_of, fitting_order
from narrowgauge.quantize.auto.channel_sensitivity import estimate_sensitivities
from narrowgauge.quantize.auto.channel_statistics import channel_histograms
from narrowgauge.quantize.auto.float_outputs import FloatOutputs
from narrowgauge.quantize.auto.heads import peaked_head_layers
from narrowgauge.quantize.auto.layerwise import Layerwise, values_held
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.measured_sensitivity import corrected
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.auto.search import best_grids
from narrowgauge.quantize.auto.weights import fit_weights
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.simulation import simulated
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.unusual import usual_rows

# Fitting holds every sample's activations at once, so these two bound its memory.
MOST_SAMPLES = 64
MOST_BYTES = 512 * 2**20
LEAST_SAMPLES = 4
# BLAS threads spin after a product, against the passes that follow. Only large layers repay that.
_LEAST_THREADED_WEIGHTS = 2**17


def _affordable_samples(plan: Plan, order: Sequence[ir.Node]) -> int:
    lead = lead_input(input_specs(plan.model.graph))
    shapes = plan.channels.shapes
    # A pass holds one sample, or as many copies of it as a fixed batch has.
    share = (lead.shape[0] or 1) / shapes[lead.name][0]
    sizes = {name: math.prod(shape) * share for name, shape in shapes.items()}
    held = values_held(plan.model.graph, order, (layer.node for layer in plan.layers), sizes)
    return max(min(MOST_SAMPLES, int(MOST_BYTES / 4 / max(held, 1))), LEAST_SAMPLES)


def fit(
    plan: Plan,
    statistics: Statistics,
    plain: Scheme,
    samples: Feeds,
    rows: Sequence[int],
    method: Auto,
) -> Scheme:
    """The scheme that `auto` fits on these rows of the samples.

    `plain` serves for the tensors and layers that the techniques cannot handle.
    """
    blocks = blocks_of(plan)
    order = fitting_order(plan.model.graph, list(blocks.values()))
    fitted = usual_rows(statistics, plain.grids, rows)[: _affordable_samples(plan, order)]
    # After a TopK or an NMS, one place holds different objects in the float model and in this one.
    reordered = downstream_of(plan.model.graph, SELECTING)
    # Fitted to the background, these would pull their peaks down towards it.
    peaked = peaked_head_layers(plan, statistics)
    reconstructed = [
        block
        for block in blocks.values()
        if method.reconstruction
        and block.is_reconstructable
        and block.output not in reordered
        and block.layer not in peaked
    ]
    float_outputs = FloatOutputs(reconstructed, fitted)
    # A floating-point format's error hardly depends on its range, so there is no grid to search.
    regions = [region for region, each in plan.regions.items() if not each.is_floating]
    histograms = channel_histograms(
        plan, regions, statistics, samples, rows if regions else fitted, float_outputs
    )
    blas = ThreadpoolController().select(user_api="blas")
    scheme = Scheme(dict(plain.grids))
    if regions:
        with blas.limit(limits=1):
            sensitivities = estimate_sensitivities(plan, histograms)
            if method.rescaling:
                sensitivities = corrected(sensitivities, plan, histograms, samples, fitted)
            grids = best_grids(plan, histograms, sensitivities, samples, method, peaked)
        scheme.grids.update(grids)
    fit_layer = partial(fit_weights, method=method, keeps_peaks=plan.runtime.is_implicit)

    run = Layerwise(plan.model, order, samples.batches(fitted, 1))
    other_readers = [use for use in plan.readers if use.node not in blocks]
    quantized = partial(simulated, scheme=scheme, other_readers=other_readers)
    with progress("fitting layers", len(blocks)) as advance:
        for block in (blocks[node] for node in order if node in blocks):
            layer = block.layer
            weights = plain.layers[block.layer.name]
            if layer.is_regular:
                if not run.holds([layer.activation, *block.addends]):
                    run.run_up_to(layer.node, quantized)
                inputs = run.tensor(weights.tensor)
                grid = scheme.grids[weights.tensor]
                target = float_outputs.target(block, run)
                is_large = layer.weights.size >= _LEAST_THREADED_WEIGHTS
                with blas.limit(limits=None if is_large else 1):
                    weights = fit_layer(Linear(layer), inputs, grid, target)
            scheme.layers[layer.name] = weights
            advance(1)
    return scheme
