"""What a graph's Q and DQ nodes ask for."""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.graph_rules import axis_fault, dequantizer_of
from narrowgauge.common.graphs import Use, data_uses, operand
from narrowgauge.common.operators import copied_inputs, pads_with_zeros
from narrowgauge.cost.fusion import role_of
from narrowgauge.cost.kernels import Q, Role, Scale


def scale_of(node: ir.Node) -> Scale:
    """A Q's or a DQ's scale. One that is computed from the data equals no other."""
    scale = operand(node, 1)
    return repr(node.inputs[1]).encode() if scale is None else scale.astype(np.float32).tobytes()


def is_per_tensor(scale: Scale | None) -> bool:
    return scale is not None and len(scale) == np.dtype(np.float32).itemsize


def wanted_scales(graph: ir.Graph, data: Container[ir.Value]) -> dict[ir.Value, Scale]:
    """The tensors that all their readers want through a Q of one scale. Q moves up past copies."""
    wanted: dict[ir.Value, Scale] = {}

    def asked_by(use: Use) -> set[Scale | None]:
        node = use.node
        if node.op_type == Q and use.idx == 0:
            return {scale_of(node)}
        is_copy = role_of(node, data) in (Role.COPY, Role.CONCAT) and use.idx in copied_inputs(node)
        if not is_copy or _blocks_q(node):
            return {None}
        return {wanted.get(output) for output in node.outputs}

    for node in reversed(graph):
        for value in node.outputs:
            scales = {scale for use in data_uses(value) for scale in asked_by(use)}
            if len(scales) == 1 and not value.is_graph_output() and (scale := scales.pop()):
                wanted[value] = scale
    return wanted


def _blocks_q(node: ir.Node) -> bool:
    """Whether a Q cannot move up through this node.

    In NVIDIA's ResNet-50, Q passes the Pad before MaxPool, and not the one before the stem.
    """
    if node.op_type != "Pad":
        return False
    return not pads_with_zeros(node) or any(n.op_type != "MaxPool" for n in node.successors())


def weights_fault(layer: ir.Node) -> str | None:
    """Why a layer's constant weights are not INT8 to TensorRT."""
    dequantizer = dequantizer_of(layer, 1)
    if dequantizer is None:
        return "its weights do not come straight from a DQ, so it would run in float"
    return axis_fault(layer, dequantizer)
