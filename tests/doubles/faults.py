"""Faults of TensorRT's own kernels, which ONNX Runtime does not have for the same graph."""

from typing import NamedTuple

import numpy as np
import onnx


class Fault(NamedTuple):
    node: str
    types: tuple[str, ...] = ("fp32", "fp16", "int8")  # those in which the node goes wrong
    factor: float = -1.0  # what its result is then multiplied by; it may be NaN
    # If set, only while this node reads the result directly, and that is no output of the graph.
    fused_with: str | None = None


def wrong_results(faults, model, has_fp16_flag, pinned):
    """For each tensor that this build gets wrong, its factor."""
    graph = model.graph
    nodes = {node.name: node for node in graph.node}
    dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    halves = {
        value.name
        for value in (*graph.value_info, *graph.output)
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }

    def is_half(node):
        return pinned.get(node.name) != "float32" if has_fp16_flag else node.output[0] in halves

    def type_of(node):
        return "int8" if node.input[0] in dequantised else "fp16" if is_half(node) else "fp32"

    def are_fused(node, reader):
        is_stored = any(value.name == node.output[0] for value in graph.output)
        return node.output[0] in reader.input and not is_stored and is_half(node) == is_half(reader)

    wrong = {}
    for fault in faults:
        node, reader = nodes.get(fault.node), nodes.get(fault.fused_with)
        is_struck = node is not None and type_of(node) in fault.types
        if is_struck and (not fault.fused_with or (reader and are_fused(node, reader))):
            wrong[node.output[0]] = fault.factor
    return wrong


def with_wrong_results(content, wrong):
    model = onnx.load_from_string(content)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if (name := node.output[0]) not in wrong:
            continue
        node.output[0] = right = f"{name}/right"
        factor, typed = f"{name}/factor", f"{name}/typed"
        stored = onnx.numpy_helper.from_array(np.float32(wrong[name]), factor)
        model.graph.initializer.append(stored)
        model.graph.node.insert(index + 1, onnx.helper.make_node("Mul", [right, typed], [name]))
        cast = onnx.helper.make_node("CastLike", [factor, right], [typed])
        model.graph.node.insert(index + 1, cast)
    return model.SerializeToString()
