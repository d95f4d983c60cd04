"""The inputs and outputs that nvinfer needs of a graph: one image in, and FP32 on both sides."""

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.common.model_input import ModelInput, ModelInputs, OtherInput

SCALED_IMAGE = "image_from_deepstream"


def _filled(editor: Editor, image: ir.Value, spec: ModelInput, other: OtherInput) -> ir.Value:
    """A further input as a constant. The image is taken to be of the input's own size."""
    size = (spec.height, spec.width)
    values = editor.constant("filled", other.filled(size, size))
    if not other.is_batched:
        return values
    integers = ir.DataType.INT64
    shape = editor.node("Shape", "image_shape", [image], integers)
    first = editor.constant("first", np.array([0]))
    batch = editor.node("Gather", "batch", [shape, first], integers)
    rest = editor.constant("filled_shape", np.array(other.shape_beside(size), np.int64))
    wanted = editor.node("Concat", "batch_shape", [batch, rest], integers, {"axis": 0})
    filled = editor.node("Expand", "batch_filled", [values, wanted], values.dtype)
    shape.shape = batch.shape = wanted.shape = filled.shape = None
    return filled


def _in_fp32(editor: Editor, image: ir.Value) -> None:
    """Change an input's type. A node that only casts it needs no Cast back."""
    dtype = image.dtype
    assert dtype is not None
    readers = [use for use in image.uses() if use.node.op_type not in ("Cast", "Shape")]
    image.type = ir.TensorType(ir.DataType.FLOAT)
    if readers and dtype != image.dtype:
        editor.redirect(image, editor.cast(image, dtype), readers)


def take_one_image(editor: Editor, inputs: ModelInputs, std: np.ndarray | None) -> None:
    """Make the graph divide by `std`, if that is given, and fill its further inputs itself."""
    graph = editor.graph
    assert inputs.image is not None
    (image,) = (value for value in graph.inputs if value.name not in inputs.others)
    others = [value for value in graph.inputs if value is not image]
    _in_fp32(editor, image)
    fed = image if std is None else ir.val(editor.fresh(SCALED_IMAGE), image.dtype, image.shape)
    graph.inputs.clear()
    graph.inputs.append(fed)
    for value in others:
        other = inputs.others[name_of(value)]
        value.replace_all_uses_with(_filled(editor, fed, inputs.image, other))
    if std is not None:
        normalised = editor.with_constants("Mul", "normalised", fed, 1 / std)
        image.replace_all_uses_with(normalised)
        normalised.name = image.name  # by which a cache knows it


def give_fp32(editor: Editor) -> None:
    """nvinfer reads a classifier's scores as FP32, whatever they are."""
    for output in [each for each in editor.graph.outputs if each.dtype == ir.DataType.FLOAT16]:
        editor.replace_output(output, editor.cast(output, ir.DataType.FLOAT))
