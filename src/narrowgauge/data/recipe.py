"""A preprocessing recipe: channels, then geometry, then values, then layout."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Gt, Interval
from PIL import Image

from narrowgauge.common.bounded import Count
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import PAIR, InputRequest, ModelInput, in_layout, shape_text
from narrowgauge.common.setting_types import Layout
from narrowgauge.data.files.images import MAX_PIXELS, check_size
from narrowgauge.data.resize import Interpolation, resize

PerChannel = float | tuple[float] | tuple[float, float, float]


def _other_way_round(planes: np.ndarray) -> np.ndarray:
    """RGB as BGR, or back."""
    return planes[[2, 1, 0, 5, 4, 3]] if len(planes) == PAIR else planes[::-1]


@dataclass(frozen=True)
class Recipe:
    """How an image becomes a model's input.

    A byte `x` becomes `(x / scale - mean) / std`, with `mean` and `std` in RGB order.
    """

    resize: Literal["none", "stretch", "centre_crop", "letterbox", "top_left", "fit_height"] = (
        "none"
    )
    size: Count | tuple[Count, Count] | None = None
    interpolation: Interpolation = "pillow_bilinear"
    crop_fraction: Annotated[float, Interval(gt=0, le=1)] = 1.0
    crop_rounding: Literal["nearest", "down"] = "nearest"
    pad: Annotated[int, Interval(ge=0, le=255)] = 128
    scale: Annotated[float, Gt(0)] = 255.0
    mean: PerChannel = 0.0
    std: PerChannel = 1.0
    channels: Literal["auto", "rgb", "bgr", "grey"] = "auto"
    layout: Literal["auto", "chw", "hwc"] = "auto"
    exif_orientation: bool = True
    reduced_jpeg: bool = False

    def __post_init__(self) -> None:
        if not np.all(self.std):
            raise NarrowgaugeError(f"preprocess.std is {self.std}; no value in it may be 0.")
        wanted = self.request()
        if (wanted.height or 0) * (wanted.width or 0) > MAX_PIXELS:
            raise NarrowgaugeError(
                f"preprocess.size is {wanted.height}x{wanted.width}, past the limit of "
                f"{MAX_PIXELS:,} pixels. Give the size that the model was trained at."
            )

    def request(self) -> InputRequest:
        height, width = self.size if isinstance(self.size, tuple) else (self.size, self.size)
        channels = {"auto": None, "grey": 1, "rgb": 3, "bgr": 3}[self.channels]
        layout = None if self.layout == "auto" else self.layout
        return InputRequest(channels, height, width, layout, resizes=self.resize != "none")

    def check(self, target: ModelInput) -> None:
        """Refuse a model that the recipe cannot make images for."""
        colours = max(np.size(self.mean), np.size(self.std))
        if target.channels not in (1, 3, PAIR) or colours > target.channels:
            made = in_layout(target.layout, colours, target.height, target.width)
            raise NarrowgaugeError(
                f"The recipe makes {shape_text(made)} and the model takes "
                f"{shape_text(target.shape)}. Give preprocess.mean and preprocess.std one value "
                "for a greyscale model; for other than 1, 3 or 6 channels, use dataset=arrays."
            )
        keeps_bytes = self.scale == 1 and not np.any(self.mean) and np.all(np.equal(self.std, 1))
        if target.dtype == "uint8" and not keeps_bytes:
            raise NarrowgaugeError(
                "The model takes uint8, so it scales its own input. Set preprocess.scale=1, "
                "preprocess.mean=0 and preprocess.std=1."
            )

    def least_side(self, target: ModelInput) -> int | None:
        """How small a JPEG may be decoded, whichever way up it turns out to be."""
        if not self.reduced_jpeg or self.resize == "none":
            return None
        return math.ceil(max(target.height, target.width) / self.crop_fraction)

    def pixels(self, image: Image.Image, target: ModelInput) -> np.ndarray:
        """The HWC pixels at the model's size. A greyscale image keeps its one channel."""
        if target.channels == 1 and image.mode != "L":
            image = image.convert("L")
        if self.resize == "none":
            return np.atleast_3d(np.asarray(image))
        left, top, width, height = self.frame(image.size, target)
        check_size(width, height, what="the image would be resized to")
        right = min(width, target.width - left)
        bottom = min(height, target.height - top)
        visible = (max(-left, 0), max(-top, 0), right, bottom)
        pixels = np.atleast_3d(resize(image, (width, height), self.interpolation, visible))
        if self.resize not in ("letterbox", "top_left", "fit_height"):
            return pixels
        canvas = np.full((target.height, target.width, pixels.shape[2]), self.pad, pixels.dtype)
        canvas[top : top + height, left : left + width] = pixels
        return canvas

    def frame(self, size: tuple[int, int], target: ModelInput) -> tuple[int, int, int, int]:
        """The left, top, width and height of a whole image of this size, in the model's input."""
        width, height = target.width, target.height
        if self.resize == "letterbox":
            ratio = min(width / size[0], height / size[1])
            width, height = (max(1, round(side * ratio)) for side in size)
            return (target.width - width) // 2, (target.height - height) // 2, width, height
        if self.resize == "top_left":
            ratio = min(width / size[0], height / size[1])
            return 0, 0, max(1, int(size[0] * ratio)), max(1, int(size[1] * ratio))
        if self.resize == "fit_height":
            return 0, 0, min(width, math.ceil(height * size[0] / size[1])), height
        if self.resize != "centre_crop":
            return 0, 0, width, height
        # The nudge makes a typed fraction such as 224/232 = 0.9655172414 give 232.
        width, height = (int(side / self.crop_fraction + 1e-6) for side in (width, height))
        if width * size[1] >= height * size[0]:
            height = width * size[1] // size[0]
        else:
            width = height * size[0] // size[1]
        to_whole = round if self.crop_rounding == "nearest" else math.floor
        left = to_whole((width - target.width) / 2)
        top = to_whole((height - target.height) / 2)
        return -left, -top, width, height

    def _per_channel(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        mean, std = (
            np.resize(np.asarray(values, np.float32), (channels, 1, 1))
            for values in (self.mean, self.std)
        )
        return mean, std

    def tensor(self, pixels: np.ndarray, target: ModelInput) -> np.ndarray:
        """The float32 tensor, in the model's layout, of HWC pixels."""
        planes = np.empty((target.channels, *pixels.shape[:2]), np.float32)
        planes[:] = pixels.transpose(2, 0, 1)
        mean, std = self._per_channel(target.channels)
        planes /= np.float32(self.scale)
        planes -= mean
        planes /= std
        if target.dtype == "uint8":
            np.rint(planes, out=planes)
        return self.arranged(planes, target)

    def arranged(self, planes: np.ndarray, target: ModelInput) -> np.ndarray:
        """CHW planes, in RGB order or grey, with the model's channels and layout."""
        if len(planes) < target.channels:
            planes = planes.repeat(target.channels, 0)
        if self.channels == "bgr":
            planes = _other_way_round(planes)
        return np.ascontiguousarray(planes if target.layout == "chw" else planes.transpose(1, 2, 0))

    def undo(self, tensor: np.ndarray, layout: Layout) -> np.ndarray:
        """The HWC bytes, in RGB order, that a tensor was made from."""
        planes = tensor if layout == "chw" else tensor.transpose(2, 0, 1)
        if self.channels == "bgr":
            planes = _other_way_round(planes)
        mean, std = self._per_channel(len(planes))
        values = np.clip(np.rint((planes * std + mean) * self.scale), 0, 255)
        return np.asarray(values, np.uint8).transpose(1, 2, 0)


def pack_pixels(pixels: np.ndarray) -> np.ndarray:
    """TCBNN's raw form of uint8 (..., 3) pixels: one uint32 each, with the bytes R, G, B, 0."""
    if pixels.dtype != np.uint8 or pixels.shape[-1:] != (3,):
        raise NarrowgaugeError(
            f"Packing takes uint8 pixels of shape (..., 3), not {pixels.dtype} of {pixels.shape}."
        )
    padded = np.zeros((*pixels.shape[:-1], 4), np.uint8)
    padded[..., :3] = pixels
    return padded.view("<u4")[..., 0]
