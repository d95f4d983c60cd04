"""The faults other than a float tensor: broken rules, layers in the wrong type, extra kernels."""

from collections.abc import Container, Iterator

import onnx_ir as ir

from narrowgauge.backends.graph_rules import dequantizer_of, parameter_faults
from narrowgauge.common.graphs import Use, activations, name_of, producer
from narrowgauge.common.operators import weight_shape
from narrowgauge.cost.attention import attentions
from narrowgauge.cost.fusion import is_fused
from narrowgauge.cost.gelu import gelus
from narrowgauge.cost.kernels import (
    DQ,
    Kernel,
    Q,
    Role,
    Tensor,
    elements,
    precision_of,
    stored_bytes,
)
from narrowgauge.cost.pairs import weights_fault
from narrowgauge.lint.findings import Finding, finding
from narrowgauge.placement.fp8 import ForFp8
from narrowgauge.placement.layers import decodes_boxes
from narrowgauge.placement.placement import Placement

# Below this share of all bytes moved, FP32 in place of FP16 is not worth a change.
_LEAST_FP32_SHARE = 0.01


def broken_rules(graph: ir.Graph) -> Iterator[Finding]:
    data = set(activations(graph))
    faults: dict[ir.Node | None, list[str]] = {}
    for node in (each for each in graph if each.op_type in (Q, DQ)):
        faults[node] = list(parameter_faults(node, node.inputs[0] in data))
        for fault in faults[node]:
            if fault not in faults.get(producer(node, 0), ()):  # once for a pair
                message = f"This {node.op_type} breaks a rule: {fault}."
                yield finding(node, "broken_rule", elements(node.outputs[0]), message)


def layer_faults(
    graph: ir.Graph, kernels: list[Kernel], runtime: Placement, usual_precision: str
) -> Iterator[Finding]:
    """A layer without pairs is judged by the rules of the graph's `usual_precision`."""
    data = set(activations(graph))
    enclosed = _between_int8_layers(kernels, runtime)
    # After attention in FP16, a layer in 8 bits would need a kernel that transposes its input.
    in_float = {kernel.node for kernel in kernels if not kernel.is_int8}
    projections = {each.projection for each in attentions(graph) if each.nodes[0] in in_float}
    before_float_gelu = {each.product for each in gelus(graph) if each.is_read_as_float(_is_q)}
    rightly_float = projections | before_float_gelu
    for kernel in (each for each in kernels if each.role is Role.LAYER):
        layer = kernel.node
        precision = precision_of(dequantizer_of(layer, 1)) or usual_precision
        placement = ForFp8(runtime) if precision == "fp8" else runtime
        name = precision.upper()
        has_weights = layer.inputs[1] not in data
        is_asked = has_weights and dequantizer_of(layer, 1) is not None
        if reason := placement.why_float(layer):
            if is_asked:
                yield finding(layer, "slow_layer", kernel.bytes_moved, f"{reason}.")
            continue
        if kernel.is_int8 or not has_weights:
            continue
        if is_asked:
            fault = weights_fault(layer) or (
                "its input does not come from a DQ with one scale, so it would run in float"
            )
        elif _dequantizes_for_nothing(kernel.reads[0]):
            fault = "its input has a pair and its weights have none, so it would run in float"
        elif kernel in enclosed and layer not in rightly_float and _would_gain(layer, placement):
            fault = f"it lies between {name} layers, and is large enough to gain from {name}"
        else:
            continue
        message = f"This {layer.op_type} is not {name}: {fault}."
        yield finding(layer, "float_layer", kernel.bytes_moved, message)


def unfused_attention(graph: ir.Graph) -> Iterator[Finding]:
    for attention in (each for each in attentions(graph) if not is_fused(each)):
        scores = attention.nodes[0]
        message = "TensorRT has no one kernel for this attention, so its scores go through memory."
        yield finding(scores, "unfused_attention", stored_bytes(scores.outputs[0]), message)


def _is_q(use: Use) -> bool:
    return use.node.op_type == Q


def gelu_faults(graph: ir.Graph, kernels: list[Kernel]) -> Iterator[Finding]:
    quantized = {kernel.node for kernel in kernels if kernel.is_int8}
    for gelu in gelus(graph):
        size = stored_bytes(gelu.output)
        if gelu.adjustments and any(map(_is_q, gelu.readers)):
            node = gelu.adjustments[0]
            message = f"This {node.op_type} after GELU stops TensorRT from fusing the products."
            yield finding(node, "node_after_gelu", size, message)
        product = gelu.product
        if product is None or product not in quantized or not gelu.is_read_as_float(_is_q):
            continue
        if precision_of(dequantizer_of(product, 0)) == "int8":
            message = (
                f"This INT8 {product.op_type}'s GELU is read as floats. In FP16, that has given "
                "NaN on TensorRT 10.16 and 11.3."
            )
            yield finding(product, "float_after_gelu", size, message)


def _would_gain(layer: ir.Node, placement: Placement) -> bool:
    return bool(weight_shape(layer)) and not placement.is_thin(layer) and not decodes_boxes(layer)


def _around_int8_layers(kernels: list[Kernel]) -> tuple[set[Kernel], set[Kernel]]:
    """Those that come after an INT8 layer and those that come before one, by way of `kernels`."""
    after: set[Kernel] = set()
    before: set[Kernel] = set()
    for kernel in kernels:
        if kernel.is_int8 or any(tensor.writer in after for tensor in kernel.reads):
            after.add(kernel)
    for kernel in reversed(kernels):
        if kernel.is_int8 or any(not before.isdisjoint(each.readers) for each in kernel.writes):
            before.add(kernel)
    return after, before


def _between_int8_layers(kernels: list[Kernel], placement: Placement) -> set[Kernel]:
    """Without those that thin layers cut off on both sides, where reformats would eat the gain."""

    def is_thin(kernel: Kernel) -> bool:
        is_float_layer = kernel.role is Role.LAYER and not kernel.is_int8
        return is_float_layer and bool(weight_shape(kernel.node)) and placement.is_thin(kernel.node)

    after, before = _around_int8_layers(kernels)
    near_after, near_before = _around_int8_layers([each for each in kernels if not is_thin(each)])
    return after & before & (near_after | near_before)


def _dequantizes_for_nothing(result: Tensor) -> bool:
    """Whether a DQ's own kernel writes this, from integers that nothing else has a use for."""
    kernel = result.writer
    if kernel is None or kernel.role is not Role.REFORMAT or result.is_int8:
        return False
    source = kernel.reads[0]
    while source.writer and source.writer.role is Role.COPY and len(source.readers) == 1:
        if len(source.writer.writes) > 1:
            return False
        source = source.writer.reads[0]
    is_computed = source.writer is not None and source.writer.role is not Role.CONCAT
    return is_computed and len(source.readers) == 1 and not source.is_output


def extra_kernels(
    kernels: list[Kernel], fp16_kernels: list[Kernel], foldable_pads: Container[str]
) -> Iterator[Finding]:
    """The kernels that FP16 does without, other than those at the edges of the INT8 part."""
    fp16_roles = {node.name: kernel.role for kernel in fp16_kernels for node in kernel.nodes}
    for kernel in kernels:
        node = kernel.node
        size = kernel.bytes_moved
        reads_int8 = any(tensor.is_int8 for tensor in kernel.reads)
        stays_int8 = reads_int8 and all(tensor.is_int8 for tensor in kernel.writes)
        if node.op_type == "Pad" and name_of(node) in foldable_pads:
            message = "This Pad is a kernel of its own, since it does not fuse across Q/DQ."
            yield finding(node, "pad", size, message)
        elif kernel.role is Role.REFORMAT and stays_int8:
            name = kernel.reads[0].value.name
            message = f"{name!r} is copied to another scale for this {node.op_type}."
            yield finding(node, "scales_differ", size, message)
        elif kernel.role is Role.REFORMAT and _dequantizes_for_nothing(kernel.writes[0]):
            message = "A kernel turns this pair's integers back into floats, and none uses them."
            yield finding(node, "needless_pair", size, message)
        elif kernel.role is Role.POINTWISE and reads_int8:
            roles = {fp16_roles.get(each.name) for each in kernel.nodes if each.op_type != "Cast"}
            if Role.POINTWISE not in roles and (stays_int8 or Role.LAYER in roles):
                work = ", ".join(each.op_type for each in kernel.nodes)
                message = f"A kernel of its own runs {work}, and FP16 would need none."
                yield finding(node, "unfused_node", size, message)


def fp32_remainder(graph: ir.Graph, kernels: list[Kernel]) -> Iterator[Finding]:
    """The finding that a graph's float part is all FP32, if it is.

    A graph with some FP16 is taken to have its reasons, such as overflow, for the rest.
    """
    if any(value.dtype == ir.DataType.FLOAT16 for value in activations(graph)):
        return

    def in_fp32(kernel: Kernel) -> int:
        inner = [t for t in (*kernel.reads, *kernel.writes) if t.writer and not t.is_output]
        weights = 0 if kernel.is_int8 else kernel.weight_bytes
        return weights + sum(tensor.bytes for tensor in inner if tensor.is_float)

    shares = {kernel: in_fp32(kernel) for kernel in kernels if kernel.role is not Role.CONCAT}
    size = sum(shares.values())
    total = sum(kernel.bytes_moved for kernel in kernels)
    if size > _LEAST_FP32_SHARE * total:
        message = (
            f"What is not quantised runs in FP32, and makes {size / total:.0%} of the bytes moved. "
            "This node's kernel has the most."
        )
        yield finding(max(shares, key=shares.__getitem__).node, "fp32_remainder", size, message)
