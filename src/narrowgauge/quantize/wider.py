"""Holding named nodes in a wider type than the rest of their graph."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import onnx_ir as ir

from narrowgauge.common.graphs import name_of
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.statistics import Statistics


def without_pairs_at(plan: Plan, nodes: Collection[str]) -> Plan:
    """The plan in which none of these nodes works on quantised values."""
    if not nodes:
        return plan
    in_float = set(nodes)
    for region in plan.regions:
        # A Q moves up through a copy, so what reads the copy must go without one too.
        if not in_float.isdisjoint(map(name_of, region.copies)):
            in_float.update(name_of(use.node) for use in region.reading_inputs)
    pairable = [use for use in plan.readers if use.node.name not in in_float]
    return replace(plan.without(in_float), pairable=set(pairable))


def fp16_graph(model: ir.Model, statistics: Statistics, wider: Mapping[str, str]) -> ir.Model:
    """The graph in FP16, but for the nodes that are to be `fp32`."""
    if "fp32" not in wider.values():
        return to_fp16(model, statistics)
    halved = {name for name in map(name_of, model.graph) if wider.get(name) != "fp32"}
    return to_fp16(model, statistics, only=halved)
