"""Settling a model's inputs between what it declares and what the settings ask for."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import TensorSpec, input_specs, lead_input
from narrowgauge.common.graphs import fed_inputs
from narrowgauge.common.model_input import (
    ONLY_INPUT,
    PAIR,
    Fill,
    InputRequest,
    ModelInput,
    ModelInputs,
    OtherInput,
    Shape,
    Size,
    guess_layout,
    in_layout,
    shape_text,
)

USUAL_SIDE = 224
LEAST_SIDE = 8
MOST_SIDE = 1024
_IMAGE_TYPES = ("float32", "float16", "uint8")
# What the exporters of DETR, of its relatives and of PaddleDetection call their further inputs.
_USUAL_FILLS: dict[str, Fill] = {
    "orig_target_sizes": "width_height",
    "pixel_mask": "ones",
    "im_shape": "height_width",
    "scale_factor": "ones",
}


def _can_be_image(spec: TensorSpec) -> bool:
    return len(spec.shape) == 4 and spec.dtype.name in _IMAGE_TYPES


def _fill(spec: TensorSpec, request: InputRequest) -> Fill:
    if spec.name in request.fills:
        fill = request.fills[spec.name]
        if fill == "image" and not _can_be_image(spec):
            raise NarrowgaugeError(
                f"model.inputs: {spec.name!r} is {spec.dtype} of {shape_text(spec.shape)}, and an "
                "image is float or uint8 with four dimensions. Give it another value."
            )
        is_whole = isinstance(fill, str) or not np.mod(fill, 1).any()
        if spec.dtype.kind != "f" and not is_whole:
            raise NarrowgaugeError(
                f"model.inputs gives {spec.name!r} {fill}, and it takes {spec.dtype}. Give it "
                "whole numbers."
            )
        return fill
    if spec.name in _USUAL_FILLS and spec.name not in request.shapes:
        return _USUAL_FILLS[spec.name]
    return "image" if _can_be_image(spec) else "dataset"


def _size_range(sides: Shape, usual: Size, request: InputRequest) -> tuple[Size, Size]:
    """The least and the most size. A side that the model fixes stays as it is."""
    least = request.min_size or [min(side, LEAST_SIDE) for side in usual]
    most = request.max_size or [max(side, MOST_SIDE) for side in usual]
    low, high = ((sides[0] or each[0], sides[1] or each[1]) for each in (least, most))
    if not all(a <= b <= c for a, b, c in zip(low, usual, high, strict=True)):
        raise NarrowgaugeError(
            f"model.min_size, preprocess.size and model.max_size are {shape_text(low)}, "
            f"{shape_text(usual)} and {shape_text(high)}. They must not decrease."
        )
    return low, high


def _usual_side(request: InputRequest, axis: int) -> int:
    side = min(USUAL_SIDE, request.max_size[axis]) if request.max_size else USUAL_SIDE
    return max(side, request.min_size[axis]) if request.min_size else side


def _declared_shape(spec: TensorSpec, request: InputRequest) -> Shape:
    """An image's shape, with what is dynamic taken from the dataset's tensors if it has some."""
    stored = request.shapes.get(spec.name) or request.shapes.get(ONLY_INPUT) or ()
    if len(stored) != 3:
        return spec.shape[1:]
    return tuple(has or size for has, size in zip(spec.shape[1:], stored, strict=True))


def _settle_image(spec: TensorSpec, request: InputRequest) -> ModelInput:
    declared = _declared_shape(spec, request)
    layout = request.layout or guess_layout(declared)
    is_pair = declared[layout.index("c")] == PAIR and request.channels == 3
    wanted = in_layout(layout, PAIR if is_pair else request.channels, request.height, request.width)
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
            f"{spec.name!r} takes {shape_text(declared)}. {remedy}"
        )
    settled = [has or wants for has, wants in pairs]
    channels, height, width = settled if layout == "chw" else (settled[2], *settled[:2])
    is_open = height is None or width is None
    if channels is None or (is_open and request.resizes):
        raise NarrowgaugeError(
            f"The model's input {spec.name!r} takes {shape_text(declared)}, and the recipe does "
            "not fix what is dynamic. Set preprocess.size (and preprocess.channels), or "
            "preprocess.resize=none to keep each image's own size."
        )
    usual = (height or _usual_side(request, 0), width or _usual_side(request, 1))
    image = ModelInput(channels, *usual, layout, spec.dtype.name)  # type: ignore[arg-type]
    if not (is_open or request.min_size or request.max_size):
        return image
    sides = spec.shape[2:] if layout == "chw" else spec.shape[1:3]
    if None not in sides:
        raise NarrowgaugeError(
            f"model.min_size or model.max_size is set, and the input {spec.name!r} has the fixed "
            f"size {shape_text(sides)}. Export the model with a dynamic size, or unset them."
        )
    return replace(image, size_range=_size_range(sides, usual, request))


def _request_for_further(spec: TensorSpec, main: ModelInput, request: InputRequest) -> InputRequest:
    """A further image keeps a fixed size of its own, and else follows the first."""
    if None in spec.shape[1:]:
        return replace(request, channels=None) if spec.name in request.shapes else request
    return InputRequest(layout=request.layout and main.layout)


def _settle_other(
    spec: TensorSpec, fill: Fill, batch: int | None, image: ModelInput | None, request: InputRequest
) -> OtherInput:
    stored = request.shapes.get(spec.name, None if image else request.shapes.get(ONLY_INPUT))
    is_size = fill in ("width_height", "height_width")
    if stored is not None:
        is_batched = len(stored) < len(spec.shape)
    else:
        is_batched = bool(spec.shape) and spec.shape[0] in (batch, None)
        is_batched = is_batched and not (is_size and len(spec.shape) == 1)
    shape = list(spec.shape[1:] if is_batched else spec.shape)
    if stored is not None and len(stored) == len(shape):
        shape = [has or size for has, size in zip(shape, stored, strict=True)]
    elif is_size and shape:
        shape[-1] = shape[-1] or 2
    elif isinstance(fill, tuple) and len(shape) == 1:
        shape[0] = shape[0] or len(fill)
    follows_image = fill == "ones" and image is not None and len(shape) >= 2
    if None in (shape[:-2] if follows_image else shape):
        raise NarrowgaugeError(
            f"The model's input {spec.name!r} takes {shape_text(spec.shape)}, and nothing fixes "
            "what is dynamic. Give its arrays in a .npz file with dataset=arrays, or export it "
            "with a fixed shape."
        )
    settled = OtherInput(tuple(shape), spec.dtype.name, fill, is_batched)
    if image and not image.size_range:
        settled = replace(settled, shape=settled.shape_beside((image.height, image.width)))
    given = 2 if is_size else len(fill) if isinstance(fill, tuple) else None
    if given is not None and given != math.prod(size or 1 for size in shape):
        raise NarrowgaugeError(
            f"model.inputs gives {spec.name!r} {given} values, and it takes {shape_text(shape)} "
            "for each sample. Give it one number, or as many as it takes."
        )
    return settled


def require_typed_inputs(graph: ir.Graph) -> None:
    for value in fed_inputs(graph):
        if value.dtype is None or value.shape is None:
            raise NarrowgaugeError(
                f"The model's input {value.name!r} is no tensor of a known rank. Export the model "
                "with the shape of each input."
            )
    if not any(spec.shape for spec in input_specs(graph)):
        raise NarrowgaugeError("The model has no input with a batch. Export it with one.")


def settle_inputs(graph: ir.Graph, request: InputRequest) -> ModelInputs:
    require_typed_inputs(graph)
    specs = {spec.name: spec for spec in input_specs(graph)}
    for name in sorted(request.fills.keys() - specs.keys()):
        raise NarrowgaugeError(
            f"model.inputs: the model has no input {name!r}. Its inputs are: {', '.join(specs)}."
        )
    fills = {name: _fill(spec, request) for name, spec in specs.items()}
    images: dict[str, ModelInput] = {}
    main = None
    # An input that the settings call an image comes first.
    for name in sorted(specs, key=lambda name: name not in request.fills):
        if fills[name] == "image":
            own = _request_for_further(specs[name], main, request) if main else request
            images[name] = _settle_image(specs[name], own)
            main = main or images[name]
    if not images and (request.min_size or request.max_size):
        raise NarrowgaugeError(
            "model.min_size or model.max_size is set, and the model takes no image. Unset them."
        )
    is_usual = fills.get("im_shape") == "height_width" and "im_shape" not in request.fills
    if is_usual and main and not main.size_range:
        # Some of PaddleDetection's models cut their boxes to it, so it is the input's own size.
        fills["im_shape"] = (float(main.height), float(main.width))
    batch = lead_input(list(specs.values())).shape[0]
    others = {
        name: _settle_other(spec, fills[name], batch, main, request)
        for name, spec in specs.items()
        if name not in images
    }
    return ModelInputs(images, others)
