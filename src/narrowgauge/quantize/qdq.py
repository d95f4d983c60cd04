"""A plan and its scheme as the Q/DQ graph that is deployed."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, Use, name_of
from narrowgauge.placement.layers import Layer, weighted_layers
from narrowgauge.placement.regions import Region
from narrowgauge.quantize import folding, nodes
from narrowgauge.quantize.biases import add_to_bias, add_to_layer
from narrowgauge.quantize.folding import RegionGrid
from narrowgauge.quantize.fp16 import half_weights
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import Grid, Scheme


def insert_qdq(plan: Plan, scheme: Scheme) -> ir.Model:
    """The graph with the scheme's pairs and weights, and all else still in FP32.

    Factors and offsets that fold into no constant become nodes.
    """
    return _Writer(plan, scheme).write()


class _Writer:
    """The writer of the INT8 graph. It edits a copy of the plan's, with the same names."""

    def __init__(self, plan: Plan, scheme: Scheme) -> None:
        self._plan = plan
        self._scheme = scheme
        self._editor = Editor(plan.model.clone())
        graph = self._editor.graph
        self._nodes = dict(zip(plan.model.graph, graph, strict=True))
        self._values = ir.convenience.create_value_mapping(graph)
        self._layers = {layer.name: layer for layer in weighted_layers(graph)}
        self._rounded = {value.name for region in plan.regions for value in region.values}
        self._grids: dict[ir.Value, Grid] = {}
        self._unfolded: set[Region] = set()
        self._output_factors: dict[str, np.ndarray] = {}  # of the INT8 layers
        self._shifts: list[tuple[Use, np.ndarray]] = []  # biases, and what to add to each

    def write(self) -> ir.Model:
        self._settle_grids()
        for region in self._plan.regions:
            self._write_region(region)
        for layer in self._plan.layers:
            self._write_layer(self._layers[layer.name])
        # Last, since these amounts are in the units of the rescaled channels.
        for bias, amounts in self._shifts:
            add_to_bias(self._editor, Use(self._nodes[bias.node], bias.idx), amounts)
        self._editor.finish()
        return self._editor.model

    def _settle_grids(self) -> None:
        """Give each tensor of a region its grid, and fold the factors that can be."""
        plan = self._plan
        stored = self._scheme.grids
        if all(grid.factors is None and grid.offsets is None for grid in stored.values()):
            for region in plan.regions:
                self._grids.update(dict.fromkeys(region.values, stored[region.names[0]]))
            return
        channels = plan.channels
        grids = {region: RegionGrid.of(region, stored, channels) for region in plan.regions}
        for region, grid in grids.items():
            self._grids.update({value: grid.at(channels.of(value)) for value in region.values})
        by_number, self._unfolded = folding.foldable_factors(grids, channels)
        self._fold({name: by_number[numbers] for name, numbers in channels.numbers.items()})

    def _fold(self, factors: Mapping[str | None, np.ndarray]) -> None:
        for node in self._nodes.values():
            inputs = [factors[v.name] for v in node.inputs if v is not None and v.name in factors]
            after = factors.get(node.outputs[0].name)
            if after is None or ((after == 1).all() and (inputs[0] == 1).all()):
                continue
            if node.name in self._scheme.layers:  # whose weights are for their input's factors
                self._output_factors[name_of(node)] = after.reshape(-1)
            elif node.name in self._layers:
                folding.rescale_float_layer(self._editor, self._layers[node.name], inputs[0], after)
            else:
                folding.rescale_node(self._editor, node, inputs[0], after)

    def _write_region(self, region: Region) -> None:
        stored = {value: self._values[name_of(value)] for value in region.values}
        for source in region.sources:
            stored[source] = self._onto_grid(region, source)
        paired = {value for value, _ in region.pairs()}
        for value in region.values:
            read = stored[value]
            if value in paired:
                read = nodes.pair(self._editor, read, self._grids[value])
            restored = None
            for use in region.int8_uses(value):
                if self._gets_a_pad(use.node.name):  # which comes before a pair of its own
                    self._nodes[use.node].replace_input_with(use.idx, stored[value])
                    continue
                takes_grid = use.node in region.copies or use.node.name in self._scheme.layers
                if takes_grid or self._unshift_by_bias(region, use, self._grids[value]):
                    self._nodes[use.node].replace_input_with(use.idx, read)
                    continue
                factors = self._grids[value].factors if region in self._unfolded else None
                offsets = self._grids[value].offsets
                restored = restored or nodes.off_grid(self._editor, read, factors, offsets)
                self._nodes[use.node].replace_input_with(use.idx, restored)

    def _gets_a_pad(self, name: str | None) -> bool:
        """Whether a node is an INT8 layer that pads a shifted input."""
        if name not in self._scheme.layers:
            return False
        is_shifted = self._scheme.grids[self._scheme.layers[name].tensor].offsets is not None
        return is_shifted and self._layers[name].is_padded

    def _onto_grid(self, region: Region, source: ir.Value) -> ir.Value:
        """The tensor that a region's Q reads for one of its sources."""
        grid = self._grids[source]
        value = self._values[name_of(source)]
        needs_mul = grid.factors is not None and (
            region in self._unfolded or source.name in self._plan.channels.starts
        )
        factors = grid.factors if needs_mul else None
        maker = source.producer()
        layer = (
            self._layers[name_of(maker)] if maker and maker.name in self._scheme.layers else None
        )
        if factors is not None and layer and layer.is_regular and region.is_only_int8(source):
            self._output_factors[layer.name] = factors.reshape(-1)
            factors = None
        bounds = folding.clamp_before(source)
        bias = folding.bias_for_shift(region, source, self._rounded)
        is_exact = factors is None and (bounds is None or folding.saturates_by(grid, *bounds))
        if grid.offsets is None or bias is None or not is_exact:
            return nodes.onto_grid(self._editor, value, factors, grid.offsets)
        self._shifts.append((bias, -grid.offsets))
        if bounds is None:
            return value
        clamp = value.producer()
        assert clamp is not None
        assert clamp.inputs[0] is not None
        value.replace_all_uses_with(clamp.inputs[0])
        return clamp.inputs[0]

    def _unshift_by_bias(self, region: Region, use: Use, grid: Grid) -> bool:
        """Let a residual Add read a shifted pair directly, if a bias can make up for the shift."""
        bias = folding.bias_for_unshift(use, self._rounded)
        is_rescaled = region in self._unfolded and grid.factors is not None
        if grid.offsets is None or bias is None or is_rescaled:
            return False
        self._shifts.append((bias, grid.offsets))
        return True

    def _write_layer(self, layer: Layer) -> None:
        weights = self._scheme.layers[layer.name]
        grid = self._scheme.grids[weights.tensor]
        factors = self._output_factors.get(layer.name, np.ones(1, np.float32))
        if layer.name in self._output_factors:
            folding.scale_bias(self._editor, layer.node, factors)
        integers = weights.integers
        scales = layer.per_output_channel(weights.scales * factors)
        if self._plan.is_half:
            integers, stored = half_weights(integers, scales, weights.number_format)
        else:
            stored = scales
        correction = None if weights.correction is None else weights.correction * factors
        if grid.offsets is not None and correction is not None:
            # The offsets are large beside the signal, so even FP16's rounding of a scale shows.
            change = integers * stored - weights.integers * scales
            correction += layer.summed_by_output(change * layer.per_input_channel(grid.offsets))
            if self._gets_a_pad(layer.name):
                nodes.padded_before_shift(self._editor, layer, grid)
        nodes.store_weights(self._editor, layer, integers, stored.reshape(-1))
        if correction is not None:
            add_to_layer(self._editor, layer, correction)
