"""Where FP8's pairs go. TensorRT has FP8 kernels for convolutions and products, and for no pool."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, dimensions
from narrowgauge.common.operators import weight_shape
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.placement import BLOCK_CHANNELS, Placement
from narrowgauge.placement.regions import Region, int8_copies, regions_of

_MOST_TAPS = 32
_HEAD_SHARE = 0.02  # of the weights
_NOT_IN_FP8 = ("MaxPool", "Pad", "Resize")


@dataclass(frozen=True)
class ForFp8(Placement):
    """The limits on layers are those that Model Optimizer applies to FP8."""

    runtime: Placement  # the placement of INT8 on the same runtime

    def why_float(self, layer: ir.Node) -> str | None:
        if layer.op_type == "ConvTranspose":
            return "TensorRT has no FP8 kernel for a ConvTranspose"
        if layer.op_type != "Conv":
            return None
        if layer.attributes.get_int("group", 1) > 1:
            return "TensorRT has no FP8 kernel for a grouped or depthwise convolution"
        if math.prod(weight_shape(layer)[2:]) > _MOST_TAPS:
            return f"TensorRT has no FP8 kernel for a convolution of over {_MOST_TAPS} taps"
        return None

    def is_thin(self, layer: ir.Node) -> bool:
        if layer.op_type == "Conv":
            return min(weight_shape(layer)[:2]) <= BLOCK_CHANNELS
        return super().is_thin(layer)

    def eligible(self, layers: Sequence[Layer]) -> list[Layer]:
        """Without a small classifier's head, whose error would reach the scores undiluted.

        It multiplies one row a sample, so FP8 would save only half of its weights' bytes.
        """
        *body, last = chosen = super().eligible(layers)
        is_head = last is layers[-1] and len(dimensions(last.node.outputs[0])) == 2
        is_small = last.weights.size < _HEAD_SHARE * sum(layer.weights.size for layer in body)
        return body if is_head and is_small else chosen

    def readers(self, graph: ir.Graph, layers: Collection[ir.Node]) -> set[Use]:
        """The layers, and the residual Adds that read a pair in INT8."""
        in_int8 = self.runtime.readers(graph, layers)
        return {use for use in in_int8 if use.node in layers or use.node.op_type == "Add"}

    def regions(self, graph: ir.Graph, readers: Collection[Use]) -> list[Region]:
        copies = int8_copies(graph, set(activations(graph)), readers, but=_NOT_IN_FP8)
        return regions_of(graph, readers, copies)

    def allows_nodes(self, region: Region) -> bool:
        return False
