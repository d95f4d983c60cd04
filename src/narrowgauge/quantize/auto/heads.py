"""The last layers of a dense head, whose inputs have rare and large peaks.

In such a head, as in YOLO26's class branch, an object is a peak many times the usual activation.
Sampled positions are nearly all background, so reconstruction would shrink the peaks.
"""

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import data_uses, name_of
from narrowgauge.placement.layers import Layer
from narrowgauge.quantize.auto.step_errors import gives_only_rows
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.statistics import Statistics, TensorStatistics

_HEAD_LAYERS = 2
# An input is peaked if it reaches this many times what this share of its values stay under.
_PEAK_FACTOR = 5
_USUAL_SHARE = 0.99


def _layers_to_come(plan: Plan) -> dict[ir.Node, int]:
    """For each node, the most INT8 layers that follow it on any way to an output."""
    layers = {layer.node for layer in plan.layers}
    counts: dict[ir.Node, int] = {}
    for node in reversed(plan.model.graph):
        readers = (use.node for value in node.outputs for use in data_uses(value))
        counts[node] = max((counts.get(each, 0) + (each in layers) for each in readers), default=0)
    return counts


def _is_peaked(tensor: TensorStatistics) -> bool:
    if not tensor.peak:
        return False
    below = np.cumsum(tensor.counts)
    usual = tensor.edges()[1][np.searchsorted(below, _USUAL_SHARE * below[-1])]
    return bool(tensor.peak > _PEAK_FACTOR * usual)


def peaked_head_layers(plan: Plan, statistics: Statistics) -> set[Layer]:
    if gives_only_rows(plan.model.graph, plan.channels):
        return set()
    to_come = _layers_to_come(plan)
    head = (layer for layer in plan.layers if to_come[layer.node] < _HEAD_LAYERS)
    return {layer for layer in head if _is_peaked(statistics.tensors[name_of(layer.activation)])}
