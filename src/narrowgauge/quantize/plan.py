"""What is settled before any number is chosen: the layers in INT8, and the tensors with a pair."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import size_profile
from narrowgauge.common.graphs import Use, name_of
from narrowgauge.models.shapes import input_shapes, with_shapes
from narrowgauge.placement.attention import Attention, attentions, irregular_attentions
from narrowgauge.placement.extra_nodes import WithExtraNodes
from narrowgauge.placement.fp8 import ForFp8
from narrowgauge.placement.layers import Layer, decodes_boxes, weighted_layers
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region
from narrowgauge.placement.tensorrt import ForTensorRT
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
    attentions: Sequence[Attention] = ()  # those whose operands read pairs
    warnings: tuple[str, ...] = ()  # of what was asked for, and cannot be had

    @cached_property
    def regions(self) -> list[Region]:
        return self.placement.regions(self.model.graph, self.readers)

    def allows_nodes(self, region: Region) -> bool:
        """Whether a region may have a Mul and a Sub of its own. Attention would no longer fuse."""
        uses = (use for each in region.readers.values() for use in each)
        return _operands(self.attentions).isdisjoint(uses) and self.placement.allows_nodes(region)

    @cached_property
    def channels(self) -> ChannelMap:
        # Where a region may have nodes of its own, no factor needs to begin before it.
        starts = {
            source.name
            for region in self.regions
            if not self.allows_nodes(region)
            for source in region.sources
            if region.is_only_int8(source) and self.placement.allows_mul_after(source)
        }
        return trace_channels(self.model, self.regions, starts)

    def only(self, names: Collection[str]) -> "Plan":
        """The plan with only these of its layers quantised, and no pair that it had not."""
        layers = [layer for layer in self.layers if layer.name in names]
        if len(layers) == len(self.layers):
            return self
        nodes = [layer.node for layer in layers]
        attentions = [each for each in self.attentions if each.projection in nodes]
        needed = self.placement.readers(self.model.graph, nodes) | _operands(attentions)
        readers = needed.intersection(self.readers)
        return replace(self, layers=layers, readers=readers, attentions=attentions)

    def storable(self, scale: float, at_most: float = np.inf) -> float:
        """The nearest activation scale that the graph can hold exactly."""
        is_half = self.is_half and is_half_scale(scale, self.number_format)
        kind = np.float16 if is_half else np.float32
        stored = kind(max(scale, LEAST_SCALE))
        return float(stored if float(stored) <= at_most else np.nextafter(stored, kind(0)))


def _operands(attentions: Iterable[Attention]) -> set[Use]:
    return {use for each in attentions for use in each.operands}


def make_plan(
    model: ir.Model,
    options: Int8Options,
    placement: Placement,
    known_tensors: Collection[str],
    number_format: NumberFormat = INT8,
) -> Plan:
    """The layers to quantise, and the tensors that get a pair.

    Of the pairs that no layer reads, the plan has only those on `known_tensors`.
    """

    def is_known(use: Use) -> bool:
        return getattr(use.node.inputs[use.idx], "name", None) in known_tensors

    if number_format.is_floating:
        placement = ForFp8(ForTensorRT() if placement.is_implicit else placement)
    elif options.extra_nodes:
        placement = WithExtraNodes()
    layers = _chosen_layers(model.graph, options, placement)
    is_wanted = number_format.is_floating if options.attention is None else options.attention
    fused = _fused_attentions(model, number_format) if is_wanted else []
    nodes = {layer.node for layer in layers}
    quantized = [a for a in fused if a.projection in nodes and all(map(is_known, a.operands))]
    if placement.spares_transposes:
        in_float = (each for each in attentions(model.graph) if each not in quantized)
        after_float = {each.projection for each in in_float if each.joins_heads}
        layers = [layer for layer in layers if layer.node not in after_float] or layers
        nodes = {layer.node for layer in layers}
    readers = {
        use for use in placement.readers(model.graph, nodes) if use.node in nodes or is_known(use)
    }
    is_half = options.float_type == "fp16" and not placement.is_implicit
    readers |= _operands(quantized)
    warnings = []
    if is_wanted:
        warnings = _attention_warnings(model.graph, fused, quantized, options, number_format)
    return Plan(
        model, placement, layers, readers, is_half, number_format, quantized, tuple(warnings)
    )


def _attention_warnings(
    graph: ir.Graph,
    fused: Sequence[Attention],
    quantized: Sequence[Attention],
    options: Int8Options,
    number_format: NumberFormat,
) -> list[str]:
    """Which attentions stay in float, and why."""
    precision = number_format.name.upper()
    causes = {
        f"TensorRT has no {precision} kernel for that size of head or number of tokens": [
            each.nodes[-1] for each in attentions(graph) if each not in fused
        ],
        f"no {precision} layer reads its result directly, or an operand has no range": [
            each.nodes[-1] for each in fused if each not in quantized
        ],
        "it has more steps than a scale, a mask and a Softmax": irregular_attentions(graph),
    }
    if options.attention and not quantized and not any(causes.values()):
        return ["calibration.attention=true changes nothing, since the model has no attention."]
    return [
        f"The attention at {', '.join(map(name_of, nodes))} stays in float, since {cause}."
        for cause, nodes in causes.items()
        if nodes
    ]


def _fused_attentions(model: ir.Model, number_format: NumberFormat) -> list[Attention]:
    """The attentions that TensorRT has a kernel for in this format, at every size of the input."""
    if not (found := list(attentions(model.graph))):
        return []
    shapes = input_shapes(model, batch=1)
    for name, (*_, largest) in size_profile(model).items():
        shapes[name] = (shapes[name][0], *largest)
    shaped = attentions(with_shapes(model, shapes).graph)
    return [
        each
        for each, with_sizes in zip(found, shaped, strict=True)
        if with_sizes.has_kernel_in(number_format.name)
    ]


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
