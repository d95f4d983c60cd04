"""A convolution or matrix product seen as `matrix @ patch`, group by group."""

import math
from collections.abc import Sequence

import numpy as np

from narrowgauge.quantize.placement import Layer


def is_regular(layer: Layer) -> bool:
    """Whether `Linear` can stand for the layer."""
    node = layer.node
    if node.op_type == "Conv":
        return layer.pads() is not None
    plain = not node.attributes.get_int("transA", 0) and node.attributes.get_float("alpha", 1) == 1
    return node.op_type != "ConvTranspose" and plain and layer.weights.ndim == 2


class Linear:
    """Matrices are (group, output, column), and a column is an input channel and then a tap."""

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

    @property
    def is_padded(self) -> bool:
        return bool(self._pads.any())

    def as_weights(self, matrix: np.ndarray) -> np.ndarray:
        return np.moveaxis(matrix.reshape(self._rows_shape), 0, self.layer.channel_axis)

    def per_column(self, per_channel: np.ndarray) -> np.ndarray:
        return np.repeat(per_channel.reshape(self.groups, 1, -1), self.taps, axis=2)

    def per_channel(self, matrix: np.ndarray) -> np.ndarray:
        """As (group, output, input channel, tap)."""
        return matrix.reshape(*matrix.shape[:2], -1, self.taps)

    def channels_second(self, batch: np.ndarray) -> np.ndarray:
        return batch if self._rank else batch.reshape(-1, self.channels)

    def _output_size(self, size: Sequence[int]) -> np.ndarray:
        padded = np.array(size, int) + self._pads.sum(axis=0)
        return np.asarray((padded - self._tap_offsets[-1] - 1) // self._strides + 1, int)

    def patches(self, batch: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """Up to `count` patches from random places, as (patch, channel, tap), padded with zeros."""
        batch = self.channels_second(batch)
        size = batch.shape[2:]
        places = (len(batch), *self._output_size(size))
        chosen = random.choice(math.prod(places), min(count, math.prod(places)), replace=False)
        image, *position = np.unravel_index(np.sort(chosen), places)
        if not self._rank:
            return batch[image][:, :, None]
        corners = np.stack(position, axis=1) * self._strides - self._pads[0]
        taps = corners[:, None] + self._tap_offsets
        inside = ((taps >= 0) & (taps < size)).all(axis=2)
        flat = np.ravel_multi_index(tuple(np.moveaxis(taps, 2, 0)), size, mode="clip")
        values = batch.reshape(*batch.shape[:2], -1)[image[:, None], :, flat]
        return np.asarray(values * inside[:, :, None]).transpose(0, 2, 1)

    def mean_patch(self, mean: np.ndarray, padding: np.ndarray | float = 0.0) -> np.ndarray:
        """The mean of all patches, as (group, column, 1), from the (channel, ...) mean input."""
        fill = np.reshape(padding, (-1, *(1,) * self._rank))
        padded = np.pad(mean - fill, [(0, 0), *self._pads.T]) + fill
        size = self._output_size(mean.shape[1:])
        means = []
        for start in self._tap_offsets.astype(int):
            stop = start + (size - 1) * self._strides + 1
            window = padded[(slice(None), *map(slice, start, stop, self._strides))]
            means.append(window.reshape(self.channels, -1).mean(axis=1))
        return np.stack(means, axis=1).reshape(self.groups, -1, 1)
