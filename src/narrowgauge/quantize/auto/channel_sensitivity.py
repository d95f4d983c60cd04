"""The sensitivity of later layers to noise in each channel, estimated from their weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import data_uses, name_of, producer
from narrowgauge.common.operators import is_average_pool
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto.channel_statistics import ChannelHistograms
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.plan import Plan

# The estimate is rough, so no channel counts for less than this share of the mean.
_LEAST_SENSITIVITY = 0.01


@dataclass(frozen=True)
class Sensitivities:
    """The weight of each channel's squared error, relative to the signal of each reading layer."""

    tensors: dict[str, np.ndarray]  # for each channel of a paired tensor
    layers: dict[str, np.ndarray]  # for each output channel of a layer


def _is_squeeze_excite(layer: ir.Node) -> bool:
    """Whether it reads the mean of a tensor that goes on, as in a squeeze-excite block.

    A mean varies little, so by its sensitivities this side branch would outweigh the main one.
    """
    pool = producer(layer, 0)
    if pool is None or not is_average_pool(pool) or pool.inputs[0] is None:
        return False
    return any(use.node.op_type == "Mul" for use in data_uses(pool.inputs[0]))


def estimate_sensitivities(
    plan: Plan, histograms: Mapping[str, ChannelHistograms]
) -> Sensitivities:
    """Works back from the outputs, so that a residual stream sums over all its later readers."""
    channels = plan.channels
    layers = {layer.node: layer for layer in weighted_layers(plan.model.graph) if layer.is_regular}
    by_number = np.zeros(len(channels.pinned))
    sensitivities = Sensitivities({}, {})

    def note_tensor(name: str | None) -> None:
        if name is not None and name in histograms:
            variance = histograms[name].variance()
            own = by_number[channels.numbers[name].ravel()]
            is_known = own.shape == variance.shape and own.any()
            sensitivities.tensors[name] = (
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
        after = np.maximum(after / after.mean(), _LEAST_SENSITIVITY)
        squares = np.einsum("goct,goct->goc", *[linear.per_channel(linear.matrix)] * 2)
        before = (after.reshape(linear.groups, 1, -1).astype(np.float32) @ squares).ravel()
        variance = histograms[name].variance() if name in histograms else np.ones(1)
        signal = float((before * variance).sum()) if len(variance) in (1, len(before)) else 0
        sensitivities.layers[name_of(node)] = after / (signal or 1)
        if len(numbers) == len(before) and not _is_squeeze_excite(node):
            np.add.at(by_number, numbers, before / (signal or 1))
    for value in plan.model.graph.inputs:
        note_tensor(value.name)
    return sensitivities
