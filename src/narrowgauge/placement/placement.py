"""What a runtime wants of a quantised graph."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, dimensions
from narrowgauge.common.operators import weight_shape
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.placement.layers import Layer
from narrowgauge.placement.regions import Region, int8_copies, regions_of

# Tensor cores multiply blocks of this many channels, and pad a smaller layer to fill one.
BLOCK_CHANNELS = 16


class Placement(ABC):
    """Which layers run in INT8, which tensors get a pair, and which nodes may be added.

    The subclasses that `conf/tuned_for/` names are dataclasses whose fields are their settings.
    """

    linted_as: ClassVar[TunedFor] = "tensorrt"  # the runtime whose rules estimate the graph's cost
    minds_cost = True  # whether parts that cost more than in FP16 go back to that
    allows_pads = False  # whether a shift may move a convolution's padding into a Pad
    allows_nodes_after_gelu = False  # a Mul or a Sub there stops the products from fusing
    # Whether the runtime takes a float graph and scales, and rounds the weights itself.
    is_implicit = False
    # Attention in FP16 writes its heads side by side only for a layer in FP16. One in 8 bits needs
    # a kernel that transposes them, which costs more bytes than that layer saves.
    spares_transposes = True
    least_saving = 0.0  # the share of the model's estimated error that added nodes must remove

    def why_float(self, layer: ir.Node) -> str | None:
        """Why the runtime is slower with this layer in INT8, whatever the rest of the graph."""
        return None

    def is_thin(self, layer: ir.Node) -> bool:
        """Whether a layer is too small to gain from INT8. These are Model Optimizer's limits."""
        shape = weight_shape(layer)
        if layer.op_type == "Conv":
            return _is_thin_convolution(layer, shape)
        if layer.op_type == "ConvTranspose":
            return False
        rows = dimensions(layer.outputs[0])[:-1]
        is_vector = bool(rows) and all(size == 1 for size in rows)
        return is_vector or min(shape[-2:], default=0) < BLOCK_CHANNELS

    def eligible(self, layers: Sequence[Layer]) -> list[Layer]:
        """The layers that have an 8-bit kernel and are wide enough for it. Some are always left."""
        able = [layer for layer in layers if not self.why_float(layer.node)] or list(layers)
        wide = [layer for layer in able if not self.is_thin(layer.node)]
        # A model that is mostly thin layers has no speed to protect, and INT8 was asked for.
        is_mostly_wide = 2 * _weight_count(wide) > _weight_count(able)
        return wide if is_mostly_wide else able

    @abstractmethod
    def readers(self, graph: ir.Graph, layers: Collection[ir.Node]) -> set[Use]:
        """The inputs that read a pair, when these layers run in INT8."""

    def regions(self, graph: ir.Graph, readers: Collection[Use]) -> list[Region]:
        return regions_of(graph, readers, int8_copies(graph, set(activations(graph)), readers))

    @abstractmethod
    def allows_nodes(self, region: Region) -> bool:
        """Whether a region may have a Mul and a Sub of its own."""

    def allows_mul_after(self, source: ir.Value) -> bool:
        """Whether a Mul may follow this tensor, with factors that run on through its readers."""
        return False


def _weight_count(layers: Sequence[Layer]) -> int:
    return sum(layer.weights.size for layer in layers)


def _is_thin_convolution(layer: ir.Node, shape: list[int]) -> bool:
    outputs, inputs, *kernel = shape
    if min(outputs, inputs) >= BLOCK_CHANNELS:
        return False
    if layer.attributes.get_int("group", 1) > 1:
        return outputs % 8 != 0 or min(kernel) < 3
    is_first = layer.inputs[0] is not None and layer.inputs[0].is_graph_input()
    is_aligned = outputs % 8 == 0 or inputs % 8 == 0
    return not (is_aligned and (is_first or max(outputs, inputs) >= BLOCK_CHANNELS))
