"""What is settled before any scale is chosen: each layer's format, and the tensors with a pair."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import size_profile
from narrowgauge.common.graphs import Use, data_uses, name_of
from narrowgauge.cost.attention import Attention, attentions, irregular_attentions
from narrowgauge.cost.estimated import EstimatedCosts
from narrowgauge.cost.gelu import Gelu, gelus
from narrowgauge.cost.model import CostModel, GraphCost, SharedScale
from narrowgauge.models.shapes import input_shapes, with_shapes
from narrowgauge.placement.extra_nodes import WithExtraNodes
from narrowgauge.placement.fp8 import ForFp8
from narrowgauge.placement.layers import Layer, decodes_boxes, weighted_layers
from narrowgauge.placement.payoff import unprofitable_nodes
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region, regions_of
from narrowgauge.quantize.channel_map import ChannelMap, trace_channels
from narrowgauge.quantize.fp16 import is_half_scale
from narrowgauge.quantize.number_formats import INT8, NUMBER_FORMATS, NumberFormat
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.scheme import LEAST_SCALE


def _tensor(use: Use) -> ir.Value | None:
    return use.node.inputs[use.idx]


@dataclass(frozen=True)
class Plan:
    model: ir.Model  # the float one
    runtime: Placement
    options: Int8Options
    costs: CostModel
    formats: Mapping[Layer, NumberFormat]  # of the quantised layers; the others stay float
    pairable: Collection[Use]  # the inputs that may read a pair, beside the layers'
    fusable_attentions: Callable[[NumberFormat], Sequence[Attention]]
    gelus: Sequence[Gelu]

    @property
    def layers(self) -> list[Layer]:
        return list(self.formats)

    @property
    def is_half(self) -> bool:
        """Whether the rest of the graph, and the scales, are FP16."""
        return self.options.float_type == "fp16" and not self.runtime.is_implicit

    def placement(self, number_format: NumberFormat) -> Placement:
        if number_format.is_floating:
            return ForFp8(self.runtime)
        return WithExtraNodes() if self.options.extra_nodes else self.runtime

    @cached_property
    def attentions(self) -> dict[Attention, NumberFormat]:
        """Those whose operands read pairs, which have the format of the layer after them."""
        by_node = {layer.node: each for layer, each in self.formats.items()}
        return {
            attention: number_format
            for number_format in filter(self.options.wants_attention_in, set(by_node.values()))
            for attention in self.fusable_attentions(number_format)
            if attention.projection and by_node.get(attention.projection) == number_format
            if all(use in self.pairable for use in attention.operands)
        }

    @cached_property
    def readers(self) -> dict[Use, NumberFormat]:
        """The inputs that read a pair, the layers' among them. A tensor has only one format."""
        readers = {Use(layer.node, 0): each for layer, each in self.formats.items()}
        for attention, number_format in self.attentions.items():
            readers |= dict.fromkeys(attention.operands, number_format)
        first_reader: dict[ir.Value | None, Use] = {}
        for use, number_format in readers.items():
            other = first_reader.setdefault(_tensor(use), use)
            if readers[other] != number_format:
                raise NarrowgaugeError(
                    f"The layers {other.node.name!r} and {use.node.name!r} read the same tensor, "
                    "which is held in one format. Give them the same precision, or one FP16."
                )
        for number_format in dict.fromkeys(self.formats.values()):
            nodes = [layer.node for layer, each in self.formats.items() if each == number_format]
            for use in self.placement(number_format).readers(self.model.graph, nodes):
                if use not in self.pairable:
                    continue
                other = first_reader.setdefault(_tensor(use), use)
                if readers.get(other, number_format) == number_format:
                    readers[use] = number_format
        return readers

    @cached_property
    def regions(self) -> dict[Region, NumberFormat]:
        graph = self.model.graph
        regions: dict[Region, NumberFormat] = {}
        for number_format in dict.fromkeys(self.readers.values()):
            own = {use for use, each in self.readers.items() if each == number_format}
            in_other_formats = set(map(_tensor, self.readers.keys() - own))
            for region in self.placement(number_format).regions(graph, own):
                parts = [region]
                if not in_other_formats.isdisjoint(region.values):  # so its copies stay float
                    parts = regions_of(graph, region.reading_inputs, copies=())
                regions |= dict.fromkeys(parts, number_format)
        return regions

    @cached_property
    def cost(self) -> GraphCost:
        scales = [
            SharedScale(each.name, [use for _, uses in region.pairs() for use in uses])
            for region, each in self.regions.items()
        ]
        layers = {layer.name: each.name for layer, each in self.formats.items()}
        return self.costs.cost(layers, scales)

    def allows_nodes(self, region: Region) -> bool:
        """Whether a region may have a Mul and a Sub of its own. Attention would no longer fuse."""
        operands = {use for each in self.attentions for use in each.operands}
        placement = self.placement(self.regions[region])
        if not placement.allows_nodes_after_gelu and any(map(self._ends_gelu, region.sources)):
            return False
        return operands.isdisjoint(region.reading_inputs) and placement.allows_nodes(region)

    def _ends_gelu(self, value: ir.Value) -> bool:
        return any(value is each.output for each in self.gelus)

    @cached_property
    def channels(self) -> ChannelMap:
        # Where a region may have nodes of its own, no factor needs to begin before it.
        starts = {
            source.name
            for region, each in self.regions.items()
            if not self.allows_nodes(region)
            for source in region.sources
            if region.is_only_int8(source) and self.placement(each).allows_mul_after(source)
            if not self._ends_gelu(source)
        }
        return trace_channels(self.model, self.regions, starts)

    def with_formats(self, formats: Mapping[Layer, NumberFormat]) -> "Plan":
        """The plan with these layers, but for each INT8 product whose GELU is read as floats.

        TensorRT's kernel for that has given NaN, so every plan is made here.
        """
        kept = {layer.node: each for layer, each in formats.items()}
        for gelu in reversed(self.gelus):  # since a product that goes may read an earlier GELU
            is_int8 = gelu.product in kept and kept[gelu.product] == INT8
            if gelu.product and is_int8 and gelu.is_read_as_float(lambda use: use.node in kept):
                del kept[gelu.product]
        return replace(self, formats={each: formats[each] for each in formats if each.node in kept})

    def without(self, names: Collection[str | None]) -> "Plan":
        """The plan with these layers in float, and no pair that it had not."""
        formats = {layer: each for layer, each in self.formats.items() if layer.name not in names}
        if len(formats) == len(self.formats):
            return self
        return replace(self.with_formats(formats), pairable=self.readers.keys())

    def with_precisions(self, precisions: Mapping[str, str]) -> "Plan":
        """The plan with these layers in `fp16`, `int8` or `fp8`, whatever that costs."""
        layers = {layer.name: layer for layer in weighted_layers(self.model.graph)}
        for name, precision in precisions.items():
            if name not in layers or precision not in ("fp16", *NUMBER_FORMATS):
                raise NarrowgaugeError(
                    f"{name!r} cannot be in {precision!r}. Give fp16, int8 or fp8 for any of "
                    f"these layers: {', '.join(layers)}."
                )
        chosen = {layer.name: each.name for layer, each in self.formats.items()} | dict(precisions)
        quantized = (name for name in layers if chosen.get(name) in NUMBER_FORMATS)
        return self.with_formats({layers[n]: NUMBER_FORMATS[chosen[n]] for n in quantized})

    def storable(self, scale: float, number_format: NumberFormat, at_most: float = np.inf) -> float:
        """The nearest activation scale that the graph can hold exactly."""
        kind = np.float16 if self.is_half and is_half_scale(scale, number_format) else np.float32
        stored = kind(max(scale, LEAST_SCALE))
        return float(stored if float(stored) <= at_most else np.nextafter(stored, kind(0)))


def _eligible(plan: Plan, number_format: NumberFormat) -> Plan:
    """The plan with every layer that may have this format, whether that pays or not."""
    allowed = _allowed_layers(plan.model.graph, plan.options)
    layers = plan.placement(number_format).eligible(allowed)
    return plan.with_formats(dict.fromkeys(layers, number_format))


def make_plan(
    model: ir.Model,
    options: Int8Options,
    runtime: Placement,
    known_tensors: Collection[str],
    number_format: NumberFormat = INT8,
    costs: CostModel | None = None,
) -> Plan:
    """The plan with this format wherever it pays, by `costs` or else by estimate.

    Of the pairs that no layer reads, it has only those on `known_tensors`.
    """
    values = ir.convenience.create_value_mapping(model.graph)
    pairable = {use for name in values.keys() & known_tensors for use in data_uses(values[name])}
    costs = costs or EstimatedCosts(model, runtime.linted_as)
    fusable = cache(partial(_fusable_attentions, model))
    fp16 = Plan(model, runtime, options, costs, {}, pairable, fusable, list(gelus(model.graph)))
    placement = fp16.placement(number_format)

    def plan_of(layers: Sequence[Layer]) -> Plan:
        return fp16.with_formats(dict.fromkeys(layers, number_format))

    plan = _eligible(fp16, number_format)
    if placement.spares_transposes:
        in_float = (each for each in attentions(model.graph) if each not in plan.attentions)
        after_float = {each.projection for each in in_float if each.joins_heads}
        others = [layer for layer in plan.layers if layer.node not in after_float]
        plan = plan_of(others or plan.layers)
    if plan.is_half and placement.minds_cost and not options.ignore_cost:
        dear = unprofitable_nodes(plan.regions, plan.cost, fp16.cost)
        plan = plan_of([layer for layer in plan.layers if layer.name not in dear])
    return plan


def plan_warnings(plan: Plan, number_format: NumberFormat) -> list[str]:
    """What was asked for in this format, and stays in float."""
    graph = plan.model.graph
    precision = number_format.name.upper()
    if not plan.formats and not _eligible(plan, number_format).formats:
        return [
            f"The {precision} graph has no quantised layer, since a product before GELU needs the "
            "layer after it quantised too. That layer is excluded, too thin or missing."
        ]
    if not plan.formats:
        return [
            f"{precision} costs more than FP16 in every part of this model, by estimate, so its "
            "graph is FP16. To time it anyway, set calibration.ignore_cost=true."
        ]
    if not plan.options.wants_attention_in(number_format):
        return []
    fused = plan.fusable_attentions(number_format)
    causes = {
        f"TensorRT has no {precision} kernel for that size of head or number of tokens": [
            each.nodes[-1] for each in attentions(graph) if each not in fused
        ],
        f"no {precision} layer reads its result directly, or an operand has no range": [
            each.nodes[-1] for each in fused if each not in plan.attentions
        ],
        "it has more steps than a scale, a mask and a Softmax": irregular_attentions(graph),
    }
    if plan.options.attention and not plan.attentions and not any(causes.values()):
        return ["calibration.attention=true changes nothing, since the model has no attention."]
    return [
        f"The attention at {', '.join(map(name_of, nodes))} stays in float, since {cause}."
        for cause, nodes in causes.items()
        if nodes
    ]


def _fusable_attentions(model: ir.Model, number_format: NumberFormat) -> list[Attention]:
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


def _allowed_layers(graph: ir.Graph, options: Int8Options) -> list[Layer]:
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
    return left
