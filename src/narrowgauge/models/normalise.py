"""Any supported ONNX model to the one FP32 form that the later stages expect."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graph_facts import Profile, set_size_profile, size_profile
from narrowgauge.common.graphs import (
    MAX_BYTES,
    Editor,
    constant,
    dimensions,
    fed_inputs,
    name_of,
    with_opset,
)
from narrowgauge.common.model_input import InputRequest, ModelInputs
from narrowgauge.common.widen import widen
from narrowgauge.models.fold_shapes import fold_shape_constants
from narrowgauge.models.fused_operators import fused_nodes, spell_out_fused
from narrowgauge.models.inputs import settle_inputs
from narrowgauge.models.mend import cast_bytes_first, keep_epsilons, mend_nodes
from narrowgauge.models.plugin_nodes import (
    require_stand_ins,
    state_plugin_outputs,
    why_batch_is_kept,
)
from narrowgauge.models.probe import probe_feed
from narrowgauge.models.same_outputs import BatchAxisError, require_same_outputs
from narrowgauge.models.stand_ins import adopt_functions

log = logging.getLogger(__name__)
LEAST_OPSET = 17
LEAST_IR_VERSION = 8


def require_numeric_tensors(graph: ir.Graph) -> None:
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype == ir.DataType.BFLOAT16:
            raise NarrowgaugeError(
                f"The model's input or output {value.name!r} is bfloat16, which cannot be run on a "
                "CPU. Export the model in FP32 or FP16."
            )
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            fault = "is no tensor"
        elif value.dtype == ir.DataType.STRING:
            fault = "holds no numbers"
        else:
            continue
        raise NarrowgaugeError(
            f"The model's input or output {value.name!r} {fault}, but {value.type}, which no "
            "engine can have. Export the model with tensors of numbers at its edges."
        )


def _upgraded(model: ir.Model) -> ir.Model:
    model = with_opset(model, LEAST_OPSET)
    model.ir_version = max(model.ir_version, LEAST_IR_VERSION)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    return model


def _free_reshapes(model: ir.Model, batch: int) -> None:
    """Rewrite the constant shapes in which an exporter wrote out the batch size."""
    editor = Editor(model)
    for node in model.graph:
        shape = constant(node.inputs[1]) if node.op_type == "Reshape" else None
        if shape is None or not shape.size or shape[0] <= 0 or shape[0] % batch:
            continue
        if -1 not in shape or shape[0] == batch:
            first = 0 if -1 in shape else -1
            node.replace_input_with(
                1, editor.constant(f"{node.name}_shape", np.r_[first, shape[1:]])
            )
            node.attributes.pop("allowzero", None)


def _register_lost_constants(editor: Editor) -> None:
    """The optimiser can give two new constants one name, and the graph then drops the first."""
    for node in editor.graph:
        for value in node.inputs:
            is_lost = value is not None and not value.is_initializer() and value.producer() is None
            if value is not None and is_lost and (array := constant(value)) is not None:
                value.replace_all_uses_with(editor.constant(name_of(value), array))


def _input_shapes(inputs: ModelInputs, batch: int | None) -> dict[str, list[int | str]]:
    """Each input's shape in the imported graph, with a name for what stays dynamic."""
    first: list[int | str] = [batch or "batch"]
    shapes = {}
    for name, image in inputs.images.items():
        least, most = map(image.of_size, image.size_range or [(image.height, image.width)] * 2)
        names = ("", "height", "width") if image.layout == "chw" else ("height", "width", "")
        ends = zip(least.shape, most.shape, names, strict=True)
        shapes[name] = first + [low if low == high else side for low, high, side in ends]
    for name, other in inputs.others.items():
        sides = {-2: "height", -1: "width"}
        sample = [size or sides[axis] for axis, size in enumerate(other.shape, -len(other.shape))]
        shapes[name] = (first if other.is_batched else []) + sample
    return shapes


def _size_profile(inputs: ModelInputs) -> Profile:
    profile = {}
    for name, image in inputs.images.items():
        if image.size_range:
            sizes = (image.size_range[0], (image.height, image.width), image.size_range[1])
            profile[name] = [list(image.of_size(size).shape) for size in sizes]
            for other_name, other in inputs.others.items():
                if None in other.shape:
                    profile.setdefault(other_name, [list(other.shape_beside(s)) for s in sizes])
    return profile


def _simplified(original: ir.Model, inputs: ModelInputs, batch: int | None) -> ir.Model:
    """A copy with settled shapes and folded constants. `batch` is `None` for a dynamic one."""
    model = _upgraded(original.clone())
    cast_bytes_first(model)
    declared_batch = fixed_batch(model.graph)
    if declared_batch and not batch:
        _free_reshapes(model, declared_batch)
    shapes = _input_shapes(inputs, batch)
    for value in fed_inputs(model.graph):
        value.shape = ir.Shape(shapes[name_of(value)])
    for node in model.graph.all_nodes():
        for output in node.outputs:
            output.shape = None
    set_size_profile(model, _size_profile(inputs))
    state_plugin_outputs(model)
    passes.ShapeInferencePass(strict_mode=False)(model)
    spell_out_fused(model)
    keep_epsilons(model)
    optimizer.optimize_ir(model, input_size_limit=MAX_BYTES, output_size_limit=2**24)
    passes.ClearMetadataAndDocStringPass()(model)
    editor = Editor(model)
    _register_lost_constants(editor)
    for node in model.graph.all_nodes():
        node.name = node.name or editor.fresh(node.op_type)
    mend_nodes(model)
    passes.ShapeInferencePass(strict_mode=False)(model)
    fold_shape_constants(model)
    _complete_output_shapes(model, original, batch)
    return model


def _complete_output_shapes(model: ir.Model, original: ir.Model, batch: int | None) -> None:
    """Where inference lost track of an output's size, keep the one that the original declares."""
    for value, before in zip(model.graph.outputs, original.graph.outputs, strict=True):
        declared = dimensions(before)
        if value.shape is None and declared:
            value.shape = ir.Shape([None] * len(declared))
        if value.shape is None or len(value.shape) != len(declared) or size_profile(model):
            continue
        if declared and not batch:
            declared[0] = None
        sizes = zip(dimensions(value), declared, value.shape, strict=True)
        value.shape = ir.Shape([found or said or unknown for found, said, unknown in sizes])


def _with_least_size_that_runs(inputs: ModelInputs, session: Session) -> ModelInputs:
    """Raise the least size until the model takes it. One that halves its input needs room."""
    image = inputs.image
    if image is None or image.size_range is None:
        return inputs
    usual = (image.height, image.width)
    least = image.size_range[0]
    while least != usual:
        try:
            session.run_once(probe_feed(inputs, 1, least))
            break
        except NarrowgaugeError:
            least = (min(2 * least[0], usual[0]), min(2 * least[1], usual[1]))
    images = {
        name: replace(each, size_range=(least, each.size_range[1])) if each.size_range else each
        for name, each in inputs.images.items()
    }
    return replace(inputs, images=images)


def _why_single_samples(inputs: ModelInputs, session: Session) -> str | None:
    """Which output or input has no room for a second sample, if one has none."""
    for name, other in inputs.others.items():
        if not other.is_batched and isinstance(other.fill, str) and other.fill != "ones":
            return f"The input {name!r} has no batch axis, and each sample has its own."
    for name in sorted(session.facts.data_sized):
        return f"The data decides the size of the output {name!r}."
    return None


def normalise(original: ir.Model, request: InputRequest) -> tuple[ir.Model, ModelInputs]:
    """Return a graph with settled shapes, folded constants and, if it can, a dynamic batch.

    The result is checked against the original on seeded noise.
    """
    adopt_functions(original)
    require_numeric_tensors(original.graph)
    mend_nodes(original)
    require_stand_ins(original)
    inputs = settle_inputs(original.graph, request)
    has_pairs = any(node.op_type == "DequantizeLinear" for node in original.graph)
    if not has_pairs:
        widen(original)
    session = Session(original)
    is_rounded_anew = has_pairs and bool(fused_nodes(original))
    check = partial(require_same_outputs, original=session, is_rounded_anew=is_rounded_anew)
    if not request.min_size:
        inputs = _with_least_size_that_runs(inputs, session)
    batch = session.fixed_batch
    # The largest size times the largest batch may be more than the model was ever meant for.
    is_kept = batch and (request.keep_batch or _size_profile(inputs))
    cause = _why_single_samples(inputs, session) or why_batch_is_kept(original.graph)
    if not is_kept and not cause:
        try:
            model = _simplified(original, inputs, batch=None)
            check(model, probe=probe_feed(inputs, 2 * (batch or 1)))
        except BatchAxisError as error:
            cause = str(error)
        except NarrowgaugeError:
            # This includes a model that claims a dynamic batch and was traced with one sample.
            cause = "With any other, the graph fails or gives other results."
        else:
            return model, inputs
    batch = batch or 1
    model = _simplified(original, inputs, batch)
    check(model, probe=probe_feed(inputs, batch))
    if not is_kept:
        log.warning("The engines keep a batch of %d. %s", batch, cause)
    return model, inputs
