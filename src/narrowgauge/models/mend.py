"""Faults of an export that can be mended without changing any output."""

import onnx_ir as ir

from narrowgauge.common.graphs import Editor, activations, constant

# They move their first input's values about, and so give the same before a Cast as after it.
_MOVING = {"Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
_MOVING |= {"Transpose", "Unsqueeze"}
_TAKEN_FOR_ZERO = 1e-8


def mend_nodes(model: ir.Model) -> None:
    """Put the nodes in order, and give no two one name, nor an output an input's."""
    editor = Editor(model)
    for index, output in enumerate(model.graph.outputs):
        if output.is_graph_input():
            copy = editor.node("Identity", f"{output.name}_output", [output], output.dtype)
            model.graph.outputs[index] = copy
    model.graph.sort()
    nodes = list(model.graph.all_nodes())
    taken = {node.name for node in nodes}
    seen = set()
    for node in (node for node in nodes if node.name):
        if node.name in seen:
            names = (f"{node.name}_{count}" for count in range(2, len(taken) + 3))
            node.name = next(name for name in names if name not in taken)
            taken.add(node.name)
        seen.add(node.name)


def _moved_then_cast(source: ir.Value) -> list[ir.Value]:
    """The rearranged copies of a tensor, if nothing but Casts reads their values."""
    copies = [source]
    for value in copies:
        if value.is_graph_output():
            return []
        for node, index in value.uses():
            if node.op_type in _MOVING and index == 0:
                copies += node.outputs
            elif node.op_type not in ("Cast", "Shape", "Size"):
                return []
    return copies[1:]


def cast_bytes_first(model: ir.Model) -> None:
    """TensorRT takes uint8 only as an input that is cast at once, so a later Cast moves up."""
    editor = Editor(model)
    for source in (each for each in model.graph.inputs if each.dtype == ir.DataType.UINT8):
        if not (copies := _moved_then_cast(source)):
            continue
        readers = list(source.uses())
        # FP32 holds every byte, so the Casts that follow give what they gave.
        editor.redirect(source, editor.cast(source, ir.DataType.FLOAT), readers)
        for copy in copies:
            copy.type = ir.TensorType(ir.DataType.FLOAT)
    model.graph.sort()


def keep_epsilons(model: ir.Model) -> None:
    """The optimiser takes a scalar of up to 1e-8 for zero, and drops its Add. A vector it keeps."""
    editor = Editor(model)
    data = {
        value for value in activations(model.graph) if value.shape is None or value.shape.rank()
    }
    for node in model.graph:
        if node.op_type in ("Add", "Sub") and not data.isdisjoint(node.inputs):
            for index, array in enumerate(map(constant, node.inputs)):
                if array is not None and not array.ndim and 0 < abs(array) <= _TAKEN_FOR_ZERO:
                    node.replace_input_with(index, editor.constant("epsilon", array.reshape(1)))
