"""`tuned_for=tensorrt_rtx`: the graph that TensorRT-RTX 1.7 plans best, by its own build logs.

It follows each INT8 layer with one generated kernel for the pointwise work and pooling up to the
next Q. So a Mul or a Sub there is free, and a pair inside that stretch would only add error.
"""

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import Use, activations, data_uses
from narrowgauge.common.operators import is_depthwise
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.regions import Region, int8_copies
from narrowgauge.placement.tensorrt import ForTensorRT


@dataclass(frozen=True)
class ForTensorRTRTX(Placement):
    linted_as = "tensorrt_rtx"

    def why_float(self, layer: ir.Node) -> str | None:
        if is_depthwise(layer):
            return (
                "TensorRT-RTX widens an INT8 depthwise layer's input to four times the channels, "
                "and at a fixed batch stores the zeros in the engine"
            )
        if layer.op_type == "ConvTranspose":
            return "TensorRT-RTX runs a ConvTranspose in float, whatever its pairs"
        return None

    def readers(self, graph: ir.Graph, layers: Collection[ir.Node]) -> set[Use]:
        """The layers, and whatever can share a pair of theirs to spare a float copy."""
        wanted = ForTensorRT().readers(graph, layers)
        copies = int8_copies(graph, set(activations(graph)), wanted)
        # The tensors from which an INT8 layer's input is copied.
        held = {layer.inputs[0] for layer in layers}
        for node in reversed(graph):
            if node in copies and not held.isdisjoint(node.outputs):
                held.update(node.inputs)
                held.update(node.outputs)
        return {use for value in held if value for use in data_uses(value) if use in wanted}

    def allows_nodes(self, region: Region) -> bool:
        return True
