"""`tuned_for=tensorrt`: pairs wherever classic TensorRT would otherwise write a float tensor.

Its rules are those of the chapters "Explicit Quantization" and "Layer Fusion Catalog" of NVIDIA's
guide. docs/speed.md lists them.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import MULTIPLYING, Use, activations, data_uses
from narrowgauge.common.operators import (
    ARITHMETIC,
    CLAMPS,
    POINTWISE,
    embeds_patches,
    is_average_pool,
    only_copies,
)
from narrowgauge.cost.tails import data_inputs, fused_tails
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region, can_copy_int8, is_read_in_int8


@dataclass(frozen=True)
class ForTensorRT(Placement):
    # A Mul should cost nothing, but has not been timed. So it is only for tensors in real trouble.
    least_saving = 0.03

    def why_float(self, layer: ir.Node) -> str | None:
        if embeds_patches(layer):
            return "TensorRT pads an INT8 patch embedding to 32 channels, which can double the time"
        return None

    def readers(self, graph: ir.Graph, layers: Collection[ir.Node]) -> set[Use]:
        return _Walk(graph, layers).readers()

    def allows_nodes(self, region: Region) -> bool:
        """Whether a region may have a Mul and a Sub of its own.

        Nodes may only join pointwise work that is there already, such as a SiLU.

        The guide fuses adjacent pointwise layers into one, and Model Optimizer's partitioning.py
        counts pointwise nodes with constant operands among those that fuse into a convolution.
        """
        makers = [source.producer() for source in region.sources]
        readers = [use.node for use in region.reading_inputs]
        # A layer takes the factors into its weights, and its activation undoes them.
        is_before_activation = all(node and node.op_type == "Conv" for node in makers) and all(
            node.op_type in POINTWISE - {"Add"} for node in readers
        )
        is_after_activation = all(map(_is_pointwise_work, makers)) and all(
            node.op_type in MULTIPLYING for node in readers
        )
        return is_before_activation or is_after_activation

    def allows_mul_after(self, source: ir.Value) -> bool:
        return _is_pointwise_work(source.producer())


def _is_pointwise_work(node: ir.Node | None) -> bool:
    """Whether a node is pointwise, and more than what a convolution's kernel does by itself."""
    built_in = CLAMPS | (ARITHMETIC - {"Mul"}) | {"BatchNormalization", "Cast"}
    return node is not None and node.op_type in POINTWISE - built_in


class _Walk:
    """A walk over the graph that finds the inputs which must read a pair.

    It goes from the outputs back to the input, since what a node needs depends on its readers.
    """

    def __init__(self, graph: ir.Graph, layers: Collection[ir.Node]) -> None:
        self._graph = graph
        self._data = set(activations(graph))
        self._tails = fused_tails(graph, layers, self._data)
        self._fused = {node for tail in self._tails.values() for node in tail.nodes}
        convolutions = [layer for layer in layers if layer.op_type.startswith("Conv")]
        self._after_convolution = self._following(convolutions)
        self._after_layer = self._following([n for n in graph if n.op_type in MULTIPLYING])
        self._readers = {Use(layer, 0) for layer in layers}
        self._copies: set[ir.Node] = set()
        self._bound_for_int8: set[ir.Value] = set()

    def _following(self, layers: Collection[ir.Node]) -> set[ir.Value]:
        """The tensors that come from these layers through nothing that needs floats."""
        found = {layer.outputs[0] for layer in layers}
        for node in self._graph:
            is_resampling = is_average_pool(node) or node.op_type == "Resize"
            passes = node.op_type in POINTWISE or only_copies(node) or is_resampling
            if passes and not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    def _is_own_kernel(self, node: ir.Node | None) -> bool:
        return node is not None and node.op_type in POINTWISE and node not in self._fused

    def _note_if_bound_for_int8(self, value: ir.Value) -> None:
        for use in data_uses(value):
            node = use.node
            goes_on = node.op_type in POINTWISE and node.outputs[0] in self._bound_for_int8
            if goes_on or use in self._readers or node in self._copies:
                self._bound_for_int8.add(value)

    def _residuals(self) -> dict[ir.Node, tuple[ir.Node, Use]]:
        return {
            tail.residual.node: (layer, tail.residual)
            for layer, tail in self._tails.items()
            if tail.residual
        }

    def _needs_int8_residual(self, layer: ir.Node, residual: Use) -> bool:
        """Whether an Add's skip branch must come from a DQ.

        The type of a fused Add's other operand is the type that the kernel writes.
        """
        if not layer.op_type.startswith("Conv"):
            # A transformer's stream stays float, since a normalisation reads it.
            return is_read_in_int8(self._tails[layer].output, self._readers, self._copies)
        if residual.node.outputs[0] in self._bound_for_int8:
            return True
        skip = residual.node.inputs[residual.idx]
        # Even for a float result, sharing the skip's pair spares a float copy of it.
        is_shared = skip is not None and len(data_uses(skip)) > 1
        return is_shared and skip in self._after_convolution

    def _kernel_inputs(self, node: ir.Node) -> Iterator[Use]:
        """What a pool, Resize or pointwise kernel would read as floats from an INT8 convolution."""
        if self._after_convolution.isdisjoint(data_inputs(node, self._data)):
            return
        is_bound_for_int8 = node.outputs[0] in self._bound_for_int8
        if is_average_pool(node) or (node.op_type == "Resize" and is_bound_for_int8):
            yield Use(node, 0)
        elif self._is_own_kernel(node) and is_bound_for_int8:
            # A squeeze-excite product needs its gate in int8 too, whatever layer made that.
            paired = self._after_layer if node.op_type == "Mul" else self._after_convolution
            for index, value in enumerate(node.inputs):
                if value in paired and value in self._data:
                    yield Use(node, index)

    def _is_written(self, value: ir.Value) -> bool:
        """Whether a tensor leaves its kernel. Adjacent pointwise nodes are one kernel."""
        if not self._is_own_kernel(value.producer()):
            return True
        return not all(self._is_own_kernel(use.node) for use in data_uses(value))

    def readers(self) -> set[Use]:
        residuals = self._residuals()
        optional: set[Use] = set()
        for node in reversed(self._graph):
            for value in node.outputs:
                self._drop_if_float_anyway(value, optional)
                self._note_if_bound_for_int8(value)
            if node in residuals:
                layer, residual = residuals[node]
                if self._needs_int8_residual(layer, residual):
                    self._readers.add(residual)
            elif can_copy_int8(node, self._data, self._readers, self._copies):
                self._copies.add(node)
            else:
                optional.update(inputs := list(self._kernel_inputs(node)))
                self._readers.update(inputs)
        return self._readers

    def _drop_if_float_anyway(self, value: ir.Value, optional: set[Use]) -> None:
        """A pair adds error, and saves nothing on a tensor that is not written, or is float."""
        if not (self._is_written(value) and is_read_in_int8(value, self._readers, self._copies)):
            self._readers -= optional.intersection(data_uses(value))
