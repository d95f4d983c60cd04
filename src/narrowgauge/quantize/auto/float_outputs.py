"""The targets of reconstruction: each block's float output, at sampled positions."""

from collections.abc import Mapping, Sequence

import numpy as np

from narrowgauge.common.graphs import constant, name_of
from narrowgauge.placement.layers import Layer
from narrowgauge.quantize.auto.blocks import Block
from narrowgauge.quantize.auto.layerwise import Layerwise
from narrowgauge.quantize.auto.linear import Linear, outputs_at
from narrowgauge.quantize.auto.weights import BlockTarget, output_count
from narrowgauge.quantize.biases import bias_of


class FloatOutputs:
    def __init__(self, blocks: Sequence[Block], rows: Sequence[int]) -> None:
        self.names = {block.layer: name_of(block.output) for block in blocks}
        self._counts = {layer: -(-output_count(Linear(layer)) // len(rows)) for layer in self.names}
        self._samples = {row: sample for sample, row in enumerate(rows)}
        self._kept: dict[Layer, dict[int, np.ndarray]] = {layer: {} for layer in self.names}
        self._shapes: dict[Layer, tuple[int, ...]] = {}

    def keep(self, row: int, tensors: Mapping[str, np.ndarray]) -> None:
        """Take what is wanted from the float model's tensors for one calibration sample."""
        if (sample := self._samples.get(row)) is None:
            return
        for layer, name in self.names.items():
            self._shapes[layer] = tensors[name].shape
            self._kept[layer][sample] = outputs_at(
                tensors[name], layer, sample, self._counts[layer]
            )

    def target(self, block: Block, run: Layerwise) -> BlockTarget | None:
        """The block's target, once the quantised model has `run` up to it."""
        layer = block.layer
        if (kept := self._kept.pop(layer, None)) is None:
            return None
        outputs = np.stack([kept[sample] for sample in range(len(kept))], axis=1)
        addends = np.zeros_like(outputs)
        if (bias := bias_of(layer.node)) is not None:
            addends += bias.reshape(-1)
        for value in block.addends:
            stored = constant(value)
            tensors = run.tensor(name_of(value)) if stored is None else [stored] * len(kept)
            for sample, tensor in enumerate(tensors):
                whole = np.broadcast_to(tensor, self._shapes[layer])
                addends[:, sample] += outputs_at(whole, layer, sample, len(outputs))
        return BlockTarget(outputs.clip(*block.bounds), addends, block.bounds)
