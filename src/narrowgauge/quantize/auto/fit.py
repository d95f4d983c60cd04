"""Fitting a scheme in graph order, each layer on the outputs of the quantised layers before it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from narrowgauge.graphs import dimensions
from narrowgauge.progress import progress
from narrowgauge.quantize.auto import bias, rounding
from narrowgauge.quantize.auto.channels import Channels
from narrowgauge.quantize.auto.layerwise import Layerwise, values_held
from narrowgauge.quantize.auto.linear import Linear, is_regular
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.auto.search import best_grid
from narrowgauge.quantize.fidelity import Samples, in_batches
from narrowgauge.quantize.placement import Layer, by_input, skip_branches
from narrowgauge.quantize.scheme import HIGHEST, LEAST_SCALE, LOWEST, Grid, Scheme, Weights
from narrowgauge.quantize.statistics import Statistics

# Fitting holds every sample's activations at once, so these two bound its memory.
MOST_SAMPLES = 64
MOST_BYTES = 512 * 2**20
LEAST_SAMPLES = 4
PATCHES_PER_COLUMN, LEAST_PATCHES = 4, 1024


def affordable_samples(model: ir.Model, layers: Sequence[Layer], statistics: Statistics) -> int:
    batch = dimensions(model.graph.inputs[0])[0] or 1
    sizes = {
        name: float(tensor.counts.sum()) / statistics.samples / batch
        for name, tensor in statistics.tensors.items()
    }
    held = values_held(model.graph, (layer.node for layer in layers), sizes)
    return max(min(MOST_SAMPLES, int(MOST_BYTES / 4 / max(held, 1))), LEAST_SAMPLES, 2 * batch)


def _levels(grid: Grid, values: np.ndarray) -> np.ndarray:
    levels = grid.levels(values)
    return np.clip(levels, LOWEST, HIGHEST, out=levels)


def _patches(linear: Linear, batches: Sequence[np.ndarray], grid: Grid) -> np.ndarray:
    """As (group, patch, column), in levels."""
    columns = min(linear.matrix.shape[2], rounding.MOST_COLUMNS)
    each = -(-max(PATCHES_PER_COLUMN * columns, LEAST_PATCHES) // len(batches))
    random = np.random.default_rng(0)
    per_channel = (None if a is None else a.reshape(-1, 1) for a in (grid.factors, grid.offsets))
    flat = Grid(grid.scale, *per_channel)
    sampled = [_levels(flat, linear.patches(batch, each, random)) for batch in batches]
    grouped = [part.reshape(len(part), linear.groups, -1).transpose(1, 0, 2) for part in sampled]
    return np.concatenate(grouped, axis=1)


class TensorFit:
    """Fits the layers that read one tensor, whose grid is settled."""

    def __init__(
        self, name: str, batches: list[np.ndarray], grid: Grid, method: Auto, first: Linear
    ) -> None:
        self._name, self._batches, self._grid, self._method = name, batches, grid, method
        if method.bias_correction:
            self._mean = bias.mean_input(batches, first)
            self._mean_level = bias.mean_input((_levels(grid, batch) for batch in batches), first)

    def weights(self, linear: Linear) -> Weights:
        grid, method, matrix = self._grid, self._method, linear.matrix
        if grid.factors is not None:
            matrix = matrix / linear.per_column(grid.factors)
        offsets = None if grid.offsets is None else linear.per_column(grid.offsets)
        if method.rounding:
            patches = _patches(linear, self._batches, grid)
            if method.bias_correction:  # the bias takes care of the mean
                patches -= patches.mean(axis=1, keepdims=True)
            elif offsets is not None:
                patches += offsets / np.float32(grid.scale)
            integers, scales = rounding.compensated(matrix, patches, linear.taps)
        else:
            integers, scales = rounding.nearest(matrix)

        quantised = integers * scales
        correction = None if offsets is None else (quantised * offsets).sum(axis=2).reshape(-1)
        if method.bias_correction:
            padding = _levels(grid, np.zeros((linear.channels, *(1,) * linear.layer.spatial_rank)))
            read = linear.mean_patch(self._mean_level, padding) * grid.scale
            exact = linear.mean_patch(self._mean)
            correction = bias.correction(linear.matrix, exact, quantised, read)
        used = {
            "range_selection": method.range_selection,
            "rescaling": grid.factors is not None,
            "shifting": grid.offsets is not None,
            "rounding": method.rounding,
            "bias_correction": method.bias_correction,
        }
        techniques = tuple(name for name in used if used[name])
        return Weights(
            self._name, linear.as_weights(integers), scales.reshape(-1), techniques, correction
        )


def fit(
    model: ir.Model,
    layers: Sequence[Layer],
    plain: Scheme,
    samples: Samples,
    rows: Sequence[int],
    method: Auto,
) -> Scheme:
    """`plain` serves for the tensors that the techniques cannot handle."""
    readers = by_input(layers)
    linears = {
        name: [Linear(layer) for layer in group]
        for name, group in readers.items()
        if all(is_regular(each) and each.spatial_rank == group[0].spatial_rank for each in group)
    }
    batch_size = dimensions(model.graph.inputs[0])[0] or 1
    rows = [rows[index % len(rows)] for index in range(-(-len(rows) // batch_size) * batch_size)]
    scheme, run = Scheme(), Layerwise(model, in_batches(samples, rows, batch_size))

    def fit_tensor(name: str) -> None:
        batches, first = run.tensor(name), linears[name][0]
        shaped = [first.channels_second(batch) for batch in batches]
        channels = Channels([b.reshape(*b.shape[:2], -1) for b in shaped], np.random.default_rng(0))
        if (channels.high - channels.low).max() > HIGHEST * LEAST_SCALE:
            has_skip = bool(skip_branches(first.layer.activation))
            scheme.grids[name] = best_grid(channels, linears[name], has_skip, method)
        tensor = TensorFit(name, batches, scheme.grids[name], method, first)
        for linear in linears[name]:
            scheme.layers[linear.layer.name] = tensor.weights(linear)

    with progress("fitting layers", len(layers)) as advance:
        for name, group in readers.items():
            run.run_up_to(group[0].node, scheme)
            scheme.grids[name] = plain.grids[name]
            scheme.layers.update({layer.name: plain.layers[layer.name] for layer in group})
            if name in linears:
                fit_tensor(name)
            advance(len(group))
    return scheme
