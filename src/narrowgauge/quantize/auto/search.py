"""Choosing each region's range, rescaling and shift, by the error in the layers that read it."""

from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import Feeds
from narrowgauge.common.graphs import name_of
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.regions import Region
from narrowgauge.quantize import folding
from narrowgauge.quantize.auto.costs import RUNGS_PER_OCTAVE, Costs, clipping_weight, region_costs
from narrowgauge.quantize.auto.gains import estimate_gains
from narrowgauge.quantize.auto.image_grid import image_grid
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.auto.steps import Problem, WeightCost, choose_steps
from narrowgauge.quantize.auto.survey import Channels
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import LEAST_SCALE, Grid

# What error-compensated rounding leaves of the weights' error, roughly.
LEFT_BY_ROUNDING = 0.3
# Added nodes must lower their own region's error by this factor.
_NODE_PRICE = 1.1
_IMAGES_COMPARED = 16


def best_grids(
    plan: Plan,
    surveyed: Mapping[str, Channels],
    samples: Feeds,
    method: Auto,
    peaked: Collection[Layer],
) -> dict[str, Grid]:
    """The grid of each paired tensor, but for those whose channels cannot be told apart."""
    search = _Search(plan, surveyed, method, peaked)
    search.settle_starts()
    return search.grids(search.worth_nodes()) | search.exact_image_grids(samples)


class _Search:
    def __init__(
        self, plan: Plan, surveyed: Mapping[str, Channels], method: Auto, peaked: Collection[Layer]
    ) -> None:
        self._plan = plan
        self._placement = plan.placement(INT8)
        self._surveyed = surveyed
        self._method = method
        self._peaked_inputs = {layer.activation for layer in peaked}
        self._channels = plan.channels
        self._formats = plan.regions
        self._layers = {layer.node: layer for layer in plan.layers}
        self._rounded = {value.name for region in plan.regions for value in region.values}
        self._gains = estimate_gains(plan, surveyed)
        self._regions = list(filter(self._is_searchable, plan.regions))
        # The numbers whose factors would need a Mul that has not been found worth it.
        self._held = np.zeros_like(self._channels.pinned)
        self._costs = cache(self._region_costs)
        self._weights = cache(self._weight_costs)

    def _is_searchable(self, region: Region) -> bool:
        channels = self._channels
        if self._formats[region].is_floating:
            return False
        for value in {*region.sources, *region.readers}:
            if channels.axis(value) is None and channels.of(value).size > 1:
                return False
        for value, uses in region.readers.items():
            for layer in (self._layers[use.node] for use in uses if use.node in self._layers):
                axis = 1 if layer.spatial_rank else channels.of(value).ndim - 1
                if not layer.is_regular or channels.axis(value) not in (axis, None):
                    return False
                if channels.of(value).size != Linear(layer).channels:
                    return False
        peaks = (self._surveyed[name].largest_peaks(1).max() for name in region.names)
        return bool(max(peaks) > self._formats[region].highest * LEAST_SCALE)

    def _is_padded(self, region: Region) -> bool:
        readers = (use.node for use in region.reading_inputs)
        return any(node in self._layers and self._layers[node].is_padded for node in readers)

    def _shifts(self, region: Region, with_nodes: bool) -> bool:
        method = self._method
        allows_pads = method.shifting_padded
        if allows_pads is None:
            allows_pads = self._placement.allows_pads
        if not method.shifting or (self._is_padded(region) and not allows_pads):
            return False
        if any(node.op_type == "Pad" for node in region.copies):
            return False
        if with_nodes:
            return True
        uses = region.reading_inputs
        # The stem's kernel takes in a MaxPool only together with the ReLU that a shift would drop.
        is_pooled = any(node.op_type == "MaxPool" for node in region.copies)
        return (
            not is_pooled
            and all(self._has_bias_to_shift(region, source) for source in region.sources)
            and all(
                u.node in self._layers or folding.bias_for_unshift(u, self._rounded) for u in uses
            )
        )

    def _has_bias_to_shift(self, region: Region, source: ir.Value) -> bool:
        bounds = folding.clamp_before(source)
        can_drop_clamp = bounds is None or bounds[0] == 0
        return can_drop_clamp and folding.bias_for_shift(region, source, self._rounded) is not None

    def _region_costs(self, region: Region, shift: bool) -> Costs:
        weight = clipping_weight(self._plan.model.graph, self._channels)
        return region_costs(
            region,
            self._channels,
            self._surveyed,
            self._gains.tensors,
            self._formats[region],
            shift=shift,
            clipping=weight if self._method.range_selection else None,
        )

    def _better_costs(self, region: Region, with_nodes: bool, is_free: bool) -> Costs:
        """A region's costs, with or without a shift.

        It is shifted if that is allowed and helps. `is_free` gives each channel its own step.
        """
        shifted = self._shifts(region, with_nodes) and self._costs(region, True)
        # For a one-sided tensor, the shift can only help.
        if shifted and (shifted.zeros == self._formats[region].lowest).all():
            return shifted

        def least_error(costs: Costs) -> float:
            errors = costs.errors
            return float(errors.min(axis=1).sum() if is_free else errors.sum(axis=0).min())

        plain = self._costs(region, False)
        return min(plain, shifted, key=least_error) if shifted else plain

    def _weight_costs(self, region: Region) -> list[WeightCost]:
        numbers = folding.region_numbers(region, self._channels)
        found = []
        left = LEFT_BY_ROUNDING if self._method.rounding else 1
        for value, uses in region.readers.items():
            places = np.searchsorted(numbers, self._channels.of(value).ravel())
            variance = self._surveyed[name_of(value)].variance()
            for layer in (self._layers[use.node] for use in uses if use.node in self._layers):
                gains = left * self._gains.layers[layer.name]
                found.append(
                    WeightCost(Linear(layer), places, variance, gains, self._formats[region])
                )
        return found

    def _problems(self, with_nodes: Collection[Region]) -> tuple[list[Problem], np.ndarray]:
        """Each region's part in the choice of steps, and which factors are free to move.

        A region with nodes has factors of its own, and pins those of the tensors around it.
        """
        free = [~self._channels.pinned & self._method.rescaling]
        problems = []
        free[0][self._held] = False
        for region in self._plan.regions:
            if region in with_nodes or region not in self._regions:
                free[0][folding.region_numbers(region, self._channels)] = False
        for region in self._regions:
            variables = folding.region_numbers(region, self._channels)
            if region in with_nodes:
                variables = sum(map(len, free)) + np.arange(len(variables))
                free.append(np.full(len(variables), self._method.rescaling))
            is_free = free[-1].all() if region in with_nodes else free[0][variables].all()
            costs = self._better_costs(region, region in with_nodes, bool(is_free))
            problems.append(Problem(costs, variables, self._weights(region)))
        return problems, np.concatenate(free)

    def _errors(self, with_nodes: Collection[Region]) -> dict[Region, float]:
        problems, free = self._problems(with_nodes)
        rungs, moves = choose_steps(problems, free)
        errors = (each.error(rung, moves) for each, rung in zip(problems, rungs, strict=True))
        return dict(zip(self._regions, errors, strict=True))

    def _improved(self, before: dict[Region, float], after: dict[Region, float]) -> set[Region]:
        """The regions whose error falls by enough to pay for a node."""
        least = self._placement.least_saving * sum(after.values())
        # The estimate is a mean over all places, and so understates what a head's peaks lose.
        urgent = {each for each in before if not self._peaked_inputs.isdisjoint(each.readers)}
        return {
            each
            for each in before
            if before[each] > _NODE_PRICE * after[each] + (0 if each in urgent else least)
        }

    def settle_starts(self) -> None:
        """Let a factor begin with a Mul only where that pays for itself in the region after it."""
        if not self._channels.starts or not self._regions:
            return
        with_muls = self._errors(())
        for name in self._channels.starts:
            self._held[self._channels.numbers[name]] = True
        for region in self._improved(self._errors(()), with_muls):
            for source in (each for each in region.sources if each.name in self._channels.starts):
                self._held[self._channels.of(source)] = False

    def worth_nodes(self) -> set[Region]:
        """The regions where a Mul and a Sub of their own are allowed, and pay for themselves."""
        allowed = set(filter(self._plan.allows_nodes, self._regions))
        if not allowed:
            return set()
        return allowed & self._improved(self._errors(()), self._errors(allowed))

    def exact_image_grids(self, samples: Feeds) -> dict[str, Grid]:
        """The grid of each input that was made from bytes, and may have nodes to undo that."""
        grids: dict[str, Grid] = {}
        for value in self._plan.model.graph.inputs:
            grids |= self._exact_image_grid(value, samples)
        return grids

    def _exact_image_grid(self, image: ir.Value, samples: Feeds) -> dict[str, Grid]:
        region = next((each for each in self._regions if each.values == [image]), None)
        if region is None or not self._plan.allows_nodes(region):
            return {}
        if not (self._method.rescaling and self._shifts(region, with_nodes=True)):
            return {}
        images = samples.batch(range(min(len(samples), _IMAGES_COMPARED)))[name_of(image)]
        grid = image_grid(images, self._channels.axis(image), self._plan, self._formats[region])
        return {name_of(image): grid} if grid else {}

    def grids(self, with_nodes: Collection[Region]) -> dict[str, Grid]:
        if not self._regions:
            return {}
        problems, free = self._problems(with_nodes)
        rungs, moves = choose_steps(problems, free)
        factors = 2 ** (-moves / RUNGS_PER_OCTAVE)
        scales = []
        for region, problem, rung in zip(self._regions, problems, rungs, strict=True):
            costs = problem.costs
            # A range that passes a Clip's ceiling is brought back to it: by the scale for the
            # channels that have no factor, and else by the factor.
            limit = costs.largest_steps[~free[problem.variables]].min(initial=np.inf)
            scale = self._plan.storable(
                min(costs.steps[rung], limit), self._formats[region], at_most=limit
            )
            np.maximum.at(factors, problem.variables, scale / costs.largest_steps)
            scales.append(scale)
        grids: dict[str, Grid] = {}
        for region, problem, scale in zip(self._regions, problems, scales, strict=True):
            own = factors[problem.variables].astype(np.float32)
            offsets = (-problem.costs.zeros * scale).astype(np.float32)
            grid = folding.RegionGrid(
                scale, problem.costs.numbers, own, offsets, self._formats[region]
            )
            grids |= {name_of(value): grid.at(self._channels.of(value)) for value in region.readers}
        return grids
