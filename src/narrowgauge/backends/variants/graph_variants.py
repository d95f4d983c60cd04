"""A finished graph in the forms that older TensorRTs take. Each computes what the graph does."""

from collections.abc import Callable

import onnx_ir as ir

from narrowgauge.backends.variants.older_opset import in_opset_17
from narrowgauge.backends.variants.spelt_out import AFTER_8_5, AFTER_8_6, PART, spell_out
from narrowgauge.common.graphs import MULTIPLYING, Editor, activations, name_of
from narrowgauge.common.widen import widen
from narrowgauge.runner.measurement import AS_MADE, FP32_SCALES, TENSORRT_8_5

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
_PAIR = ("QuantizeLinear", "DequantizeLinear")


def computes_in_fp16(model: ir.Model) -> bool:
    """Whether it does more with FP16 than to cast its inputs and outputs."""
    for node in model.graph.all_nodes():
        if node.op_type != "Cast":
            if any(value is not None and value.dtype == HALF for value in node.inputs):
                return True
        elif node.attributes.get_int("to") == HALF and not node.outputs[0].is_graph_output():
            return True
    return False


def _drop_idle_casts(model: ir.Model) -> None:
    """A builder that chooses types takes a Cast to FP32 for an order, and fuses nothing over it."""
    editor = Editor(model)
    for node in list(model.graph):
        if node.op_type != "Cast":
            continue
        source, result = node.inputs[0], node.outputs[0]
        assert source is not None
        if source.dtype != SINGLE or node.attributes.get_int("to") != SINGLE:
            continue
        has_fixed_name = source.producer() is None or source.is_graph_output()
        if not (result.is_graph_output() and has_fixed_name):
            editor.redirect(result, source, list(result.uses()))
    editor.finish()


def with_fp32_scales(model: ir.Model) -> ir.Model:
    """The graph with all its floats in FP32, for a builder that chooses the types by its flags.

    It has only what TensorRT 8.6 parses, in opset 17, unless a node has no form there. Inputs and
    outputs keep their types, and nodes their names.
    """
    model = model.clone()
    if computes_in_fp16(model):
        widen(model)
        for node in model.graph.all_nodes():
            for name in ("output_dtype", "precision") if node.op_type in _PAIR else ():
                if node.attributes.get_int(name) == HALF:
                    del node.attributes[name]
        _drop_idle_casts(model)
    spell_out(model, AFTER_8_6)
    return in_opset_17(model)


def for_tensorrt_8_5(model: ir.Model) -> ir.Model:
    """That graph without the operators that came with TensorRT 8.6, such as LayerNormalization."""
    model = with_fp32_scales(model)
    spell_out(model, AFTER_8_5)
    return model


# By each form's name, from the newest TensorRT's on.
CONVERSIONS: dict[str, Callable[[ir.Model], ir.Model]] = {
    AS_MADE: lambda model: model,
    FP32_SCALES: with_fp32_scales,
    TENSORRT_8_5: for_tensorrt_8_5,
}


def _is_quantised(node: ir.Node) -> bool:
    reads_pair = any(each.op_type == "DequantizeLinear" for each in node.predecessors())
    return node.op_type in _PAIR or (node.op_type in MULTIPLYING and reads_pair)


def kept_in_fp32(as_made: ir.Model, variant: ir.Model) -> list[str]:
    """The variant's nodes that FP16 would spoil. A builder that chooses types must be told."""
    singles = {value for value in activations(as_made.graph) if value.dtype == SINGLE}
    kept = {
        node.name
        for node in as_made.graph
        if node.op_type != "Cast"
        and node.outputs[0] in singles
        and singles.intersection(node.inputs)
        and not _is_quantised(node)
    }
    names = (name_of(node) for node in variant.graph if node.name)
    return [name for name in names if name.partition(PART)[0] in kept]
