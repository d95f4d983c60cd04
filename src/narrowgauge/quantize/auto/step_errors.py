"""The expected rounding and clipping error of each channel, for each candidate step size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import name_of
from narrowgauge.common.operators import is_average_pool
from narrowgauge.placement.regions import Region
from narrowgauge.quantize.auto.channel_statistics import ABOVE, BELOW, ChannelHistograms
from narrowgauge.quantize.channel_map import ChannelMap
from narrowgauge.quantize.folding import clamp_before, region_numbers
from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.scheme import LEAST_SCALE

# The candidate steps are a geometric series.
STEPS_PER_OCTAVE = 8
CANDIDATES = 18 * STEPS_PER_OCTAVE
# Ranges get a margin for new images, which grows with the spread of the samples' largest peaks.
_PEAKS_COMPARED = 5
_LARGEST_MARGIN = 0.25
# A channel that was seldom active in calibration may be so on new images. As a prior, its histogram
# gets this share of the tensor's mean one, and this many values more.
_PRIOR_SHARE = 5e-4
_PRIOR_VALUES = 8
_POOLED_PRIOR_SHARE = 0.3  # after a global pool, there is just one value a sample
# For a channel that is active this often, the prior ends at this many times its own peak.
_OFTEN = 0.2
_MOST_GROWTH = 4
# A zero-point shift leaves each side this share of the other channels' mean range on that side.
_SHARED_REACH = 0.15
# A global pool averages rounding noise away. Clipping is a bias, which it keeps. That holds
# just before the pool. The layers between turn an early tensor's bias into noise too.
_CLIPPING_WEIGHT_WHEN_POOLED = 4.0


@dataclass(frozen=True)
class StepErrors:
    numbers: np.ndarray  # the region's channel numbers, ascending
    steps: np.ndarray  # the candidates, ascending
    errors: np.ndarray  # as (channel, candidate)
    zeros: np.ndarray  # each channel's zero point
    largest_steps: np.ndarray  # beyond these, a channel's range would pass a Clip's ceiling


def gives_only_rows(graph: ir.Graph, channels: ChannelMap) -> bool:
    """Whether each output is one vector a sample, as a classifier's is."""
    shapes = (channels.shapes.get(name_of(output), ()) for output in graph.outputs)
    return all(sum(size > 1 for size in shape[1:]) <= 1 for shape in shapes)


def weight_of_clipping(graph: ir.Graph, channels: ChannelMap, depth: float) -> float:
    """`depth` runs from 0 at the model's input to 1 at its last quantised tensor."""
    return _CLIPPING_WEIGHT_WHEN_POOLED**depth if gives_only_rows(graph, channels) else 1.0


def _ceilings(region: Region, numbers: np.ndarray, channels: ChannelMap) -> np.ndarray:
    ceilings = np.full(len(numbers), np.inf)
    for source in region.sources:
        if (bounds := clamp_before(source)) and bounds[1] > 0:
            np.minimum.at(
                ceilings, np.searchsorted(numbers, channels.of(source).ravel()), bounds[1]
            )
    return ceilings


def _rounding_weight(region: Region, value: ir.Value, channels: ChannelMap) -> float:
    """An average pool reduces its input's rounding noise by the size of its window."""
    readers = [use.node for use in region.readers[value]]
    if not all(map(is_average_pool, readers)):
        return 1.0
    before, after = (channels.shapes[name_of(each)] for each in (value, readers[0].outputs[0]))
    return math.prod(after) / math.prod(before)


def _clipping(shares: np.ndarray, magnitudes: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The mean squared excess of each channel's values over each of its `ends`."""
    # Sums over the bins from each one upwards give the answer for any end.
    count, first, second = (
        np.pad((shares * magnitudes**power)[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
        for power in range(3)
    )
    above = np.searchsorted(magnitudes, ends, side="right")
    count, first, second = (np.take_along_axis(each, above, 1) for each in (count, first, second))
    return np.asarray(np.maximum(second - 2 * ends * first + ends**2 * count, 0))


def _prior(tensor: ChannelHistograms) -> np.ndarray:
    """The mass to add to each channel's histogram, for values that calibration did not see."""
    shares = tensor.shares()
    magnitudes = tensor.magnitudes
    usual = shares.mean(axis=0)
    if tensor.is_pooled:
        return np.asarray(_POOLED_PRIOR_SHARE * usual)
    # A channel that is often active has shown its scale, and is simply smaller than the others.
    active = shares[:, ABOVE] @ (magnitudes > 0)
    peaks = tensor.largest_peaks(1)[0].max(axis=1)
    limits = _MOST_GROWTH * peaks / np.clip(active / _OFTEN, LEAST_SCALE, 1)
    is_within = (magnitudes <= limits[:, None]) | (peaks[:, None] == 0)
    share = _PRIOR_SHARE + _PRIOR_VALUES / tensor.values_per_channel
    return np.asarray(share * usual * is_within[:, None])


def _tensor_errors(
    tensor: ChannelHistograms,
    steps: np.ndarray,
    zeros: np.ndarray,
    ceilings: np.ndarray,
    rounding_weight: float,
    clipping_weight: float,
    number_format: NumberFormat,
) -> np.ndarray:
    shares = tensor.shares()
    magnitudes = tensor.magnitudes
    shares += _prior(tensor)
    # A value below half a step becomes zero. That is a bias, which no pool averages away.
    sizes = magnitudes[:, None]
    by_size = np.where(
        sizes < steps / 2, np.minimum(sizes**2, steps**2 / 12), rounding_weight * steps**2 / 12
    )
    errors = shares.sum(axis=1) @ by_size
    peaks = tensor.largest_peaks(_PEAKS_COMPARED)
    spread = (peaks[:-1].mean(axis=0) - peaks[-1]) / np.maximum(peaks.mean(axis=0), LEAST_SCALE)
    margins = 1 + np.minimum(spread, _LARGEST_MARGIN)
    levels_by_side = {ABOVE: number_format.highest - zeros, BELOW: zeros - number_format.lowest}
    for side, levels in levels_by_side.items():
        if not shares[:, side].dot(magnitudes).any():
            continue
        ends = levels[:, None] * steps
        margin = margins[:, side, None]
        clipping = _clipping(shares[:, side], magnitudes, ends / margin) * margin**2
        if side == ABOVE:
            clipping[ends >= ceilings[:, None]] = 0
        errors += clipping_weight * clipping
    return np.asarray(errors)


def step_errors(
    region: Region,
    channels: ChannelMap,
    histograms: Mapping[str, ChannelHistograms],
    sensitivities: Mapping[str, np.ndarray],
    number_format: NumberFormat,
    *,
    shift: bool,
    clipping: float | None,
) -> StepErrors:
    """The error that each step would cause in each channel of a region.

    With `shift`, each channel gets the zero point at which both its ends just fit.

    `clipping` is that error's weight. With None, only steps that hold all that was seen will do.
    """
    lowest = number_format.lowest
    highest = number_format.highest
    numbers = region_numbers(region, channels)
    places = {
        value: np.searchsorted(numbers, channels.of(value).ravel()) for value in region.readers
    }
    reach, seen = np.zeros((2, len(numbers), 2))
    for value, own in places.items():
        peaks = histograms[name_of(value)].largest_peaks(_PEAKS_COMPARED)
        np.maximum.at(reach, own, peaks.mean(axis=0))
        np.maximum.at(seen, own, peaks[0])
    zeros = np.zeros(len(numbers))
    if shift:
        reach += _SHARED_REACH * reach.mean(axis=0)
        share_below = reach[:, BELOW] / np.maximum(reach.sum(axis=1), LEAST_SCALE)
        zeros = np.rint(lowest + (highest - lowest) * share_below).clip(max=highest - 1)
    ceilings = _ceilings(region, numbers, channels)
    largest_steps = ceilings / (highest - zeros)

    top = max(4 * seen.max() / highest, LEAST_SCALE)
    steps = top * 2 ** (np.arange(1 - CANDIDATES, 1) / STEPS_PER_OCTAVE)
    errors = np.zeros((len(numbers), CANDIDATES))
    for value, own in places.items():
        rounding = _rounding_weight(region, value, channels)
        tensor = histograms[name_of(value)]
        tensor_errors = _tensor_errors(
            tensor, steps, zeros[own], ceilings[own], rounding, clipping or 1.0, number_format
        )
        np.add.at(errors, own, sensitivities[name_of(value)][:, None] * tensor_errors)
    if clipping is None:
        levels = np.stack([highest - zeros, np.maximum(zeros - lowest, 1)], axis=1)
        errors[steps < (seen / levels).max(axis=1, keepdims=True)] += errors.sum()
    return StepErrors(numbers, steps, errors, zeros, largest_steps)
