"""MNIST's IDX format, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import shape_text

IMAGES_MAGIC = 2051
LABELS_MAGIC = 2049
MAX_BYTES = 2**31
_RANKS = {IMAGES_MAGIC: 3, LABELS_MAGIC: 1}
_CHUNK = 2**20


def read_idx(path: Path) -> np.ndarray:
    """Return images as (count, rows, columns), or labels as (count,)."""
    remedy = "Download or write the file again."
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if gzipped else path.open("rb") as file:
            (magic,) = struct.unpack(">I", file.read(4))
            if magic not in _RANKS:
                raise NarrowgaugeError(
                    f"{path} is not an IDX file: its magic number is {magic}, not {IMAGES_MAGIC} "
                    f"(images) or {LABELS_MAGIC} (labels). {remedy}"
                )
            shape = struct.unpack(f">{_RANKS[magic]}I", file.read(4 * _RANKS[magic]))
            promised = math.prod(shape)
            if not 0 < promised <= MAX_BYTES:
                raise NarrowgaugeError(
                    f"{path}: the header promises {shape_text(shape)} bytes, and the limits are 1 "
                    f"to {MAX_BYTES:,}. {remedy}"
                )
            # In chunks, so that memory follows what the file holds and not what it promises.
            content = bytearray()
            while len(content) <= promised and (chunk := file.read(_CHUNK)):
                content += chunk
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise NarrowgaugeError(f"{path} is cut short or damaged ({error}). {remedy}") from error
    if len(content) != promised:
        held = "more" if len(content) > promised else f"{len(content):,}"
        raise NarrowgaugeError(
            f"{path}: the header promises {shape_text(shape)} = {promised:,} bytes, and the file "
            f"holds {held}. {remedy}"
        )
    return np.frombuffer(content, np.uint8).reshape(shape)
