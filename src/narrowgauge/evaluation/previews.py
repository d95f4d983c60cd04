"""Small pictures of an output that covers the image, such as a depth map, for the page."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from narrowgauge.data.labels.targets import as_png
from narrowgauge.runner.readings.folding import finite

SIDE = 256
_LEAST_SIDE = 8
_MOST_STRETCH = 1.5  # of the input's proportions
_DIFFERENCE_GAIN = 8
_RANGE_BYTES = 16


def _as_picture(output: np.ndarray, input_size: Sequence[int]) -> np.ndarray | None:
    """One sample's output as HWC, if it has about the input's proportions."""
    planes = np.atleast_3d(output.squeeze())
    if planes.ndim > 3:
        return None
    width, height = input_size
    # Channels are fewer than rows and columns, wherever both layouts could be meant.
    for picture in sorted([planes.transpose(1, 2, 0), planes], key=lambda each: each.shape[2]):
        rows, columns, _ = picture.shape
        if min(rows, columns) >= _LEAST_SIDE:
            stretch = abs(math.log(rows * width / (columns * height)))
            if stretch <= math.log(_MOST_STRETCH):
                return picture
    return None


def preview(outputs: Mapping[str, np.ndarray], index: int, input_size: Sequence[int]) -> bytes:
    """One sample's first picture-like output, as its range and a PNG. Empty if there is none."""
    for output in outputs.values():
        if (picture := _as_picture(output[index], input_size)) is not None:
            step = math.ceil(max(picture.shape[:2]) / SIDE)
            values = finite(picture[::step, ::step].astype(float))
            if values.shape[2] != 3:
                values = values[..., 0] if values.shape[2] == 1 else np.linalg.norm(values, axis=2)
            low, high = values.min(), values.max()
            levels = np.rint(255 * (values - low) / (high - low or 1)).astype(np.uint8)
            return np.array([low, high], "<f8").tobytes() + as_png(levels)
    return b""


def opened(png: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(png)))


def with_difference(
    subject: str, before: np.ndarray, after: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """Both answers, whose levels are from 0 to 255, and their difference, each with its title."""
    difference = _DIFFERENCE_GAIN * np.abs(before.astype(float) - after)
    pictures = {"FP32": before, subject: after}
    pictures[f"{_DIFFERENCE_GAIN} times the difference"] = difference
    return [(title, each.clip(0, 255).round().astype(np.uint8)) for title, each in pictures.items()]


def side_by_side(subject: str, ours: bytes, theirs: bytes) -> list[tuple[str, np.ndarray]]:
    """Two previews, both on FP32's scale."""
    (low, high), (start, end) = (
        np.frombuffer(each[:_RANGE_BYTES], "<f8") for each in (ours, theirs)
    )
    before, after = (opened(each[_RANGE_BYTES:]) for each in (ours, theirs))
    if before.shape != after.shape:
        return []
    levels = (255 * (start - low) + after * (end - start)) / (high - low or 1)
    return with_difference(subject, before, levels)
