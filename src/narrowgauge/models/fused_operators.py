"""The fused operators of opset 23 and later, spelt out in the nodes that every TensorRT takes.

TensorRT has no FP32 kernel for an Attention node, and older releases know none of these. From the
plain nodes it makes the same fused kernels, and the quantiser can give them their pairs.
"""

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from narrowgauge.backends.session import run_on_zeros
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import activations, name_of
from narrowgauge.common.plugins import is_plugin
from narrowgauge.models.shapes import input_shapes

_FIRST_OPSET = 23
_DOMAIN = "narrowgauge"


def _schema(node: ir.Node, model: ir.Model) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(node.op_type, model.opset_imports[""])


def _is_fused(node: ir.Node, model: ir.Model) -> bool:
    if is_plugin(node) or onnx.defs.has(node.op_type, _FIRST_OPSET - 1):
        return False
    schema = _schema(node, model)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _standard_body(node: ir.Node, schema: onnx.defs.OpSchema) -> onnx.FunctionProto:
    """The operator's definition in the ONNX standard."""
    if schema.has_function:  # type: ignore[attr-defined]
        return schema.function_body
    types = []
    for value in node.inputs:
        if value is not None and value.type is None:
            raise NarrowgaugeError(
                f"The {node.op_type} node {node.name!r} reads {value.name!r}, whose type is not "
                f"known, so it cannot be quantised. Export the model with opset {_FIRST_OPSET - 1}."
            )
        found = onnx.TypeProto() if value is None else ir.serde.serialize_value(value).type
        types.append(found.SerializeToString())
    call = ir.serde.serialize_node(node).SerializeToString()
    return onnx.FunctionProto.FromString(schema.get_context_dependent_function(call, types))  # type: ignore[attr-defined]


def _is_plain_attention(node: ir.Node, model: ir.Model) -> bool:
    """Whether it has no cache, window, cap or second output."""
    attributes = node.attributes
    windows = (attributes.get_int(f"{side}_window_size", -1) for side in ("left", "right"))
    return (
        node.op_type == "Attention"
        and node.graph is model.graph
        and not any(node.inputs[4:])
        and not any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
        and not attributes.get_float("softcap", 0.0)
        and max(windows) < 0
    )


def _scores_lines(node: ir.Node, q: np.ndarray, k: np.ndarray) -> list[str]:
    """From Q, K and V to `scores` and `values`, with a head on each step of the second axis."""
    if q.ndim == 3:
        heads, shared = (node.attributes[f"{each}_num_heads"].as_int() for each in ("q", "kv"))
        size = q.shape[-1] // heads
        lines = [
            f"{x}_shape = Constant<value_ints=[0, 0, {count}, -1]>() "
            f"{x}_split = Reshape({x}, {x}_shape) {x}_heads = Transpose<perm=[0,2,1,3]>({x}_split)"
            for x, count in (("Q", heads), ("K", shared), ("V", shared))
        ]
    else:
        heads, shared, size = q.shape[1], k.shape[1], q.shape[-1]
        lines = [f"{x}_heads = Identity({x})" for x in "QKV"]
    if shared == heads:
        lines.append("keys = Identity(K_heads) values = Identity(V_heads)")
    else:
        lines += [
            f"groups = Constant<value_ints={[head * shared // heads for head in range(heads)]}>()",
            "keys = Gather<axis=1>(K_heads, groups) values = Gather<axis=1>(V_heads, groups)",
        ]
    return [
        *lines,
        f"factor = Constant<value_float={node.attributes.get_float('scale', size**-0.5):.9e}>()",
        "columns = Transpose<perm=[0,1,3,2]>(keys) products = MatMul(Q_heads, columns)",
        "scale = CastLike(factor, Q) scores = Mul(products, scale)",
    ]


def _bias_lines(mask: np.ndarray | None, is_causal: bool) -> list[str]:
    """To `bias`, which is minus infinity for each key that a query must not see."""
    lines = [
        "none = Constant<value_float=0.0>() zero = CastLike(none, Q)",
        "lowest = Constant<value_float=-inf>() closed = CastLike(lowest, Q)",
    ]
    if mask is None:
        lines.append("masked = Identity(zero)")
    elif mask.dtype == bool:
        lines.append("masked = Where(mask, zero, closed)")
    else:
        lines.append("masked = CastLike(mask, Q)")
    if not is_causal:
        return [*lines, "bias = Identity(masked)"]
    return [
        *lines,
        "start = Constant<value_int=0>() step = Constant<value_int=1>()",
        *(
            f"{x}_sizes = Shape<start=-2, end=-1>({x}) {x}_count = Squeeze({x}_sizes) "
            f"{x}_places = Range(start, {x}_count, step)"
            for x in "QK"
        ),
        "axes = Constant<value_ints=[1]>() rows = Unsqueeze(Q_places, axes)",
        "is_later = Less(rows, K_places) bias = Where(is_later, closed, masked)",
    ]


def _closes_a_row(mask: np.ndarray, queries: int, is_causal: bool) -> bool:
    is_open = mask if mask.dtype == bool else mask > -np.inf
    if is_causal:
        is_open = is_open & np.tri(queries, mask.shape[-1], dtype=bool)
    return not is_open.any(axis=-1).all()


def _attention_body(
    node: ir.Node, arrays: dict[ir.Value, np.ndarray], data: set[ir.Value], opset: int
) -> onnx.FunctionProto | None:
    """Attention in the form that TensorRT fuses, which the standard's definition is not."""
    q, k, _, mask = (arrays[value] if value else None for value in [*node.inputs, None][:4])
    assert q is not None
    assert k is not None
    is_causal = bool(node.attributes.get_int("is_causal", 0))
    if mask is not None and mask.shape[-1:] != k.shape[-2:-1]:  # the standard pads such a mask
        return None
    lines = _scores_lines(node, q, k)
    if mask is None and not is_causal:
        lines.append("weights = Softmax(scores) mixed = MatMul(weights, values)")
    elif mask is None or not (
        node.inputs[3] in data or _closes_a_row(mask, q.shape[-2], is_causal)
    ):
        lines += _bias_lines(mask, is_causal)
        lines.append("sums = Add(scores, bias) weights = Softmax(sums)")
        lines.append("mixed = MatMul(weights, values)")
    else:  # a query that sees no key gives zeros, where a Softmax would give NaN
        lines += _bias_lines(mask, is_causal)
        lines += [
            "last = Constant<value_ints=[-1]>() peak = ReduceMax(bias, last)",
            "sees = Greater(peak, closed) safe = Where(sees, bias, zero)",
            "sums = Add(scores, safe) weights = Softmax(sums) all = MatMul(weights, values)",
            "mixed = Where(sees, all, zero)",
        ]
    if q.ndim == 3:
        lines.append("tokens = Transpose<perm=[0,2,1,3]>(mixed)")
        lines.append("Y_shape = Constant<value_ints=[0, 0, -1]>() Y = Reshape(tokens, Y_shape)")
    else:
        lines.append("Y = Identity(mixed)")
    header = f'<opset_import: ["": {opset}]> Attention (Q, K, V, mask) => (Y)'
    return onnx.parser.parse_function(f"{header} {{ {' '.join(lines)} }}")


def _call(model: ir.Model, node: ir.Node, body: onnx.FunctionProto) -> None:
    """Make a node the call of a function with this body, whose parts are named after the node."""
    for name, declared in _schema(node, model).attributes.items():
        if name not in node.attributes and declared.default_value.type:
            node.attributes[name] = ir.serde.deserialize_attribute(declared.default_value)
    # The standard leaves out the outputs that a node does not ask for, and a function needs all.
    made = {name for part in body.node for name in part.output}
    missing = (name for name in body.output if name not in made)
    body.node.extend(onnx.helper.make_node("Identity", body.input[:1], [name]) for name in missing)
    function = ir.serde.deserialize_function(body)
    function.opset_imports[""] = model.opset_imports[""]
    for part in function:
        part.name = f"{node.name or node.outputs[0].name}/{part.outputs[0].name}"
        for value in part.outputs:
            value.name = f"{node.outputs[0].name}/{name_of(value)}"
    node.resize_inputs(min(len(node.inputs), len(function.inputs)))
    node.resize_outputs(min(len(node.outputs), len(function.outputs)))
    del function.outputs[len(node.outputs) :]
    function.domain = node.domain = _DOMAIN
    function.name = node.op_type = f"{node.op_type}_{len(model.functions)}"
    model.functions[function.identifier()] = function


def fused_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if _is_fused(node, model)]


def spell_out_fused(model: ir.Model) -> None:
    """The model's inputs must have their settled shapes."""
    if not (fused := fused_nodes(model)):
        return
    plain = [node for node in fused if _is_plain_attention(node, model)]
    operands = list(dict.fromkeys(value for node in plain for value in node.inputs if value))
    found = run_on_zeros(model, operands, input_shapes(model, batch=1)) if plain else []
    arrays = dict(zip(operands, found, strict=True))
    data = set(activations(model.graph))
    for node in fused:
        own = (
            _attention_body(node, arrays, data, model.opset_imports[""]) if node in plain else None
        )
        _call(model, node, own or _standard_body(node, _schema(node, model)))
    passes.InlinePass()(model)
    passes.RemoveUnusedNodesPass()(model)
    optimizer.fold_constants_ir(model)  # so that a norm's epsilon is seen for what it is
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.ShapeInferencePass(strict_mode=False)(model)
