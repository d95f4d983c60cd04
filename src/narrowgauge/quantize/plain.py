"""The plain methods' scheme: a range from the statistics, and weights rounded to the nearest."""

import logging
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import activations, name_of
from narrowgauge.placement.layers import Layer
from narrowgauge.quantize.cache import HEADER, CalibrationCache, read_cache
from narrowgauge.quantize.cached_scales import Cache
from narrowgauge.quantize.number_formats import INT8, NumberFormat
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.ranges import Calibration, is_dead
from narrowgauge.quantize.scheme import LEAST_SCALE, Grid, Scheme, Weights
from narrowgauge.quantize.statistics import Statistics

log = logging.getLogger(__name__)


def _weights(layer: Layer, technique: str, number_format: NumberFormat) -> Weights:
    others = tuple(axis for axis in range(layer.weights.ndim) if axis != layer.channel_axis)
    peaks = np.abs(layer.weights).max(axis=others, keepdims=True)
    scales = np.maximum(peaks / number_format.highest, LEAST_SCALE).astype(np.float32)
    integers = number_format.stored_weights(layer.weights / scales)
    return Weights(
        name_of(layer.activation),
        integers,
        scales.reshape(-1),
        (technique,),
        number_format=number_format,
    )


def plain_scheme(plan: Plan, statistics: Statistics, method: Calibration) -> Scheme:
    for name in dict.fromkeys(name_of(layer.activation) for layer in plan.layers):
        if statistics.samples and name in statistics.tensors and is_dead(statistics.tensors[name]):
            log.warning(
                "The tensor %r is zero for every calibration sample, so they give it no range. "
                "Check the calibration images and the recipe.",
                name,
            )
    grids: dict[str, Grid] = {}
    for number_format in dict.fromkeys(plan.regions.values()):
        regions = [region for region, each in plan.regions.items() if each == number_format]
        ranges = method.for_floats() if number_format.is_floating else method
        scales = ranges.scales([name for region in regions for name in region.names], statistics)
        # Methods give scales for INT8. Another format spreads the same range over its own levels.
        stretch = INT8.highest / number_format.highest
        for region in regions:
            scale = plan.storable(stretch * max(scales[n] for n in region.names), number_format)
            grids |= dict.fromkeys(region.names, Grid(scale, number_format=number_format))
    technique = type(method).__name__.lower()
    layers = {layer.name: _weights(layer, technique, each) for layer, each in plan.formats.items()}
    return Scheme(grids, layers)


def plain_cache(graph: ir.Graph, statistics: Statistics, method: Calibration) -> CalibrationCache:
    """A scale for every activation, as TensorRT 10 and older want for the float graph."""
    if isinstance(method, Cache):
        return read_cache(Path(method.path))
    scales = method.scales(list(statistics.tensors), statistics)
    floats = ir.TensorType(ir.DataType.FLOAT)
    values = [value for value in activations(graph) if value.type == floats]
    for value in reversed(values):
        # What only a ReLU or a Clip reads needs no more range than what they let through.
        if name_of(value) not in scales:
            after = (scales[name_of(node.outputs[0])] for node in value.consumers())
            scales[name_of(value)] = max(after, default=1 / INT8.highest)
    return CalibrationCache(HEADER, {name: scales[name] for name in map(name_of, values)})
