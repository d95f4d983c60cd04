"""Choosing each region's range, equalisation factors and zero-point shift, by estimated error."""

from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import Feeds
from narrowgauge.common.graphs import name_of
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.regions import Region
from narrowgauge.quantize import folding
from narrowgauge.quantize.auto.channel_sensitivity import Sensitivities
from narrowgauge.quantize.auto.channel_statistics import ChannelHistograms
from narrowgauge.quantize.auto.equalization import Problem, WeightError, choose_steps
from narrowgauge.quantize.auto.image_grid import image_grid
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.auto.step_errors import (
    STEPS_PER_OCTAVE,
    StepErrors,
    step_errors,
    weight_of_clipping,
)
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import LEAST_SCALE, Grid

# What GPTQ-style rounding leaves of the weights' error, roughly.
LEFT_BY_ROUNDING = 0.3
# Added nodes must lower their own region's error by this factor.
_LEAST_GAIN_OF_NODES = 1.1
_IMAGES_COMPARED = 16


def best_grids(
    plan: Plan,
    histograms: Mapping[str, ChannelHistograms],
    sensitivities: Sensitivities,
    samples: Feeds,
    method: Auto,
    peaked: Collection[Layer],
) -> dict[str, Grid]:
    """The grid of each paired tensor, but for those whose channels cannot be told apart."""
    search = _Search(plan, histograms, sensitivities, method, peaked)
    search.settle_starts()
    return search.grids(search.worth_nodes()) | search.exact_image_grids(samples)


class _Search:
    def __init__(
        self,
        plan: Plan,
        histograms: Mapping[str, ChannelHistograms],
        sensitivities: Sensitivities,
        method: Auto,
        peaked: Collection[Layer],
    ) -> None:
        self._plan = plan
        self._histograms = histograms
        self._method = method
        self._peaked_inputs = {layer.activation for layer in peaked}
        self._channels = plan.channels
        self._format = next(each for each in plan.regions.values() if not each.is_floating)
        self._placement = plan.placement(self._format)
        self._layers = {layer.node: layer for layer in plan.layers}
        self._rounded = {value.name for region in plan.regions for value in region.values}
        self._sensitivities = sensitivities
        self._regions = list(filter(self._is_searchable, plan.regions))
        # The numbers whose factors would need a Mul that lowers the error too little.
        self._held = np.zeros_like(self._channels.pinned)
        self._candidates = cache(self._step_errors)
        self._weights = cache(self._weight_errors)

    def _is_searchable(self, region: Region) -> bool:
        channels = self._channels
        if self._plan.regions[region] != self._format:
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
        peaks = (self._histograms[name].largest_peaks(1).max() for name in region.names)
        return bool(max(peaks) > self._format.highest * LEAST_SCALE)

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

    def _step_errors(self, region: Region, shift: bool) -> StepErrors:
        regions = list(self._plan.regions)
        depth = regions.index(region) / max(len(regions) - 1, 1)
        weight = weight_of_clipping(self._plan.model.graph, self._channels, depth)
        return step_errors(
            region,
            self._channels,
            self._histograms,
            self._sensitivities.tensors,
            self._format,
            shift=shift,
            clipping=weight if self._method.range_selection else None,
        )

    def _better_candidates(self, region: Region, with_nodes: bool, is_free: bool) -> StepErrors:
        """A region's candidates, with or without a shift.

        It is shifted if that is allowed and helps. `is_free` gives each channel its own step.
        """
        shifted = self._shifts(region, with_nodes) and self._candidates(region, True)
        # For a one-sided tensor, the shift can only help.
        if shifted and (shifted.zeros == self._format.lowest).all():
            return shifted

        def least_error(candidates: StepErrors) -> float:
            errors = candidates.errors
            return float(errors.min(axis=1).sum() if is_free else errors.sum(axis=0).min())

        plain = self._candidates(region, False)
        return min(plain, shifted, key=least_error) if shifted else plain

    def _weight_errors(self, region: Region) -> list[WeightError]:
        numbers = folding.region_numbers(region, self._channels)
        found = []
        left = LEFT_BY_ROUNDING if self._method.rounding else 1
        for value, uses in region.readers.items():
            places = np.searchsorted(numbers, self._channels.of(value).ravel())
            variance = self._histograms[name_of(value)].variance()
            for layer in (self._layers[use.node] for use in uses if use.node in self._layers):
                sensitivities = left * self._sensitivities.layers[layer.name]
                found.append(
                    WeightError(Linear(layer), places, variance, sensitivities, self._format)
                )
        return found

    def _problems(self, with_nodes: Collection[Region]) -> tuple[list[Problem], np.ndarray]:
        """Each region's terms in the objective, and which factors are free to change.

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
            candidates = self._better_candidates(region, region in with_nodes, bool(is_free))
            problems.append(Problem(candidates, variables, self._weights(region)))
        return problems, np.concatenate(free)

    def _errors(self, with_nodes: Collection[Region]) -> dict[Region, float]:
        problems, free = self._problems(with_nodes)
        scale_indices, factor_indices = choose_steps(problems, free)
        errors = (
            each.error(scale_index, factor_indices)
            for each, scale_index in zip(problems, scale_indices, strict=True)
        )
        return dict(zip(self._regions, errors, strict=True))

    def _improved(self, before: dict[Region, float], after: dict[Region, float]) -> set[Region]:
        """The regions whose error falls by enough to pay for a node."""
        least = self._placement.least_saving * sum(after.values())
        # The estimate is a mean over all places, and so understates what a head's peaks lose.
        urgent = {each for each in before if not self._peaked_inputs.isdisjoint(each.readers)}
        return {
            each
            for each in before
            if before[each] > _LEAST_GAIN_OF_NODES * after[each] + (0 if each in urgent else least)
        }

    def settle_starts(self) -> None:
        """Let equalisation start with a Mul only where that lowers the region's error enough."""
        if not self._channels.starts or not self._regions:
            return
        with_muls = self._errors(())
        for name in self._channels.starts:
            self._held[self._channels.numbers[name]] = True
        for region in self._improved(self._errors(()), with_muls):
            for source in (each for each in region.sources if each.name in self._channels.starts):
                self._held[self._channels.of(source)] = False

    def worth_nodes(self) -> set[Region]:
        """The regions that may have a Mul and a Sub of their own, and gain enough by them."""
        allowed = set(filter(self._plan.allows_nodes, self._regions))
        if not allowed:
            return set()
        return allowed & self._improved(self._errors(()), self._errors(allowed))

    def exact_image_grids(self, samples: Feeds) -> dict[str, Grid]:
        """The grid of each input that was made from bytes, and may have nodes to undo that."""
        grids = {}
        for region in filter(self._plan.allows_nodes, self._regions):
            image, *copies = region.values
            may_shift = self._method.rescaling and self._shifts(region, with_nodes=True)
            if copies or not image.is_graph_input() or not may_shift:
                continue
            images = samples.batch(range(min(len(samples), _IMAGES_COMPARED)))[name_of(image)]
            axis = self._channels.axis(image)
            if grid := image_grid(images, axis, self._plan, self._format):
                grids[name_of(image)] = grid
        return grids

    def grids(self, with_nodes: Collection[Region]) -> dict[str, Grid]:
        if not self._regions:
            return {}
        problems, free = self._problems(with_nodes)
        scale_indices, factor_indices = choose_steps(problems, free)
        factors = 2 ** (-factor_indices / STEPS_PER_OCTAVE)
        scales = []
        for problem, scale_index in zip(problems, scale_indices, strict=True):
            candidates = problem.candidates
            # A range that passes a Clip's ceiling is brought back to it: by the scale for the
            # channels that have no factor, and else by the factor.
            limit = candidates.largest_steps[~free[problem.variables]].min(initial=np.inf)
            scale = self._plan.storable(
                min(candidates.steps[scale_index], limit), self._format, at_most=limit
            )
            np.maximum.at(factors, problem.variables, scale / candidates.largest_steps)
            scales.append(scale)
        grids: dict[str, Grid] = {}
        for region, problem, scale in zip(self._regions, problems, scales, strict=True):
            own = factors[problem.variables].astype(np.float32)
            offsets = (-problem.candidates.zeros * scale).astype(np.float32)
            grid = folding.RegionGrid(scale, problem.candidates.numbers, own, offsets, self._format)
            grids |= {name_of(value): grid.at(self._channels.of(value)) for value in region.readers}
        return grids
