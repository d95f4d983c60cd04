"""A convolution or matrix product seen as `matrix @ patch`, group by group."""

import math
from collections.abc import Sequence

import numpy as np

from narrowgauge.placement.layers import Layer

_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2
# A prime, so that each sample's places start somewhere else.
_START_STRIDE = 104_729
_CLASS_TOKEN_EVERY = 5


def spread_places(total: int, sample: int, count: int) -> np.ndarray:
    """Up to `count` different places out of `total`, evenly spread. More only adds to the end."""
    stride = round(total * _GOLDEN_SHARE)
    while math.gcd(stride, total) != 1:
        stride += 1
    return (sample * _START_STRIDE + stride * np.arange(min(count, total))) % total


def _rows(layer: Layer, total: int, sample: int, count: int) -> np.ndarray:
    """The places at which a layer is fitted. A class token takes many, since it alone goes on."""
    places = spread_places(total, sample, count)
    if layer.has_class_token:
        places[::_CLASS_TOKEN_EVERY] = 0
    return places


def outputs_at(output: np.ndarray, layer: Layer, sample: int, count: int) -> np.ndarray:
    """A tensor shaped like a layer's output, as (place, channel), at one sample's places."""
    channels_last = np.moveaxis(output, 1, -1) if layer.spatial_rank else np.atleast_2d(output)
    size = channels_last.shape[:-1]
    return channels_last[np.unravel_index(_rows(layer, math.prod(size), sample, count), size)]


class Linear:
    """A layer seen as a matrix product.

    Matrices are (group, output, column), and a column is an input channel and then a tap.
    """

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self._rank = layer.spatial_rank
        self._pads = np.reshape(layer.pads() or (), (2, self._rank)).astype(int)
        self._strides = np.array(layer.per_axis("strides"), int)
        kernel = layer.weights.shape[2:]
        self.taps = math.prod(kernel)
        self._tap_offsets = np.array(list(np.ndindex(*kernel)), int) * layer.per_axis("dilations")
        self.groups = layer.node.attributes.get_int("group", 1)
        rows = np.moveaxis(layer.weights, layer.channel_axis, 0)
        self._rows_shape = rows.shape
        self.matrix = rows.reshape(self.groups, len(rows) // self.groups, -1)
        self.channels = self.groups * rows.shape[1]
        self.columns = self.matrix.shape[2]
        self.outputs = len(rows)

    def as_weights(self, matrix: np.ndarray) -> np.ndarray:
        return np.moveaxis(matrix.reshape(self._rows_shape), 0, self.layer.channel_axis)

    def per_column(self, per_channel: np.ndarray) -> np.ndarray:
        return np.repeat(per_channel.reshape(self.groups, 1, -1), self.taps, axis=2)

    def per_channel(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix reshaped to (group, output, input channel, tap)."""
        return matrix.reshape(*matrix.shape[:2], -1, self.taps)

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """(place, sample, channel, ...) as (group, place and then sample, the rest)."""
        grouped = values.reshape(math.prod(values.shape[:2]), self.groups, -1)
        return np.ascontiguousarray(grouped.transpose(1, 0, 2))

    def patches(self, inputs: Sequence[np.ndarray], count: int) -> np.ndarray:
        """What the layer reads at each sample's places, as (group, patch, column).

        `inputs` has a tensor for each sample. The patches go by place and then by sample.
        """
        if not self._rank:
            rows = [each.reshape(-1, self.channels) for each in inputs]
            chosen = [each[_rows(self.layer, len(each), n, count)] for n, each in enumerate(rows)]
            return self.by_group(np.stack(chosen, axis=1))
        batch, _, *size = inputs[0].shape
        padded = np.array(size) + self._pads.sum(axis=0)
        output_size = (batch, *((padded - self._tap_offsets[-1] - 1) // self._strides + 1))
        places = [spread_places(math.prod(output_size), n, count) for n in range(len(inputs))]
        images, *position = np.unravel_index(np.array(places), output_size)
        corners = np.stack(position, axis=2) * self._strides - self._pads[0]
        taps = corners[:, :, None] + self._tap_offsets  # (sample, place, tap, axis)
        flat = np.ravel_multi_index(tuple(np.moveaxis(taps, 3, 0)), size, mode="clip")
        patches = np.empty((len(places[0]), len(inputs), self.channels, self.taps), np.float32)
        for sample, tensor in enumerate(inputs):
            planes = tensor.reshape(batch, self.channels, -1)
            patches[:, sample] = planes[images[sample, :, None], :, flat[sample]].swapaxes(1, 2)
        if self._pads.any():
            inside = ((taps >= 0) & (taps < size)).all(axis=3)
            patches *= inside.swapaxes(0, 1)[:, :, None]
        return self.by_group(patches)
