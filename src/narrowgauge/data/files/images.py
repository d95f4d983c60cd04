"""Image files of every usual kind, as 8-bit greyscale or RGB."""

import re
import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from narrowgauge.common.errors import NarrowgaugeError

_EXTENSIONS = "jpg jpeg jpe jfif png bmp ppm pgm pbm pnm tif tiff webp gif tga avif"
SUFFIXES = frozenset(f".{name}" for name in _EXTENSIONS.split())
# Of depth and optical flow.
FIELD_SUFFIXES = (".flo", ".pfm", ".npy")
# Below the size at which Pillow starts to warn.
MAX_PIXELS = 80_000_000
# Recognised by content. Formats that Pillow hands to another program are left out.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF", "TGA")
# What Pillow raises for a damaged file.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, OverflowError, LookupError)
_ORIENTATION_TAG = 0x0112
_SUBFILE_TAG = 0x00FE  # of TIFF; its lowest bit marks a copy at a lower resolution
_VIDEOS = "mp4 m4v mov avi mkv webm mpg mpeg wmv flv ts mts m2ts 3gp ogv h264 h265 hevc mjpeg y4m"
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _VIDEOS.split())
# How MP4 and QuickTime, AVI, and Matroska begin.
_VIDEO_HEAD = re.compile(rb"....ftyp(iso|mp4|qt|avc|M4V|3gp)|RIFF....AVI |\x1aE\xdf\xa3", re.DOTALL)


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_target_name(name: str) -> bool:
    return is_image_name(name) or name.lower().endswith(FIELD_SUFFIXES)


def is_video_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def is_media_name(name: str) -> bool:
    return is_image_name(name) or is_video_name(name)


def is_video(path: Path) -> bool:
    with path.open("rb") as file:
        return is_video_name(path.name) or bool(_VIDEO_HEAD.match(file.read(16)))


def check_size(width: int, height: int, what: str = "the image is") -> None:
    if width * height > MAX_PIXELS:
        raise NarrowgaugeError(
            f"{what} {width}x{height}, past the limit of {MAX_PIXELS:,} pixels; shrink or crop it"
        )


def to_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode in ("L", "RGB"):
        return image
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255, which turns them white.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise NarrowgaugeError("its pixels are floats or 32-bit; save it with 8 or 16 bits")
        return Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")  # a palette with transparency warns on the direct route
    return image.convert("RGB")


def _check_promise(image: Image.Image, path: Path) -> None:
    """Refuse a file too small for its uncompressed pixels, before memory is set aside."""
    uncompressed = image.format == "PPM" or image.info.get("compression") in (0, "raw")
    least = image.width * image.height // (1 if image.mode not in ("1", "P", "L") else 8)
    if uncompressed and path.stat().st_size < least:
        raise NarrowgaugeError(
            f"its header promises {image.width}x{image.height} pixels, more than the file holds"
        )


def _has_several_frames(image: Image.Image) -> bool:
    """A camera's JPEG and a large TIFF keep previews after their picture, which are no frames."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    image.seek(1)
    is_preview = getattr(image, "tag_v2", {}).get(_SUBFILE_TAG, 0) & 1
    image.seek(0)
    return not is_preview


def load_image(path: Path, *, upright: bool = True, least_side: int | None = None) -> Image.Image:
    """A file as 8-bit greyscale or RGB; see `open_image`."""
    return to_eight_bits(open_image(path, upright=upright, least_side=least_side))


def open_image(path: Path, *, upright: bool = True, least_side: int | None = None) -> Image.Image:
    """Decode a file, in its own mode. A JPEG may be decoded at a reduced size.

    It is then still `least_side` pixels on each side.
    An error's message is the reason alone, for the caller to put beside the file's name.
    """
    try:
        with path.open("rb") as file:
            image = Image.open(file, formats=_FORMATS)
            check_size(*image.size)
            _check_promise(image, path)
            if _has_several_frames(image):
                raise NarrowgaugeError("it has several frames or pages; save each as an image")
            if least_side is not None:
                image.draft(None, (least_side, least_side))
            image.load()
            if upright and image.getexif().get(_ORIENTATION_TAG, 1) != 1:
                ImageOps.exif_transpose(image, in_place=True)
        return image
    except FileNotFoundError as error:
        raise NarrowgaugeError(f"there is no file {path}") from error
    except UnidentifiedImageError as error:
        what = (
            "a video, not an image" if is_video(path) else "not an image in a format that we read"
        )
        raise NarrowgaugeError(f"it is {what}") from error
    except Image.DecompressionBombError as error:
        raise NarrowgaugeError(f"it is past the limit of {MAX_PIXELS:,} pixels") from error
    except (*_DAMAGE, struct.error) as error:
        raise NarrowgaugeError(str(error)) from error
