"""Any supported ONNX model to the one FP32 form that the later stages expect."""

import logging

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, part_of
from narrowgauge.common.graphs import MAX_BYTES, Editor, constant, dimensions, name_of, with_opset
from narrowgauge.common.model_input import InputRequest, ModelInput
from narrowgauge.models.inputs import image_input, settle_input

log = logging.getLogger(__name__)
LEAST_OPSET = 17
LEAST_IR_VERSION = 8
# The largest difference from the original's output, as a share of that output's largest value.
TOLERANCE = 1e-3


def _refuse_unsupported_operators(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type):
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            raise NarrowgaugeError(
                f"The node {node.name!r} uses {operator}, a plugin or custom operator, which "
                "cannot be run for calibration. Export the model with standard ONNX operators "
                "only (for a detector, without its NMS plugin)."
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


def _simplified(original: ir.Model, target: ModelInput, batch: int | None) -> ir.Model:
    """A copy with fixed shapes and folded constants. `batch` is `None` for a dynamic one."""
    model = _upgraded(original.clone())
    value = image_input(model.graph)
    declared_batch = dimensions(value)[0]
    if declared_batch and not batch:
        _free_reshapes(model, declared_batch)
    value.shape = ir.Shape([batch or "batch", *target.shape])
    for node in model.graph.all_nodes():
        for output in node.outputs:
            output.shape = None
    passes.ShapeInferencePass(strict_mode=False)(model)
    optimizer.optimize_ir(model, input_size_limit=MAX_BYTES, output_size_limit=2**24)
    passes.ClearMetadataAndDocStringPass()(model)
    editor = Editor(model)
    for node in model.graph:
        node.name = node.name or editor.fresh(node.op_type)
    passes.ShapeInferencePass(strict_mode=False)(model)
    return model


def _require_same_outputs(model: ir.Model, probe: Feed, expected: dict[str, np.ndarray]) -> None:
    found = Session(model).run(probe)
    for name, wanted in expected.items():
        limit = TOLERANCE * np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1e-6)
        if found[name].shape != wanted.shape or not np.allclose(
            found[name], wanted, rtol=0, atol=limit, equal_nan=True
        ):
            raise NarrowgaugeError(
                f"After import, the output {name!r} differs from the original model's. Export the "
                f"model in inference mode, with opset {LEAST_OPSET} or later."
            )


def normalise(original: ir.Model, request: InputRequest) -> tuple[ir.Model, ModelInput]:
    """Return a graph with a fixed sample shape, folded constants and, if it can, a dynamic batch.

    The result is checked against the original on seeded noise.
    """
    passes.InlinePass()(original)
    _refuse_unsupported_operators(original)
    value = image_input(original.graph)
    target = settle_input(value, request)
    batch = dimensions(value)[0]

    noise = np.random.default_rng(0).random((2 * (batch or 1), *target.shape), np.float32)
    probe: Feed = {name_of(value): np.rint(noise * 255) if target.dtype == "uint8" else noise}
    session = Session(original)
    try:
        expected = session.run(probe)
        model = _simplified(original, target, batch=None)
        _require_same_outputs(model, probe, expected)
    except NarrowgaugeError:
        # Also the case of a model that claims a dynamic batch and was traced with a batch of 1.
        batch = batch or 1
        probe = part_of(probe, 0, batch)
        expected = session.run(probe)
        model = _simplified(original, target, batch)
        _require_same_outputs(model, probe, expected)
        log.warning("The graph only works with a batch of %d, so its engines keep that.", batch)
    return model, target
