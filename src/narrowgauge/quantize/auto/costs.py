"""The error that each possible step would cause in each channel of a region."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import name_of
from narrowgauge.common.operators import is_average_pool
from narrowgauge.placement.regions import Region
from narrowgauge.quantize.auto.survey import ABOVE, BELOW, Channels
from narrowgauge.quantize.channel_map import ChannelMap
from narrowgauge.quantize.folding import clamp_before, region_numbers
from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.scheme import LEAST_SCALE

# The steps on offer are a ladder of this many rungs to a factor of two.
RUNGS_PER_OCTAVE = 8
RUNGS = 18 * RUNGS_PER_OCTAVE
# New images go beyond what was seen, and the further, the more the samples' own peaks differ.
_PEAKS_COMPARED = 5
_LARGEST_MARGIN = 0.25
# A channel that was quiet may wake, so it is taken to be like the tensor's others: this often, and
# for this many values more. After a global pool it has shown just one value a sample.
_WAKING_SHARE = 5e-4
_UNSEEN_VALUES = 8
_POOLED_WAKING_SHARE = 0.3
# One that is active this often wakes to no more than this many times its own peak.
_OFTEN = 0.2
_MOST_GROWTH = 4
# A shift leaves each side this share of what the other channels reach there.
_SHARED_REACH = 0.15
# A model that sums up a whole image evens out rounding errors. Clipping errs one way, and stays.
_CLIPPING_WEIGHT_WHEN_POOLED = 4.0


@dataclass(frozen=True)
class Costs:
    numbers: np.ndarray  # the region's channel numbers, ascending
    steps: np.ndarray  # the ladder, ascending
    errors: np.ndarray  # as (channel, rung)
    zeros: np.ndarray  # the level of each channel's zero
    largest_steps: np.ndarray  # beyond these, a channel's range would pass a Clip's ceiling


class _Weights(NamedTuple):
    """How much each kind of error counts."""

    rounding: float
    clipping: float


def gives_only_rows(graph: ir.Graph, channels: ChannelMap) -> bool:
    """Whether the model sums up a whole image, as a classifier does."""
    shapes = (channels.shapes.get(name_of(output), ()) for output in graph.outputs)
    return all(sum(size > 1 for size in shape[1:]) <= 1 for shape in shapes)


def clipping_weight(graph: ir.Graph, channels: ChannelMap) -> float:
    return _CLIPPING_WEIGHT_WHEN_POOLED if gives_only_rows(graph, channels) else 1.0


def _ceilings(region: Region, numbers: np.ndarray, channels: ChannelMap) -> np.ndarray:
    ceilings = np.full(len(numbers), np.inf)
    for source in region.sources:
        if (bounds := clamp_before(source)) and bounds[1] > 0:
            np.minimum.at(
                ceilings, np.searchsorted(numbers, channels.of(source).ravel()), bounds[1]
            )
    return ceilings


def _rounding_weight(region: Region, value: ir.Value, channels: ChannelMap) -> float:
    """An average pool evens out its input's rounding errors."""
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


def _waking(tensor: Channels) -> np.ndarray:
    """What each channel may hold on new images beyond what it was seen to, as shares of bins."""
    shares = tensor.shares()
    magnitudes = tensor.magnitudes
    usual = shares.mean(axis=0)
    if tensor.is_pooled:
        return np.asarray(_POOLED_WAKING_SHARE * usual)
    # A channel that is often active has shown its scale, and is simply smaller than the others.
    active = shares[:, ABOVE] @ (magnitudes > 0)
    peaks = tensor.largest_peaks(1)[0].max(axis=1)
    limits = _MOST_GROWTH * peaks / np.clip(active / _OFTEN, LEAST_SCALE, 1)
    is_within = (magnitudes <= limits[:, None]) | (peaks[:, None] == 0)
    share = _WAKING_SHARE + _UNSEEN_VALUES / tensor.values_per_channel
    return np.asarray(share * usual * is_within[:, None])


def _tensor_errors(
    tensor: Channels,
    steps: np.ndarray,
    zeros: np.ndarray,
    ceilings: np.ndarray,
    weights: _Weights,
    number_format: NumberFormat,
) -> np.ndarray:
    shares = tensor.shares()
    magnitudes = tensor.magnitudes
    shares += _waking(tensor)
    # A value below half a step becomes zero. That errs one way, so no pool evens it out.
    sizes = magnitudes[:, None]
    by_size = np.where(
        sizes < steps / 2, np.minimum(sizes**2, steps**2 / 12), weights.rounding * steps**2 / 12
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
        errors += weights.clipping * clipping
    return np.asarray(errors)


def region_costs(
    region: Region,
    channels: ChannelMap,
    surveyed: Mapping[str, Channels],
    gains: Mapping[str, np.ndarray],
    number_format: NumberFormat,
    *,
    shift: bool,
    clipping: float | None,
) -> Costs:
    """The error that each step would cause in each channel of a region.

    With `shift`, each channel's zero is moved so that both its ends just fit.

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
        peaks = surveyed[name_of(value)].largest_peaks(_PEAKS_COMPARED)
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
    steps = top * 2 ** (np.arange(1 - RUNGS, 1) / RUNGS_PER_OCTAVE)
    errors = np.zeros((len(numbers), RUNGS))
    for value, own in places.items():
        weights = _Weights(_rounding_weight(region, value, channels), clipping or 1.0)
        tensor = surveyed[name_of(value)]
        tensor_errors = _tensor_errors(
            tensor, steps, zeros[own], ceilings[own], weights, number_format
        )
        np.add.at(errors, own, gains[name_of(value)][:, None] * tensor_errors)
    if clipping is None:
        levels = np.stack([highest - zeros, np.maximum(zeros - lowest, 1)], axis=1)
        errors[steps < (seen / levels).max(axis=1, keepdims=True)] += errors.sum()
    return Costs(numbers, steps, errors, zeros, largest_steps)
