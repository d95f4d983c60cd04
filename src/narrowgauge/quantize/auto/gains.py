"""How much an error in each channel matters, estimated from the weights that read it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import data_uses, name_of, producer
from narrowgauge.common.operators import is_average_pool
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.survey import Channels
from narrowgauge.quantize.plan import Plan

# The estimate is rough, so no channel counts for less than this share of the mean.
_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Gains:
    """How much each channel's squared error counts. Each layer's signal counts as 1."""

    tensors: dict[str, np.ndarray]  # for each channel of a paired tensor
    layers: dict[str, np.ndarray]  # for each output channel of a layer


def _reads_a_summary(layer: ir.Node) -> bool:
    """Whether it reads the mean of a tensor that goes on, as in a squeeze-excite block.

    A mean varies little, so by its gains this side branch would outweigh the main one.
    """
    pool = producer(layer, 0)
    if pool is None or not is_average_pool(pool) or pool.inputs[0] is None:
        return False
    return any(use.node.op_type == "Mul" for use in data_uses(pool.inputs[0]))


def estimate_gains(plan: Plan, surveyed: Mapping[str, Channels]) -> Gains:
    """The gain of each channel, worked out from the weights that read it.

    It goes back from the outputs. A residual stream gathers the gains of all its later readers.
    """
    channels = plan.channels
    layers = {layer.node: layer for layer in weighted_layers(plan.model.graph) if layer.is_regular}
    by_number = np.zeros(len(channels.pinned))
    gains = Gains({}, {})

    def note_tensor(name: str | None) -> None:
        if name is not None and name in surveyed:
            variance = surveyed[name].variance()
            own = by_number[channels.numbers[name].ravel()]
            is_known = own.shape == variance.shape and own.any()
            gains.tensors[name] = (
                own if is_known else np.full(len(variance), 1 / (variance.sum() or 1))
            )

    for node in reversed(plan.model.graph):
        for output in node.outputs:
            note_tensor(output.name)
        if node not in layers:
            continue
        linear = Linear(layers[node])
        name = name_of(layers[node].activation)
        numbers = channels.numbers[name].ravel()
        after = by_number[channels.of(node.outputs[0]).ravel()]
        if len(after) != linear.outputs or not after.any():
            after = np.ones(linear.outputs)
        after = np.maximum(after / after.mean(), _LEAST_GAIN)
        squares = np.einsum("goct,goct->goc", *[linear.per_channel(linear.matrix)] * 2)
        before = (after.reshape(linear.groups, 1, -1).astype(np.float32) @ squares).ravel()
        variance = surveyed[name].variance() if name in surveyed else np.ones(1)
        signal = float((before * variance).sum()) if len(variance) in (1, len(before)) else 0
        gains.layers[name_of(node)] = after / (signal or 1)
        if len(numbers) == len(before) and not _reads_a_summary(node):
            np.add.at(by_number, numbers, before / (signal or 1))
    for value in plan.model.graph.inputs:
        note_tensor(value.name)
    return gains
