"""Reconstruction, rounding and bias correction of one layer, once its input's scale is fixed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from narrowgauge.common.graphs import name_of
from narrowgauge.quantize.auto import reconstruction, rounding
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.auto.reconstruction import Observed
from narrowgauge.quantize.scheme import Grid, Weights

PATCHES_PER_COLUMN = 4
# Patches and outputs are read at as many places as make this many values, within these limits.
_VALUES = 2**19
_LEAST_PATCHES = 1024
_LEAST_OUTPUTS = 512
_MOST_PLACES = 4096


def output_count(linear: Linear) -> int:
    """At how many places, over all the samples, the float model's outputs are kept."""
    widest = max(linear.outputs, linear.channels * linear.taps)
    return int(np.clip(_VALUES // widest, _LEAST_OUTPUTS, _MOST_PLACES))


def patch_count(linear: Linear) -> int:
    for_rounding = PATCHES_PER_COLUMN * min(linear.columns, rounding.MOST_COLUMNS)
    return max(for_rounding, _LEAST_PATCHES, output_count(linear))


@dataclass(frozen=True)
class BlockTarget:
    """What a block should give. The arrays are (place, sample, output)."""

    outputs: np.ndarray  # the float model's
    addends: np.ndarray  # the bias and the skip branch, as the quantised model has them
    bounds: tuple[float, float]


def _times(patches: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.asarray(patches @ matrix.transpose(0, 2, 1))


def _reconstructed(
    linear: Linear, matrix: np.ndarray, read: np.ndarray, target: BlockTarget
) -> tuple[np.ndarray | None, np.ndarray]:
    """A change to the matrix, and one to the bias. `read` are the quantised patches."""
    wanted = linear.by_group(target.outputs)
    read = read[:, : wanted.shape[1]]
    unclamped = _times(read, matrix) + linear.by_group(target.addends)
    observed = Observed(wanted, unclamped, target.bounds, target.outputs.shape[1])
    bias = reconstruction.bias_change(observed)
    if linear.columns > reconstruction.MOST_COLUMNS:
        return None, bias
    mean = read.mean(axis=1, keepdims=True)
    change = reconstruction.weight_change(observed, read - mean, bias)
    return change, bias - _times(mean, change)


def fit_weights(
    linear: Linear,
    inputs: Sequence[np.ndarray],
    grid: Grid,
    target: BlockTarget | None,
    method: Auto,
    *,
    keeps_peaks: bool = False,
) -> Weights:
    """One layer's quantised weights and the correction to its bias.

    `inputs` has each sample's input, from the quantised layers before this one.
    """
    patches = linear.patches(inputs, -(-patch_count(linear) // len(inputs)))
    exact_mean = _times(patches.mean(axis=1, keepdims=True), linear.matrix)

    # From here on the patches count in steps of the grid, and the matrix is to multiply those.
    scale = np.float32(grid.scale)
    per_step = 1 / scale if grid.factors is None else linear.per_column(grid.factors) / scale
    zeros = np.float32(0) if grid.offsets is None else -linear.per_column(grid.offsets) / scale
    patches *= per_step
    patches += zeros
    grid.number_format.saturate(patches)
    patches -= zeros
    mean = patches.mean(axis=1, keepdims=True)
    matrix = linear.matrix / per_step

    wanted_mean = exact_mean if method.bias_correction else None
    change = bias = None
    if target is not None:
        change, bias = _reconstructed(linear, matrix, patches, target)
        matrix = matrix if change is None else matrix + change
        wanted_mean = _times(mean, matrix) + bias

    if method.rounding:
        if wanted_mean is not None:  # the bias takes care of the mean
            patches -= mean
        has_tokens = not linear.layer.spatial_rank and inputs[0].ndim > 2
        damping = rounding.DAMPING_OF_TOKENS if has_tokens else rounding.DAMPING
        integers, scales = rounding.compensated(
            matrix / scale,
            patches,
            linear.taps,
            grid.number_format,
            damping=damping,
            keeps_peaks=keeps_peaks,
        )
    else:
        integers, scales = rounding.nearest(matrix / scale, grid.number_format)

    # The layer reads the levels themselves, so its bias must take their zeros off.
    quantized = integers * (scales * scale)
    correction = None if grid.offsets is None else -_times(np.asarray(zeros), quantized)
    if wanted_mean is not None:
        correction = wanted_mean - _times(mean + zeros, quantized)
    used = {
        "range_selection": method.range_selection and not grid.number_format.is_floating,
        "rescaling": grid.factors is not None,
        "shifting": grid.offsets is not None,
        "rounding": method.rounding,
        "bias_correction": method.bias_correction,
        "reconstruction": target is not None,
    }
    return Weights(
        name_of(linear.layer.activation),
        linear.as_weights(integers),
        scales.reshape(-1),
        tuple(name for name in used if used[name]),
        None if correction is None else correction.reshape(-1).astype(np.float32),
        None if change is None else linear.as_weights(change * per_step),
        None if bias is None else bias.reshape(-1),
        number_format=grid.number_format,
    )
