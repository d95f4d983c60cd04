"""Index masks and reference pictures: finding, reading and storing them."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Sample
from narrowgauge.data.folders import walk
from narrowgauge.data.images import is_image_name, open_image, to_eight_bits

# A greyscale photograph has more levels than one image has classes.
_MOST_CLASSES_IN_A_MASK = 64


def target_files(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if is_image_name(path.name) and path.is_file()]


def with_targets(samples: Sequence[Sample], folder: Path, key: str) -> list[Sample]:
    """Give each sample the file with its stem. Of several, the one in the same subfolder wins."""
    by_stem = defaultdict(list)
    for path in target_files(folder):
        by_stem[path.stem].append(path)
    found = []
    for sample in samples:
        name = PurePosixPath(sample.name.replace("\\", "/"))
        files = by_stem.get(name.stem, [])
        if len(files) > 1:
            files = [path for path in files if path.parent.name == name.parent.name] or files
        if len(files) > 1:
            raise NarrowgaugeError(
                f"{key}: both {files[0]} and {files[1]} have the stem of {sample.name}. Keep one."
            )
        found.append(replace(sample, target=files[0] if files else None))
    return found


def read_target(path: Path) -> np.ndarray:
    """HW values or HWC bytes. A palette's indices and 16-bit values are classes, and are kept."""
    image = open_image(path)
    if image.mode in ("1", "P") or image.mode.startswith("I"):
        values = np.asarray(image).astype(np.int64)
        if values.min() >= 0 and values.max() <= np.iinfo(np.uint16).max:
            return values.astype(np.uint8 if values.max() <= 255 else np.uint16)
    pixels = np.asarray(to_eight_bits(image))
    # Some tools save a mask, or a grey picture, with three equal channels.
    is_grey = pixels.ndim == 3 and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if is_grey else pixels


def is_index_mask(target: np.ndarray) -> bool:
    return target.ndim == 2 and len(np.unique(target)) <= _MOST_CLASSES_IN_A_MASK


def as_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return file.getvalue()


def stored_name(target: np.ndarray) -> str:
    content = hashlib.sha256(repr(target.shape).encode() + target.tobytes())
    return f"targets/{content.hexdigest()[:32]}.png"
