"""Sensitivity analysis: the error that each layer causes, measured by quantising it alone.

Each measurement runs the whole model, so a model of many layers gets a fixed number of them: first
of groups of layers, and then of the layers that those point to. The time is then linear.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.common.feeds import Feed, sample_count
from narrowgauge.common.graphs import FP8_OPSET, Editor, name_of, with_opset
from narrowgauge.common.progress import progress
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.task import Arrays
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.scheme import Grid, Scheme
from narrowgauge.quantize.simulation import simulated

MOST_ALONE = 64  # with more layers, they are measured in groups first
_GROUPS = 16
_SUSPECTS = 20
_LARGEST_ERROR = 1e6  # stands in for an infinite one


@dataclass(frozen=True)
class Sensitivity:
    error: float  # at the model's outputs
    snr_db: float  # at the layer's own output
    clipped_percent: float  # of its input
    error_is_estimate: bool = False  # whether it is the layer's share of its group's


def _with_float_twins(model: ir.Model, names: Sequence[str]) -> tuple[ir.Model, list[list[str]]]:
    """A graph that also gives these layers' inputs, their outputs, and those of copies of them."""
    model = model.clone()
    editor = Editor(model)
    watched = []
    nodes = {name_of(each): each for each in model.graph}
    for node in (nodes[name] for name in names):
        inputs = [value for value in node.inputs if value is not None]
        twin = editor.node(
            node.op_type, f"{node.name}_float", inputs, inputs[0].dtype, node.attributes
        )
        twin.shape = None
        values = [inputs[0], node.outputs[0], twin]
        model.graph.outputs.extend([value for value in values if not value.is_graph_output()])
        watched.append(list(map(name_of, values)))
    return model, watched


def _at_layer(grid: Grid, values: np.ndarray, noisy: np.ndarray, exact: np.ndarray) -> list[float]:
    """The signal and the noise in a layer's output, and the share of its input that is clipped."""
    levels = grid.levels(values)
    is_clipped = (levels < grid.number_format.lowest) | (levels > grid.number_format.highest)
    signal, noise = (np.square(each).sum(dtype=float) for each in (exact, noisy - exact))
    return [signal, noise, is_clipped.mean()]


def _measured(
    model: ir.Model, names: Sequence[str], scheme: Scheme, comparison: Comparison
) -> dict[str, Sensitivity]:
    """Quantise these layers together. They share the model's error by the noise that each adds."""
    watching, watched = _with_float_twins(model, names)
    session = Session(simulated(watching, scheme.only(set(names)), alone=True))
    grids = [scheme.grids[scheme.layers[name].tensor] for name in names]
    own_outputs = list(map(name_of, model.graph.outputs))
    by_batch = []

    def run(feed: Feed) -> tuple[Arrays, list[list[float]]]:
        outputs = session.run_once(feed)
        own = session.by_sample({name: outputs[name] for name in own_outputs}, sample_count(feed))
        tensors = ([outputs[name] for name in each] for each in watched)
        return own, [_at_layer(grid, *each) for grid, each in zip(grids, tensors, strict=True)]

    def run_all(feeds: Iterable[Feed]) -> Iterator[Arrays]:
        for outputs, figures in in_parallel(run, feeds):
            by_batch.append(figures)
            yield outputs

    error = comparison.error(run_all)
    signals, noises, clipped = np.nanmean(by_batch, axis=0).T
    added = np.nan_to_num(noises / np.where(signals, signals, 1)) + np.finfo(float).tiny
    return {
        name: Sensitivity(
            error * float(share),
            10 * math.log10(signal / noise) if signal and noise else math.nan,
            100 * float(clipped_share),
            error_is_estimate=len(names) > 1,
        )
        for name, share, signal, noise, clipped_share in zip(
            names, added / added.sum(), signals, noises, clipped, strict=True
        )
    }


def sensitivities(
    model: ir.Model, scheme: Scheme, comparison: Comparison
) -> dict[str, Sensitivity]:
    if any(each.number_format.is_floating for each in scheme.layers.values()):
        model = with_opset(model, FP8_OPSET)
    names = [each.name for each in weighted_layers(model.graph) if each.name in scheme.layers]
    found: dict[str, Sensitivity] = {}
    is_grouped = len(names) > MOST_ALONE
    with progress("ranking layers", _GROUPS + _SUSPECTS if is_grouped else len(names)) as advance:

        def measure(group: Sequence[str]) -> None:
            found.update(_measured(model, group, scheme, comparison))
            advance(1)

        alone = names
        if is_grouped:
            ends = [len(names) * part // _GROUPS for part in range(_GROUPS + 1)]
            for start, stop in pairwise(ends):
                measure(names[start:stop])
            alone = sorted(names, key=lambda name: -found[name].error)[:_SUSPECTS]
        for name in alone:
            measure([name])
    return found


def _error_of(model: ir.Model, names: Sequence[str], scheme: Scheme, on: Comparison) -> float:
    return on.error(Session(simulated(model, scheme.only(set(names)), alone=True)).run_all)


def group_errors(
    model: ir.Model, scheme: Scheme, groups: Sequence[Sequence[str]], comparison: Comparison
) -> tuple[list[float], int]:
    """The error of each group of layers alone, and the power at which such errors add up.

    A KL divergence adds up as it is, and a distance once it is squared. Which the task's measure is
    shows in the error of all the layers together.
    """
    if not groups:
        return [], 1
    count = len(groups) if len(groups) <= _GROUPS + _SUSPECTS else _GROUPS
    parts = [each.tolist() for each in np.array_split(range(len(groups)), count)]
    suspects = 0 if count == len(groups) else _GROUPS
    wholes, shares = np.zeros((2, len(groups)))
    with progress("ranking layers", count + suspects) as advance:

        def measure(part: Sequence[int]) -> None:
            names = [name for group in part for name in groups[group]]
            found = _measured(model, names, scheme, comparison)
            errors = np.array([sum(found[name].error for name in groups[group]) for group in part])
            errors = errors.clip(np.finfo(np.float32).tiny, _LARGEST_ERROR)
            wholes[part], shares[part] = errors.sum(), errors / errors.sum()
            advance(1)

        for part in parts:
            measure(part)
        together = _error_of(model, [n for group in groups for n in group], scheme, comparison)
        sums = {power: float(shares @ wholes**power) ** (1 / power) for power in (1, 2)}
        power = 1 if together > math.sqrt(sums[1] * sums[2]) else 2
        for group in np.argsort(-shares * wholes**power, kind="stable")[:suspects].tolist():
            measure([group])
    return (wholes * shares ** (1 / power)).tolist(), power
