"""Settling a model's input between what it declares and what the recipe asks for."""

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import dimensions, fed_inputs
from narrowgauge.common.model_input import (
    InputRequest,
    ModelInput,
    guess_layout,
    in_layout,
    shape_text,
)


def image_input(graph: ir.Graph) -> ir.Value:
    inputs = fed_inputs(graph)
    if len(inputs) != 1:
        raise NarrowgaugeError(
            f"The model has {len(inputs)} inputs ({', '.join(str(v.name) for v in inputs)}), and "
            "narrowgauge feeds one image input. Export it with the others as constants."
        )
    return inputs[0]


def settle_input(value: ir.Value, request: InputRequest) -> ModelInput:
    if len(dimensions(value)) != 4 or value.dtype not in (ir.DataType.FLOAT, ir.DataType.UINT8):
        raise NarrowgaugeError(
            f"The model's input {value.name!r} is {value.dtype} of shape "
            f"{shape_text(dimensions(value)) or 'unknown'}. Export the model with a float32 or "
            "uint8 input of four dimensions, NCHW or NHWC."
        )
    declared = dimensions(value)[1:]
    layout = request.layout or guess_layout(declared)
    wanted = in_layout(layout, request.channels, request.height, request.width)
    pairs = list(zip(declared, wanted, strict=True))
    # A dynamic size matches anything, so it would hide a wrong layout.
    channels_of_other_layout = declared[0] if layout == "hwc" else declared[2]
    other_layout = layout != guess_layout(declared) and channels_of_other_layout in (1, 3)
    if other_layout or any(has and wants and has != wants for has, wants in pairs):
        remedy = "Change preprocess.size or preprocess.channels, or choose another recipe."
        if other_layout:
            remedy = f"Set preprocess.layout={guess_layout(declared)}."
        raise NarrowgaugeError(
            f"The recipe makes {shape_text(wanted)} ({layout.upper()}), and the model's input "
            f"{value.name!r} takes {shape_text(declared)}. {remedy}"
        )
    first, second, third = (has or wants for has, wants in pairs)
    if first is None or second is None or third is None:
        raise NarrowgaugeError(
            f"The model's input {value.name!r} takes {shape_text(declared)}, and the recipe does "
            "not fix what is dynamic. Set preprocess.size (and preprocess.channels)."
        )
    sizes = (first, second, third) if layout == "chw" else (third, first, second)
    return ModelInput(*sizes, layout, "uint8" if value.dtype == ir.DataType.UINT8 else "float32")
