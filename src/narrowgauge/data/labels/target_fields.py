"""Targets that hold numbers and no picture: depth, and optical flow.

A field is float32 of (channel, row, column), with NaN where it is unknown. An error's message is
the reason alone, for the caller to put beside the file's name.
"""

import re
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.files.images import FIELD_SUFFIXES, check_size, open_image
from narrowgauge.runner.readings.fields import as_field

_FLO_HEADER = struct.Struct("<4s2i")
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[0-9.][0-9.eE+-]*(?:\r\n|\s)")
# The signature, the size, and then 16 bits of RGB.
_DEEP_COLOUR_PNG = re.compile(rb"\x89PNG.{20}\x10\x02", re.DOTALL)
_HEAD_BYTES = 128
# Middlebury marks an unknown vector with a component beyond this.
_LARGEST_KNOWN = 1e9
_KITTI_ZERO, _KITTI_STEPS = 2**15, 64


def _floats(path: Path, start: int, order: str, shape: tuple[int, int, int]) -> np.ndarray:
    height, width, channels = shape
    check_size(width, height, "it is")
    needed, found = 4 * width * height * channels, path.stat().st_size - start
    if min(shape) < 1 or found < needed:
        raise NarrowgaugeError(f"it does not hold the {width}x{height} pixels of its header")
    return np.fromfile(path, f"{order}f4", needed // 4, offset=start).reshape(shape)


def _flo(path: Path, head: bytes) -> np.ndarray:
    _, width, height = _FLO_HEADER.unpack_from(head)
    return _floats(path, _FLO_HEADER.size, "<", (height, width, 2))


def _pfm(path: Path, header: re.Match[bytes]) -> np.ndarray:
    """The sign of its scale gives the byte order, and its rows run upwards."""
    kind, width, height, sign = header.groups()
    shape = (int(height), int(width), 3 if kind == b"F" else 1)
    values = _floats(path, header.end(), "<" if sign else ">", shape)[::-1]
    if kind == b"f" or np.array_equal(values[..., 1:], values[..., :-1], equal_nan=True):
        return values[..., 0] if values.any() or kind == b"f" else values[..., :2]
    if np.ptp(values[..., 2]):
        raise NarrowgaugeError("it has three channels, and depth has one and flow two")
    return values[..., :2]


def _npy(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise NarrowgaugeError(f"it is no whole array of numbers ({error})") from error
    if values.dtype.kind not in "biuf":
        raise NarrowgaugeError(f"it holds {values.dtype}, and no numbers")
    return np.asarray(values)


def _sixteen_bits(path: Path) -> np.ndarray:
    """Pillow keeps each colour's high byte, or the low one if told that the bytes are swapped."""
    high = np.asarray(open_image(path, upright=False), np.uint16)
    with Image.open(path) as image:
        image.tile = [tile._replace(args="RGB;16L") for tile in image.tile]
        return np.asarray(high << 8 | np.asarray(image))


def _deep_colour_png(path: Path) -> np.ndarray | None:
    """KITTI's flow, whose third channel says where it is known. `None` for a picture."""
    values = _sixteen_bits(path)
    if values[..., 2].max() > 1:
        return None
    flow = (values[..., :2].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS
    return np.where(values[..., 2:], flow, np.nan)


def _stored_numbers(path: Path) -> np.ndarray | None:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise NarrowgaugeError(f"it cannot be opened ({error.strerror})") from error
    if head.startswith(b"PIEH") and len(head) >= _FLO_HEADER.size:
        return _flo(path, head)
    if header := _PFM_HEADER.match(head):
        return _pfm(path, header)
    if head.startswith(b"\x93NUMPY"):
        return _npy(path)
    if _DEEP_COLOUR_PNG.match(head):
        return _deep_colour_png(path)
    if path.suffix.lower() in FIELD_SUFFIXES:
        raise NarrowgaugeError(f"it does not begin as a {path.suffix} file does")
    return None


def read_field(path: Path) -> np.ndarray | None:
    """`None` for a file that is an ordinary image."""
    if (values := _stored_numbers(path)) is None:
        return None
    field = as_field(values, 1 if values.squeeze().ndim == 2 else 2)
    if field is None or values.squeeze().ndim > 3:
        raise NarrowgaugeError(
            f"it has the shape {values.shape}, and depth has one number for each pixel and flow two"
        )
    check_size(field.shape[2], field.shape[1], "it is")
    is_known = (np.abs(field.astype(float)) <= _LARGEST_KNOWN).all(axis=0)
    return np.ascontiguousarray(np.where(is_known, field, np.nan), np.float32)
