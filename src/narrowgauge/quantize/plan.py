"""What is settled before any number is chosen: the layers in INT8, and the tensors with a pair."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import Use
from narrowgauge.placement.extra_nodes import WithExtraNodes
from narrowgauge.placement.layers import Layer, decodes_boxes, weighted_layers
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region
from narrowgauge.quantize.channel_map import ChannelMap, trace_channels
from narrowgauge.quantize.fp16 import is_half_scale
from narrowgauge.quantize.number_formats import INT8, NumberFormat
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.scheme import LEAST_SCALE


@dataclass(frozen=True)
class Plan:
    model: ir.Model  # the float one
    placement: Placement
    layers: Sequence[Layer]
    readers: Collection[Use]  # the inputs that read a pair, the layers' among them
    is_half: bool  # whether the rest of the graph, and the scales, are FP16
    number_format: NumberFormat = INT8

    @cached_property
    def regions(self) -> list[Region]:
        return self.placement.regions(self.model.graph, self.readers)

    @cached_property
    def channels(self) -> ChannelMap:
        # Where a region may have nodes of its own, no factor needs to begin before it.
        starts = {
            source.name
            for region in self.regions
            if not self.placement.allows_nodes(region)
            for source in region.sources
            if region.is_only_int8(source) and self.placement.allows_mul_after(source)
        }
        return trace_channels(self.model, self.regions, starts)

    def only(self, names: Collection[str]) -> "Plan":
        """The plan with only these of its layers in INT8, and no pair that it had not."""
        layers = [layer for layer in self.layers if layer.name in names]
        if len(layers) == len(self.layers):
            return self
        needed = self.placement.readers(self.model.graph, [layer.node for layer in layers])
        return replace(self, layers=layers, readers=needed.intersection(self.readers))

    def storable(self, scale: float, at_most: float = np.inf) -> float:
        """The nearest activation scale that the graph can hold exactly."""
        is_half = self.is_half and is_half_scale(scale, self.number_format)
        kind = np.float16 if is_half else np.float32
        stored = kind(max(scale, LEAST_SCALE))
        return float(stored if float(stored) <= at_most else np.nextafter(stored, kind(0)))


def make_plan(
    model: ir.Model, options: Int8Options, placement: Placement, known_tensors: Collection[str]
) -> Plan:
    """The layers to quantise, and the tensors that get a pair.

    Of the pairs that no layer reads, the plan has only those on `known_tensors`.
    """
    if options.extra_nodes:
        placement = WithExtraNodes()
    layers = _chosen_layers(model.graph, options, placement)
    nodes = {layer.node for layer in layers}
    readers = {
        use
        for use in placement.readers(model.graph, nodes)
        if use.node in nodes or getattr(use.node.inputs[use.idx], "name", None) in known_tensors
    }
    return Plan(model, placement, layers, readers, is_half=options.float_type == "fp16")


def _excluded(layers: Sequence[Layer], options: Int8Options) -> set[Layer]:
    excluded = {layer for layer in layers if layer.node.op_type in options.exclude_types}
    for pattern in options.exclude:
        matches = [
            each for each in layers if each.name == pattern or fnmatchcase(each.name, pattern)
        ]
        if not matches:
            raise NarrowgaugeError(
                f"calibration.exclude: {pattern!r} matches no layer. Use * for any text, with "
                f"these names: {', '.join(layer.name for layer in layers)}."
            )
        excluded.update(matches)
    return excluded


def _chosen_layers(graph: ir.Graph, options: Int8Options, placement: Placement) -> list[Layer]:
    layers = weighted_layers(graph)
    if not layers:
        raise NarrowgaugeError(
            "The model has no Conv, ConvTranspose, Gemm or MatMul with constant float32 weights, "
            "so there is nothing to quantise. Export it in FP32, with its weights as constants."
        )
    excluded = _excluded(layers, options)
    left = [layer for layer in layers if layer not in excluded and not decodes_boxes(layer.node)]
    if not left:
        raise NarrowgaugeError(
            "calibration.exclude and exclude_types leave no layer to quantise. Exclude fewer."
        )
    return placement.paying(left)
