"""The plain methods' scheme: a range from the statistics, and weights rounded to the nearest."""

import logging
from collections.abc import Sequence

import numpy as np

from narrowgauge.errors import NarrowgaugeError
from narrowgauge.graphs import name_of
from narrowgauge.quantize.placement import Layer, by_input
from narrowgauge.quantize.ranges import LEVELS, RangeMethod
from narrowgauge.quantize.scheme import LEAST_SCALE, Grid, Scheme, Weights
from narrowgauge.quantize.statistics import Statistics

log = logging.getLogger(__name__)


def _grid(name: str, statistics: Statistics, method: RangeMethod) -> Grid:
    if name not in statistics.tensors:
        raise NarrowgaugeError(f"The statistics lack the tensor {name!r}. Calibrate this model.")
    tensor = statistics.tensors[name]
    if tensor.peak < LEAST_SCALE * LEVELS:
        log.warning(
            "The tensor %r is zero for every calibration sample, so its range is set to 1. Check "
            "the calibration images and the recipe.",
            name,
        )
        return Grid(1 / LEVELS)
    threshold = method.threshold(tensor)
    if not 0 < threshold < np.inf:
        raise NarrowgaugeError(
            f"{type(method).__name__} chose the range {threshold} for the tensor {name!r}. A range "
            "must be positive and finite."
        )
    return Grid(max(float(threshold) / LEVELS, LEAST_SCALE))


def _weights(layer: Layer, technique: str) -> Weights:
    others = tuple(axis for axis in range(layer.weights.ndim) if axis != layer.channel_axis)
    peaks = np.abs(layer.weights).max(axis=others, keepdims=True)
    scales = np.maximum(peaks / LEVELS, LEAST_SCALE).astype(np.float32)
    integers = np.rint(layer.weights / scales).astype(np.int8)
    return Weights(name_of(layer.activation), integers, scales.reshape(-1), (technique,))


def plain_scheme(layers: Sequence[Layer], statistics: Statistics, method: RangeMethod) -> Scheme:
    return Scheme(
        {name: _grid(name, statistics, method) for name in by_input(layers)},
        {layer.name: _weights(layer, type(method).__name__.lower()) for layer in layers},
    )
