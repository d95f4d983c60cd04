"""One mask or reference picture: its file, and the ways in which its pixels can be read."""

import hashlib
import io
from pathlib import Path

import numpy as np
from PIL import Image

from narrowgauge.data.files.images import open_image, to_eight_bits

WHITE = 255
# Lossy formats leave grey a little tinted.
_MOST_TINT = 24


def open_target(path: Path, *, upright: bool = True) -> Image.Image:
    """A file in a mode that PNG stores whole: with its palette, its alpha or its 16 bits."""
    image = open_image(path, upright=upright)
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        return image
    eight_bits = to_eight_bits(image)  # which refuses what 16 bits cannot hold
    if image.mode.startswith("I"):
        return Image.fromarray(np.asarray(image).astype(np.uint16))
    return eight_bits


def stored_target(image: Image.Image) -> tuple[str, bytes]:
    """Its name in a split's folder, which is a hash of what it shows, and its PNG file."""
    file = io.BytesIO()
    image.save(file, "png", compress_level=1, icc_profile=None)
    form = (image.mode, image.size, image.getpalette(), image.info.get("transparency"))
    content = hashlib.sha256(repr(form).encode() + image.tobytes())
    return f"targets/{content.hexdigest()[:32]}.png", file.getvalue()


def as_picture(image: Image.Image) -> np.ndarray:
    """HWC bytes, or HW bytes if it is grey, also where a tool saved three equal channels."""
    pixels = np.asarray(to_eight_bits(image))
    is_grey = pixels.ndim == 3 and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if is_grey else pixels


def as_numbers(image: Image.Image) -> np.ndarray:
    """The numbers that it stores: a palette's indices, bits, or levels. Colours stay HWC."""
    if image.mode not in ("1", "P", "I;16"):
        return as_picture(image)
    numbers = np.asarray(image)
    return numbers.astype(np.uint8 if numbers.max() <= WHITE else np.uint16)


def alpha_of(image: Image.Image) -> np.ndarray | None:
    """Its alpha channel, if it is transparent anywhere."""
    if not image.has_transparency_data:
        return None
    alpha = np.asarray(image.convert("RGBA"))[..., 3]
    return alpha if alpha.min() <= WHITE // 2 else None


def as_brightness(image: Image.Image) -> np.ndarray | None:
    """HW bytes: its alpha if it is transparent anywhere, else its grey. `None` for colours."""
    if (alpha := alpha_of(image)) is not None:
        return alpha
    if image.mode == "I;16":
        numbers = as_numbers(image)
        # Rounded up, so that small class numbers do not pass for black.
        return numbers if numbers.dtype == np.uint8 else np.ceil(numbers / 257).astype(np.uint8)
    pixels = as_picture(image)
    if pixels.ndim == 2:
        return pixels
    red, green, blue = np.moveaxis(pixels.astype(np.int16), 2, 0)
    tint = max(np.abs(red - green).max(), np.abs(blue - green).max())
    return pixels[..., 1] if tint <= _MOST_TINT else None
