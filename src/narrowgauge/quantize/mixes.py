"""A model's plans as the search sees them: groups of layers, each with a few precisions."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import Feeds
from narrowgauge.common.graphs import name_of
from narrowgauge.cost.model import GraphCost
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.number_formats import INT8, NUMBER_FORMATS
from narrowgauge.quantize.plain import plain_scheme
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.quantizer import Quantizer
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import group_errors
from narrowgauge.quantize.tuned import ATTENTION, EXTRA_NODES, FUSED_NODES, TunedPlan
from narrowgauge.tuning.search import MOST_BUILDS
from narrowgauge.tuning.space import FP16, Candidate, Edge, Priced, Space, Technique, group_shares

# With no device, the fits of `auto` take nearly all the time. FP16 is one of these candidates.
MOST_FITTED_CANDIDATES = 6
_LEAST_RANKING_SAMPLES, _MOST_RANKING_SAMPLES = 8, 32
_RANKING_VALUES = 2**20
_SKETCHES = 8
# The costs are beyond a plan's estimate, which has the pairs and none of the added nodes.
_GUESSES = {
    ATTENTION: Technique(error_ratio=1.3, cost_ratio=1),
    EXTRA_NODES: Technique(error_ratio=0.6, cost_ratio=1.3),
    FUSED_NODES: Technique(error_ratio=0.8, cost_ratio=1),
}


class Mixes:
    """The layers that read one tensor are a group, since a tensor is held in one format.

    Any other node counts with the latest group before it, whose kernel it may fuse into.
    """

    def __init__(
        self,
        quantizer: Quantizer,
        defaults: Mapping[str, Collection[str]],
        eligible: Mapping[str, Collection[str]],
        techniques: Sequence[str] = (),
    ) -> None:
        """For each precision: the layers of its default plan, and all that may have it."""
        self._quantizer = quantizer
        self._defaults = defaults
        self._eligible = eligible
        self._techniques = techniques
        self._plan = quantizer.default_plan(INT8)
        by_tensor: dict[ir.Value, list[str]] = {}
        for layer in weighted_layers(quantizer.model.graph):
            by_tensor.setdefault(layer.activation, []).append(layer.name)
        self._groups = list(by_tensor.values())
        self._group_of = {name: n for n, names in enumerate(self._groups) for name in names}
        self._layer_groups = dict(self._group_of)
        for node in quantizer.model.graph:
            if earlier := self._groups_before(node):
                self._group_of.setdefault(name_of(node), max(earlier.values()))
        self.fp16 = Candidate((FP16,) * len(self._groups))

    @classmethod
    def within(cls, quantizer: Quantizer, plan: Plan) -> "Mixes":
        """Those that keep some of a plan's layers in FP16, and change nothing else."""
        (number_format,) = set(plan.formats.values())
        layers = {number_format.name: {layer.name for layer in plan.layers}}
        return cls(quantizer, layers, layers)

    @classmethod
    def in_precisions(
        cls, quantizer: Quantizer, precisions: Sequence[str], *, is_timed: bool
    ) -> "Mixes":
        """All mixes of these with FP16, and with each technique that the settings leave open."""
        options = quantizer.options
        attention = options.attention is None or options.attention
        widest = replace(options, ignore_cost=True, attention=attention)
        defaults, eligible = {}, {}
        techniques: set[str] = set()
        for name in precisions:
            number_format = NUMBER_FORMATS[name]
            plan = quantizer.planning(number_format).plan(widest, number_format)
            defaults[name] = {layer.name for layer in quantizer.default_plan(number_format).layers}
            eligible[name] = {layer.name for layer in plan.layers} | defaults[name]
            if number_format is INT8:
                techniques.update(_open_techniques(quantizer, plan))
                # The rules may leave the stem in float for its few channels. A device can tell.
                stem = weighted_layers(plan.model.graph)[0].name
                eligible[name] |= {stem} & quantizer.allowed_layers
        if not is_timed:  # by estimate, each of those nodes is a kernel, and they never pay
            techniques.discard(EXTRA_NODES)
        return cls(quantizer, defaults, eligible, sorted(techniques))

    @property
    def most_estimated(self) -> int:
        """How many to try by default where nothing is built."""
        return MOST_FITTED_CANDIDATES if isinstance(self._quantizer.method, Auto) else MOST_BUILDS

    def _groups_before(self, node: ir.Node) -> dict[ir.Value, int]:
        """The group that writes each of a node's inputs."""
        writers = {value: value.producer() for value in node.inputs if value is not None}
        return {
            value: self._group_of[writer.name]
            for value, writer in writers.items()
            if writer is not None and writer.name in self._group_of
        }

    def _with(self, precision: str, layers: Collection[str]) -> Candidate:
        chosen = (any(name in layers for name in group) for group in self._groups)
        return Candidate(tuple(precision if each else FP16 for each in chosen))

    def plain(self, precision: str) -> Candidate:
        """The default plan. If that is FP16, the precision wherever it may be."""
        return self._with(precision, self._defaults[precision] or self._eligible[precision])

    def _layers(self, candidate: Candidate) -> dict[str, str]:
        return {
            name: precision if name in self._eligible.get(precision, ()) else FP16
            for group, precision in zip(self._groups, candidate.precisions, strict=True)
            for name in group
        }

    def tuned_plan(self, candidate: Candidate) -> TunedPlan:
        """With the layers in the graph's order, and in the precisions that they really get."""
        formats = {layer.name: each.name for layer, each in self.plan(candidate).formats.items()}
        names = (layer.name for layer in weighted_layers(self._quantizer.model.graph))
        layers = {name: formats.get(name, FP16) for name in names}
        return TunedPlan(techniques=tuple(sorted(candidate.techniques)), layers=layers)

    def plan(self, candidate: Candidate) -> Plan:
        return self._quantizer.plan_of(self._layers(candidate), candidate.techniques)

    def shares(self, cost: GraphCost) -> dict[frozenset[int], float]:
        """A kernel that has a layer counts with that alone, whatever else it has taken in."""
        kernels = [
            each._replace(nodes=each.nodes.intersection(self._layer_groups) or each.nodes)
            for each in cost.kernels
        ]
        return group_shares(GraphCost(kernels), self._group_of)

    @cached_property
    def _fp16_total(self) -> float:
        return self._plan.costs.cost({}, ()).total

    def estimated(self, candidate: Candidate) -> Priced:
        cost = self.plan(candidate).cost
        return Priced(candidate, cost.total / self._fp16_total, self.shares(cost))

    def sketches(self) -> list[Priced]:
        """The estimates of some random mixes, which show what converting each tensor costs."""
        generator = np.random.default_rng(0)
        choices = [[FP16, *each] for each in self._choices]
        mixes = (
            tuple(each[generator.integers(len(each))] for each in choices) for _ in range(_SKETCHES)
        )
        return [self.estimated(Candidate(each)) for each in dict.fromkeys(mixes)]

    @cached_property
    def _choices(self) -> list[list[str]]:
        """The precisions beside FP16 that each group may have."""
        return [
            [name for name, layers in self._eligible.items() if not set(group).isdisjoint(layers)]
            for group in self._groups
        ]

    def _edges(self) -> list[Edge]:
        written = self._plan.channels.shapes
        sizes: dict[tuple[int, int], float] = {}
        for node in self._quantizer.model.graph:
            for value, writer in self._groups_before(node).items():
                if writer != (reader := self._group_of[name_of(node)]):
                    sizes[writer, reader] = math.prod(written.get(name_of(value), (0,)))
        # FP16 writes two bytes of each value and reads them. Quantising reads two and writes one.
        moved = 4 * sum(sizes.values()) or 1
        return [Edge(*ends, 3 * size / moved) for ends, size in sizes.items()]

    def _errors(
        self, precision: str, fitted: Scheme, rows: Sequence[int]
    ) -> tuple[dict[int, float], int]:
        """By group. Those that the fit left out are measured with plain ranges and rounding."""
        quantizer = self._quantizer
        plan = self.plan(self._with(precision, self._eligible[precision]))
        statistics = quantizer.planning(NUMBER_FORMATS[precision]).statistics
        scheme = plain_scheme(plan, statistics, quantizer.method)
        groups = {}
        for number, group in enumerate(self._groups):
            if names := [name for name in group if name in scheme.layers]:
                groups[number] = names
            if names and fitted.layers.keys() >= set(names):
                tensor = fitted.layers[names[0]].tensor
                scheme.grids[tensor] = fitted.grids[tensor]
                scheme.layers.update({name: fitted.layers[name] for name in names})
        comparison = quantizer.compared_on(rows[-_ranking_samples(quantizer.samples) :])
        errors, power = group_errors(plan.model, scheme, list(groups.values()), comparison)
        return dict(zip(groups, errors, strict=True)), power

    def space(self, fitted: Mapping[str, Scheme], rows: Sequence[int]) -> Space:
        """`fitted` has each precision's plain scheme. Errors are measured on some of `rows`."""
        errors: list[dict[str, float]] = [{} for _ in self._groups]
        powers = []
        for precision, scheme in fitted.items():
            found, power = self._errors(precision, scheme, rows)
            powers.append(power)
            for group, error in found.items():
                errors[group][precision] = error
        techniques = {}
        for name in self._techniques if INT8.name in fitted else ():
            plain = self.plain(INT8.name)
            with_it = self.estimated(replace(plain, techniques=frozenset([name])))
            ratio = with_it.cost / self.estimated(plain).cost
            guess = _GUESSES[name]
            techniques[name] = guess._replace(cost_ratio=ratio * guess.cost_ratio)
        return Space(errors, self._edges(), techniques, max(powers, default=1))


def _ranking_samples(samples: Feeds) -> int:
    """Each is run some 30 times, and that is to take about as long as one or two fits."""
    affordable = min(_RANKING_VALUES // samples.values_per_sample(), len(samples) // 8)
    return min(max(affordable, _LEAST_RANKING_SAMPLES), _MOST_RANKING_SAMPLES)


def _open_techniques(quantizer: Quantizer, plan: Plan) -> Iterator[str]:
    options = quantizer.options
    if options.attention is None and plan.attentions:
        yield ATTENTION
    if not isinstance(quantizer.method, Auto) or options.extra_nodes or plan.runtime.is_implicit:
        return
    yield EXTRA_NODES
    if plan.runtime.least_saving and any(map(plan.allows_nodes, plan.regions)):
        yield FUSED_NODES
