"""A graph with the nodes of each plugin's stand-in in that plugin's place."""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from narrowgauge.backends.stand_ins.carried import carried_functions
from narrowgauge.backends.stand_ins.nms import nms_graph
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import widen_attributes, with_opset
from narrowgauge.common.plugins import NMS_PLUGINS, node_and_operator, plugin_nodes

_IR_VERSION = 8


def _function_graph(node: ir.Node, function: ir.Function) -> ir.Graph:
    """The function's nodes, with this node's attributes and as many inputs as it has."""
    if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
        raise NarrowgaugeError(
            f"{node_and_operator(node)} with {len(node.inputs)} inputs and {len(node.outputs)} "
            f"outputs, and the function of that name has {len(function.inputs)} and "
            f"{len(function.outputs)}. Give a function with the plugin's inputs and outputs."
        )
    inputs = [
        value and ir.val(f"input{index}", type=value.type, shape=value.shape)
        for index, value in enumerate(node.inputs)
    ]
    attributes = node.attributes.values()
    call = ir.Node(
        function.domain, function.name, inputs, attributes, num_outputs=len(function.outputs)
    )
    # A function may return one of its inputs, or one tensor twice.
    copies = [ir.node("Identity", [each]) for each in call.outputs]
    graph = ir.Graph(
        list(filter(None, inputs)),
        [each.outputs[0] for each in copies],
        nodes=[call, *copies],
        opset_imports=dict(function.opset_imports),
        name=function.name,
    )
    InlinePass()(ir.Model(graph, ir_version=_IR_VERSION, functions=[function]))
    # Import has made an FP16 model FP32, and its function must follow.
    if not any(value and value.dtype == ir.DataType.FLOAT16 for value in node.inputs):
        for part in graph.all_nodes():
            widen_attributes(part)
    return graph


def _stand_in(node: ir.Node, functions: Mapping[str, ir.Function]) -> ir.Model:
    function = functions.get(node.op_type)
    graph = nms_graph(node) if function is None else _function_graph(node, function)
    return ir.Model(graph, ir_version=_IR_VERSION)


def _replace(model: ir.Model, node: ir.Node, stand_in: ir.Model) -> None:
    body = stand_in.graph
    prefix = next(value.name for value in node.outputs if value.name)
    for own, given in zip(body.inputs, filter(None, node.inputs), strict=True):
        own.replace_all_uses_with(given)
    for index, part in enumerate(body.all_nodes()):
        part.name = f"{node.name or prefix}/{part.op_type}_{index}"
    for graph in stand_in.graphs():
        made = (value for part in graph for value in part.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *made):
            value.name = value.name and f"{prefix}/{value.name}"
    for name in list(body.initializers):
        model.graph.register_initializer(body.initializers.pop(name))
    model.opset_imports.update(body.opset_imports | model.opset_imports)
    parts, results = list(body), list(body.outputs)
    body.outputs.clear()
    body.remove(parts)
    pairs = [(old, new) for old, new in zip(node.outputs, results, strict=False) if old.name]
    olds, news = zip(*pairs, strict=True)
    for old in olds:  # exporters guess what a plugin gives, and ONNX Runtime would hold them to it
        old.type = old.shape = None
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], parts, olds, news)


def with_stand_ins(model: ir.Model) -> ir.Model:
    """A copy; or the model itself, if it has no such plugin. One that a library computes stays."""
    functions = carried_functions(model)

    def replaceable(model: ir.Model) -> list[ir.Node]:
        known = (*NMS_PLUGINS, *functions)
        return [node for node in plugin_nodes(model.graph) if node.op_type in known]

    if not (nodes := replaceable(model)):
        return model
    stand_ins = [_stand_in(node, functions) for node in nodes]
    opset = max(each.opset_imports.get("", 0) for each in (model, *stand_ins))
    model = with_opset(model.clone(), opset)
    for node, stand_in in zip(replaceable(model), stand_ins, strict=True):
        _replace(model, node, with_opset(stand_in, opset))
    return model
