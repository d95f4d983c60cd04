"""Which nodes of a graph a Jetson's DLA would leave to the GPU, or run in FP16."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.backends.implicit import implicit_form
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import activations, name_of, reads
from narrowgauge.cost.kernels import stored_bytes
from narrowgauge.lint.checks import broken_rules
from narrowgauge.lint.findings import Finding, finding
from narrowgauge.lint.prepare import precisions_in, prepared
from narrowgauge.models.shapes import input_shapes
from narrowgauge.placement.dla_support import why_not_on_dla


@dataclass(frozen=True)
class DlaVerdict:
    """It has no estimate of the cost, since lint's rules for that are a GPU's."""

    input_shapes: dict[str, tuple[int, ...]]
    findings: tuple[Finding, ...]  # in the graph's order
    nodes: int
    nodes_on_dla: int
    tuned_for: str = "dla"


def _fallbacks(nodes: list[ir.Node], data: set[ir.Value]) -> Iterator[Finding]:
    for node in nodes:
        tensors = [value for value in (*reads(node), *node.outputs) if value in data]
        if reason := why_not_on_dla(node, tensors):
            message = f"This {node.op_type} would run on the GPU, since {reason}."
            yield finding(node, "gpu_fallback", stored_bytes(tensors[-1]), message)


def _without_scales(layers: list[ir.Node], scaled: set[str]) -> Iterator[Finding]:
    for layer in layers:
        ends = filter(None, (layer.inputs[0], layer.outputs[0]))
        if missing := next((value for value in ends if value.name not in scaled), None):
            message = f"DLA would run this {layer.op_type} in FP16: {missing.name!r} has no scale."
            yield finding(layer, "no_scale", stored_bytes(missing), message)


def lint_for_dla(model: ir.Model, batch: int = 8, size: int = 224) -> DlaVerdict:
    """Judge a float graph or an INT8 one."""
    model = prepared(model, batch, size)
    graph = model.graph
    if "fp8" in precisions_in(graph):
        raise NarrowgaugeError("The graph is FP8, which DLA does not have. Give lint the INT8 one.")
    if broken := tuple(broken_rules(graph)):
        return DlaVerdict(input_shapes(model, batch, size), broken, nodes=0, nodes_on_dla=0)
    implicit = implicit_form(model)
    data = set(activations(implicit.model.graph))
    # TensorRT drops an Identity, and makes a Cast part of the copy to or from DLA.
    nodes = [
        node
        for node in implicit.model.graph
        if node.op_type not in ("Identity", "Cast") and not data.isdisjoint(node.outputs)
    ]
    fallbacks = list(_fallbacks(nodes, data))
    on_gpu = {each.node for each in fallbacks}
    rounded = set(quantized_layers(graph, is_implicit=True)) - on_gpu
    layers = [node for node in nodes if name_of(node) in rounded]
    findings = (*fallbacks, *_without_scales(layers, set(implicit.scales)))
    shapes = input_shapes(model, batch, size)
    return DlaVerdict(shapes, findings, len(nodes), len(nodes) - len(fallbacks))
