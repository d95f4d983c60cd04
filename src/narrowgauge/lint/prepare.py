"""Anyone's Q/DQ graph as a copy with named nodes, plain constants and fixed shapes."""

from collections import Counter

import onnx_ir as ir
from onnx_ir.passes import common as passes

from narrowgauge.backends.session import run_on_zeros
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import MULTIPLYING, activations, fed_inputs, operand
from narrowgauge.cost.kernels import DQ, PAIR_TYPES, Q, precision_of
from narrowgauge.models.external_data import load_external_data
from narrowgauge.models.shapes import input_shapes, with_shapes
from narrowgauge.models.tensorrt_pairs import with_standard_pairs
from narrowgauge.runner.sessions import LoadError

_INTEGER_OPERATORS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger", "DynamicQuantize")
# Before this version of the format, every initialiser had to be an input too.
_LEAST_IR_VERSION = 4


def prepared(model: ir.Model, batch: int, size: int) -> ir.Model:
    try:
        model = _plain_copy(model)
        _check_form(model.graph)
        model = _shaped(model, batch, size)
        _compute_parameters(model)
    except NarrowgaugeError:
        raise
    except Exception as error:  # ONNX's checks of a malformed graph share no narrower base
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise NarrowgaugeError(
            f"The graph cannot be read: {cause}\nCheck that its external data is beside it, and "
            "that onnx.checker accepts it."
        ) from error
    return model


def precisions_in(graph: ir.Graph) -> list[str]:
    """Which of `int8` and `fp8` the graph's pairs have."""
    found = {precision_of(node) for node in graph if node.op_type in (Q, DQ)}
    if found == {None}:
        raise NarrowgaugeError(
            "None of the graph's Q/DQ nodes is 8-bit integer or E4M3, and lint knows only the "
            "rules of INT8 and FP8."
        )
    return [name for name in PAIR_TYPES if name in found]


def _sorted_copy(model: ir.Model) -> ir.Model:
    """Some quantisers leave nodes out of order, and only a graph that is in order can be cloned."""
    order = list(model.graph)
    model.graph.sort()
    try:
        return model.clone()
    finally:
        model.graph.extend(order)


def _plain_copy(model: ir.Model) -> ir.Model:
    model = _sorted_copy(model)
    _name_nodes(model.graph)
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    load_external_data(model)
    if model.functions:
        passes.InlinePass()(model)
        _name_nodes(model.graph)
    model = with_standard_pairs(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.RemoveUnusedNodesPass()(model)
    return model


def _check_form(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        if node.op_type.startswith(_INTEGER_OPERATORS):
            raise NarrowgaugeError(
                f"The graph has a {node.op_type} node, so it is in QOperator form, which TensorRT "
                "does not read. Quantise the float model again, statically and in QDQ form."
            )
        if node.op_type in (Q, DQ, *MULTIPLYING) and not all([*node.inputs, None, None][:2]):
            raise NarrowgaugeError(
                f"The {node.op_type} node {node.name!r} lacks an input. Export the model again."
            )


def _name_nodes(graph: ir.Graph) -> None:
    """Give each nameless node the name of the tensor that it makes."""
    counts = Counter(node.name for node in graph)
    for node in graph:
        if not node.name or counts[node.name] > 1:
            node.name = f"{node.name or node.op_type} -> {node.outputs[0].name}"


def _shaped(model: ir.Model, batch: int, size: int) -> ir.Model:
    for value in fed_inputs(model.graph):
        if value.shape is None or value.dtype is None:
            raise NarrowgaugeError(
                f"The input {value.name!r} has no shape or no type, so bytes cannot be counted. "
                "Export the model with both."
            )
    try:
        return with_shapes(model, input_shapes(model, batch, size))
    except LoadError as error:
        raise NarrowgaugeError(
            f"The shapes of the graph's tensors cannot be worked out. {error}"
        ) from error
    except NarrowgaugeError as error:
        raise NarrowgaugeError(
            f"The shapes of the graph's tensors cannot be worked out with a batch of {batch} and "
            f"{size} for other dynamic dimensions (--batch, --size). {error}"
        ) from error


def _compute_parameters(model: ir.Model) -> None:
    """PyTorch exports scales and zero points as small calculations, which TensorRT folds."""
    data = set(activations(model.graph))
    for node in model.graph:
        source = operand(node, 0)
        result = node.outputs[0]
        if node.op_type == "Identity" and source is not None:
            result.const_value = ir.tensor(source, name=result.name)
    computed = {
        value: None
        for node in model.graph
        if node.op_type in (Q, DQ)
        for value in node.inputs[1:]
        if value is not None and value.const_value is None and value not in data
    }
    if computed:
        found = run_on_zeros(model, list(computed), input_shapes(model, batch=1))
        for value, array in zip(computed, found, strict=True):
            value.const_value = ir.tensor(array, name=value.name)
