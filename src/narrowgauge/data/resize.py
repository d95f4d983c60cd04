"""The ways in which frameworks resize, each of which gives different pixels.

Every function takes an L or RGB image and a (width, height), and returns an HW or HWC array.
`export` copies this file to the target, so it keeps to Python 3.8 and Pillow 7.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Tuple

import numpy as np
from PIL import Image

Size = Tuple[int, int]
Crop = Tuple[int, int, int, int]
Interpolation = Literal[
    "pillow_bicubic",
    "pillow_bilinear",
    "opencv_linear",
    "tensorflow1_bilinear",
    "tcbnn_bilinear",
    "nearest",
    "stb",
]
# Image.Resampling came with Pillow 9.1.
_RESAMPLING: Any = getattr(Image, "Resampling", Image)
PILLOW_FILTERS = {"pillow_bicubic": _RESAMPLING.BICUBIC, "pillow_bilinear": _RESAMPLING.BILINEAR}


def _along(axis: int, weights: np.ndarray, rank: int) -> np.ndarray:
    return weights.reshape([-1 if other == axis else 1 for other in range(rank)])


def _neighbours(positions: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels on either side of each position, and the share of the second."""
    positions = np.clip(positions, 0, length - 1)
    before = positions.astype(np.intp)
    return before, np.minimum(before + 1, length - 1), positions - before


def _bilinear(pixels: np.ndarray, size: Size, shorten: int) -> np.ndarray:
    """Resize bilinearly, sampling at `i * (in - shorten) / out`."""
    for axis, target in ((0, size[1]), (1, size[0])):
        length = pixels.shape[axis]
        before, after, share = _neighbours(np.arange(target) * (length - shorten) / target, length)
        first = pixels.take(before, axis).astype(np.float64)
        pixels = first + (pixels.take(after, axis) - first) * _along(axis, share, pixels.ndim)
    return pixels


def _tensorflow1_bilinear(pixels: np.ndarray, size: Size) -> np.ndarray:
    return _bilinear(pixels, size, shorten=0).astype(np.float32)


def _tcbnn_bilinear(pixels: np.ndarray, size: Size) -> np.ndarray:
    # The nudge keeps a result that is whole in exact arithmetic from truncating to the one below.
    return np.asarray(_bilinear(pixels, size, shorten=1) + 1e-9, np.uint8)


def _nearest(pixels: np.ndarray, size: Size) -> np.ndarray:
    rows = np.arange(size[1]) * pixels.shape[0] // size[1]
    columns = np.arange(size[0]) * pixels.shape[1] // size[0]
    return np.asarray(pixels.take(rows, 0).take(columns, 1))


def _opencv_linear(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize as OpenCV does bytes: by pixel centres, without antialiasing, in fixed point."""

    def taps(axis: int, target: int) -> list[tuple[np.ndarray, np.ndarray]]:
        length = pixels.shape[axis]
        centres = ((np.arange(target) + 0.5) * (length / target) - 0.5).astype(np.float32)
        before, after, share = _neighbours(centres, length)
        weight = _along(axis, np.rint(share * 2048).astype(np.int32), pixels.ndim)
        return [(before, 2048 - weight), (after, weight)]

    across = taps(1, size[0])
    total = np.int32(2)
    for rows, row_weight in taps(0, size[1]):
        chosen = pixels.take(rows, 0)
        left, right = (chosen.take(columns, 1) * weight for columns, weight in across)
        total = total + ((((left + right) >> 4) * row_weight) >> 16)
    return np.asarray(total >> 2, np.uint8)


def _cubic(distance: np.ndarray, b: float, c: float) -> np.ndarray:
    """The weight of a pixel at this distance, in the Mitchell-Netravali family of filters."""
    x = np.abs(distance)
    near = (12 - 9 * b - 6 * c) * x**3 + (12 * b + 6 * c - 18) * x**2 + 6 - 2 * b
    far = (-b - 6 * c) * x**3 + (6 * b + 30 * c) * x**2 - (12 * b + 48 * c) * x + 8 * b + 24 * c
    return np.where(x < 1, near, np.where(x < 2, far, 0)) / 6


def _stb(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize as stb does: Catmull-Rom along an axis that grows, and Mitchell along any other."""
    for axis, target in ((0, size[1]), (1, size[0])):
        length = pixels.shape[axis]
        grows = target > length
        width = 1.0 if grows else length / target
        filter_shape = (0, 0.5) if grows else (1 / 3, 1 / 3)
        centres = (np.arange(target) + 0.5) * length / target - 0.5
        reach = int(2 * width) + 1
        sources = np.floor(centres).astype(np.intp) + np.arange(-reach, reach + 1)[:, None]
        weights = _cubic((sources - centres) / width, *filter_shape)
        weights /= weights.sum(axis=0)
        total = np.zeros(())
        for source, weight in zip(sources, weights):
            taken = pixels.take(source, axis, mode="clip")
            total = total + taken * _along(axis, weight, pixels.ndim)
        pixels = total
    return np.asarray(np.clip(pixels, 0, 255) + 0.5, np.uint8)


def _pillow(image: Image.Image, size: Size, method: Image.Resampling, crop: Crop) -> np.ndarray:
    left, top, right, bottom = crop
    # Unless the height shrinks by more than the width, Pillow resizes across and then down.
    # Cropping in between gives the same bytes sooner.
    if right - left < size[0] and 0 < image.height - size[1] <= image.width - size[0]:
        image = image.resize((size[0], image.height), method).crop((left, 0, right, image.height))
        size = (right - left, size[1])
        left, right = 0, size[0]
    return np.asarray(image.resize(size, method))[top:bottom, left:right]


_ARRAY_METHODS: dict[str, Callable[[np.ndarray, Size], np.ndarray]] = {
    "opencv_linear": _opencv_linear,
    "tensorflow1_bilinear": _tensorflow1_bilinear,
    "tcbnn_bilinear": _tcbnn_bilinear,
    "nearest": _nearest,
    "stb": _stb,
}


def resize(image: Image.Image, size: Size, method: Interpolation, crop: Crop) -> np.ndarray:
    """Resize to `size`, and return the (left, top, right, bottom) part of the result."""
    left, top, right, bottom = crop
    if method in PILLOW_FILTERS:
        return _pillow(image, size, PILLOW_FILTERS[method], crop)
    pixels = np.asarray(image)
    # TCBNN's sampling moves pixels even when the size stays.
    if image.size != size or method == "tcbnn_bilinear":
        pixels = _ARRAY_METHODS[method](pixels, size)
    return pixels[top:bottom, left:right]
