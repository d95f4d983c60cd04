"""From an engine that parts from its graph to a mended graph, one fault after another."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir

from narrowgauge.common.feeds import Feed
from narrowgauge.common.graphs import name_of
from narrowgauge.common.precisions import PRECISIONS
from narrowgauge.diagnosis.locating import locate, nodes_text
from narrowgauge.diagnosis.parts import Cutter
from narrowgauge.diagnosis.trials import Trials
from narrowgauge.runner.parting import Parting

log = logging.getLogger(__name__)
WideType = Literal["fp16", "fp32"]
Wider = dict[str, WideType]  # nodes of the float graph, and the type that each is held in
_WIDE_TYPES: tuple[WideType, ...] = ("fp16", "fp32")


@dataclass(frozen=True)
class Evidence:
    """The smallest graph that was seen to show a fault, and its input."""

    model: ir.Model
    feed: Feed


@dataclass
class Diagnosis:
    wider: Wider  # with which the whole engine agrees with its graph, unless one is `unmended`
    parting: Parting | None = None  # of the graph as it was given
    faults: list[list[str]] = field(default_factory=list)  # the nodes of each; none if not found
    builds_to_name: int = 0  # until the first fault's nodes were known
    unmended: Evidence | None = None  # of the last fault


def _remedies(nodes: Sequence[str], precision: str, held: Wider) -> Iterator[Wider]:
    """The cheapest first. One node of another type is enough to keep two from fusing."""
    for chosen in dict.fromkeys([(nodes[-1],), (nodes[0],), tuple(nodes)]):
        for wide in _WIDE_TYPES:
            bits = PRECISIONS[wide].bits
            narrower = [n for n in chosen if PRECISIONS[held.get(n, precision)].bits < bits]
            if narrower:
                yield dict.fromkeys(narrower, wide)


def diagnose(
    model: ir.Model,
    precision: str,
    trials: Trials,
    held: Mapping[str, WideType],
    widened: Callable[[Wider], ir.Model] | None,
) -> Diagnosis:
    """`held` is what `model` has in wider types already, and `widened` makes it with others."""
    float_nodes = set(map(name_of, trials.check.reference.graph))
    found = Diagnosis(dict(held))

    def mended(nodes: Sequence[str], feed: Feed) -> ir.Model | None:
        if widened is None:
            return None
        for remedy in _remedies(nodes, precision, found.wider):
            candidate = widened(found.wider | remedy)
            cutter = Cutter(candidate, float_nodes, feed)
            # Quantising may fold a node away.
            left = [name for name in cutter.order if name in nodes]
            title = f"with {nodes_text(list(remedy))} in {next(iter(remedy.values())).upper()}"
            if not left or trials.wrong_nodes(cutter.part(left), title) == []:
                found.wider |= remedy
                return candidate
        return None

    title = f"the whole {precision.upper()} graph"
    while symptom := trials.symptom(model, title):
        log.info("The engine parts from its graph: %s.", symptom.parting)
        found.parting = found.parting or symptom.parting
        cutter = Cutter(model, float_nodes, symptom.feed)
        nodes = locate(cutter, trials)
        found.builds_to_name = found.builds_to_name or trials.builds
        if nodes not in found.faults:  # again, if a remedy held for its part alone
            found.faults.append(nodes or [])
        if nodes is None:
            found.unmended = Evidence(model, symptom.feed)
            break
        log.info("The fault is in %s.", nodes_text(nodes))
        if (better := mended(nodes, symptom.feed)) is None:
            part = cutter.part(nodes)
            found.unmended = Evidence(part.model, part.feed)
            break
        model, title = better, f"the whole {precision.upper()} graph, with the remedy"
    return found
