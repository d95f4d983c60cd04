"""Telling a TensorRT plugin's node from a standard one."""

import onnx
import onnx_ir as ir

EFFICIENT_NMS = "EfficientNMS_TRT"
BATCHED_NMS = "BatchedNMS_TRT"
BATCHED_NMS_DYNAMIC = "BatchedNMSDynamic_TRT"
NMS_PLUGINS = (EFFICIENT_NMS, BATCHED_NMS, BATCHED_NMS_DYNAMIC)


def is_plugin(node: ir.Node) -> bool:
    """TensorRT goes by the operator's name, whatever its domain."""
    return not onnx.defs.has(node.op_type)


def plugin_nodes(graph: ir.Graph) -> list[ir.Node]:
    return list(filter(is_plugin, graph.all_nodes()))


def declare_plugin_domains(model: ir.Model) -> None:
    """Some exporters leave them out, and ONNX then infers no shape at all."""
    for node in plugin_nodes(model.graph):
        model.opset_imports.setdefault(node.domain, 1)


def node_and_operator(node: ir.Node) -> str:
    """The start of a message."""
    operator = f"{node.domain}.{node.op_type}".lstrip(".")
    if node.name:
        return f"The node {node.name!r} uses {operator}"
    return f"The node that makes {node.outputs[0].name!r} uses {operator}"
