"""Folding the grids' factors and offsets into a graph's constants, where that is exact."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, Use, name_of, operand, sole_reader
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.regions import Region
from narrowgauge.quantize.biases import bias_behind, bias_of
from narrowgauge.quantize.channel_map import ChannelMap, clip_bounds, per_channel_operand
from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.scheme import Grid

# A range may end this far past a Clip's bound, in steps, and still stand in for it.
_BOUND_TOLERANCE = 0.01


@dataclass(frozen=True)
class RegionGrid:
    """A region's grid, by channel number, so that it holds for each of the region's tensors."""

    scale: float
    numbers: np.ndarray  # ascending
    factors: np.ndarray
    offsets: np.ndarray
    number_format: NumberFormat

    @classmethod
    def of(cls, region: Region, grids: Mapping[str, Grid], channels: ChannelMap) -> "RegionGrid":
        numbers = region_numbers(region, channels)
        factors = np.ones(len(numbers), np.float32)
        offsets = np.zeros(len(numbers), np.float32)
        for value in region.readers:
            grid = grids[name_of(value)]
            places = np.searchsorted(numbers, channels.of(value))
            if grid.factors is not None:
                factors[places] = grid.factors
            if grid.offsets is not None:
                offsets[places] = grid.offsets
        first = grids[region.names[0]]
        return cls(first.scale, numbers, factors, offsets, first.number_format)

    def at(self, numbers: np.ndarray) -> Grid:
        """The grid of the tensor with these channel numbers."""
        places = np.searchsorted(self.numbers, _without_leading_ones(numbers))
        factors = self.factors[places]
        offsets = self.offsets[places]
        return Grid(
            self.scale,
            factors if (factors != 1).any() else None,
            offsets if offsets.any() else None,
            number_format=self.number_format,
        )


def _without_leading_ones(array: np.ndarray) -> np.ndarray:
    while array.ndim > 1 and len(array) == 1:
        array = array[0]
    return array


def region_numbers(region: Region, channels: ChannelMap) -> np.ndarray:
    return np.unique(np.concatenate([channels.of(value).ravel() for value in region.values]))


def clamp_before(source: ir.Value) -> tuple[float, float] | None:
    """The bounds of the ReLU or Clip that makes a tensor, if one does."""
    maker = source.producer()
    return None if maker is None else clip_bounds(maker)


def saturates_by(grid: Grid, low: float, high: float) -> bool:
    """Whether Q's saturation does all that a clamp to these bounds would."""
    factors = 1 if grid.factors is None else grid.factors
    offsets = 0 if grid.offsets is None else grid.offsets
    least, greatest = ((bound * factors - offsets) / grid.scale for bound in (low, high))
    return bool(
        np.all(least <= grid.number_format.lowest + _BOUND_TOLERANCE)
        and np.all(greatest >= grid.number_format.highest - _BOUND_TOLERANCE)
    )


def bias_for_shift(region: Region, source: ir.Value, rounded: Container[str | None]) -> Use | None:
    """The bias that can shift a region's source, once any clamp between them is left to Q."""
    if not region.is_only_int8(source):
        return None
    clamp = source.producer()
    if clamp is None or clip_bounds(clamp) is None:
        return bias_behind(source, rounded)
    before = clamp.inputs[0]
    if before is None or before.name in rounded or sole_reader(before) is not clamp:
        return None
    return bias_behind(before, rounded)


def bias_for_unshift(reader: Use, rounded: Container[str | None]) -> Use | None:
    """The bias that can make up for the shift of a residual Add's skip branch."""
    return bias_behind(reader.node.outputs[0], rounded) if reader.node.op_type == "Add" else None


def foldable_factors(
    grids: Mapping[Region, RegionGrid], channels: ChannelMap
) -> tuple[np.ndarray, set[Region]]:
    """A factor for each channel number, and the regions whose factors need nodes instead."""
    unfolded: set[Region] = set()
    while True:
        factors = np.where(channels.pinned, np.float32(1), np.float32(np.nan))
        for region in unfolded:
            factors[grids[region].numbers] = 1
        for region, grid in grids.items():
            if region in unfolded:
                continue
            settled = factors[grid.numbers]
            agrees = np.all(np.isnan(settled) | (settled == grid.factors))
            if not agrees or not _keeps_ceilings(region, grid, channels):
                unfolded.add(region)
                break
            factors[grid.numbers] = grid.factors
        else:
            return np.nan_to_num(factors, nan=1), unfolded


def _keeps_ceilings(region: Region, grid: RegionGrid, channels: ChannelMap) -> bool:
    """Whether a region's range stays within the ceiling of each Clip before it.

    A factor passes a Clip only as a ReLU, so the range must not go beyond the Clip's.
    """
    for source in region.sources:
        own = grid.at(channels.of(source))
        bounds = clamp_before(source)
        if bounds and own.factors is not None and not saturates_by(own, -np.inf, bounds[1]):
            return False
    return True


def _multiply(editor: Editor, node: ir.Node, index: int, factors: np.ndarray) -> None:
    if (before := operand(node, index)) is not None:
        editor.set_constant(node, index, f"{node.name}_rescaled", before * factors)


def scale_bias(editor: Editor, node: ir.Node, factors: np.ndarray) -> None:
    if bias_of(node) is not None:
        _multiply(editor, node, 2, factors.reshape(-1))


def rescale_float_layer(
    editor: Editor, layer: Layer, before: np.ndarray, after: np.ndarray
) -> None:
    """Make a float layer read channels that are `before` times larger, and write `after` times."""
    factors = layer.per_output_channel(after)
    if (before != 1).any():
        factors = factors / layer.per_input_channel(before)
    _multiply(editor, layer.node, 1, factors)
    scale_bias(editor, layer.node, after)


def rescale_node(editor: Editor, node: ir.Node, before: np.ndarray, after: np.ndarray) -> None:
    """The same for any other node that `ChannelMap` lets factors reach."""
    if node.op_type == "LayerNormalization":
        _multiply(editor, node, 1, after.reshape(-1))
        scale_bias(editor, node, after)
    elif node.op_type == "BatchNormalization":
        _multiply(editor, node, 1, (after / before).reshape(-1))
        _multiply(editor, node, 3, before.reshape(-1))
        scale_bias(editor, node, after)
    elif node.op_type in ("Add", "Sub"):
        for index in (0, 1):
            _multiply(editor, node, index, _without_leading_ones(after))
    elif (scaling := per_channel_operand(node)) is not None:
        _multiply(editor, node, scaling, _without_leading_ones(after / before))
    elif node.op_type == "Clip":
        node.op_type = "Relu"
        node.resize_inputs(1)
