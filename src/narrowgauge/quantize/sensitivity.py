"""The error that each layer causes, measured by quantising it alone."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.common.feeds import Feed, sample_count
from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.common.progress import progress
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.task import Arrays
from narrowgauge.placement.layers import Layer, weighted_layers
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.simulation import simulated


@dataclass(frozen=True)
class Sensitivity:
    error: float  # at the model's outputs
    snr_db: float  # at the layer's own output
    clipped_percent: float  # of its input


def _with_float_twin(model: ir.Model, name: str) -> tuple[ir.Model, list[str]]:
    """A graph that also gives a layer's input, its output, and that of a copy of it."""
    model = model.clone()
    node = model.graph.node(name)
    inputs = [value for value in node.inputs if value is not None]
    twin = Editor(model).node(
        node.op_type, f"{name}_float", inputs, inputs[0].dtype, node.attributes
    )
    twin.shape = None
    watched = [inputs[0], node.outputs[0], twin]
    model.graph.outputs.extend([value for value in watched if not value.is_graph_output()])
    return model, list(map(name_of, watched))


def _sensitivity(
    model: ir.Model, layer: Layer, scheme: Scheme, comparison: Comparison
) -> Sensitivity:
    watching, names = _with_float_twin(model, layer.name)
    session = Session(simulated(watching, scheme.only([layer.name]), alone=True))
    grid = scheme.grids[name_of(layer.activation)]
    number_format = grid.number_format
    own_outputs = list(map(name_of, model.graph.outputs))
    at_layer = []

    def run(feed: Feed) -> tuple[Arrays, list[float]]:
        outputs = session.run_once(feed)
        values, noisy, exact = (outputs[name] for name in names)
        levels = grid.levels(values)
        is_clipped = (levels < number_format.lowest) | (levels > number_format.highest)
        signal, noise = (np.square(each).sum(dtype=float) for each in (exact, noisy - exact))
        own = session.by_sample({name: outputs[name] for name in own_outputs}, sample_count(feed))
        return own, [signal, noise, is_clipped.mean()]

    def run_all(feeds: Iterable[Feed]) -> Iterator[Arrays]:
        for outputs, figures in in_parallel(run, feeds):
            at_layer.append(figures)
            yield outputs

    error = comparison.error(run_all)
    signal, noise, clipped = np.nanmean(at_layer, axis=0)
    snr_db = 10 * math.log10(signal / noise) if signal and noise else math.nan
    return Sensitivity(error, snr_db, 100 * float(clipped))


def sensitivities(
    model: ir.Model, scheme: Scheme, comparison: Comparison
) -> dict[str, Sensitivity]:
    found = {}
    with progress("ranking layers", len(scheme.layers)) as advance:
        for layer in (each for each in weighted_layers(model.graph) if each.name in scheme.layers):
            found[layer.name] = _sensitivity(model, layer, scheme, comparison)
            advance(1)
    return found
