"""Masks and reference pictures: which belongs to which image, and what a folder of them is."""

import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Labelling, Sample
from narrowgauge.data.files.folders import walk
from narrowgauge.data.files.images import is_image_name
from narrowgauge.data.files.locating import folded
from narrowgauge.data.labels.target_files import open_target
from narrowgauge.data.labels.target_survey import look_at, surveyed

_FILES_SURVEYED = 16


def target_files(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if is_image_name(path.name) and path.is_file()]


def with_targets(samples: Sequence[Sample], folder: Path, key: str) -> list[Sample]:
    """Give each sample the file with its stem. Of several, the one in the same subfolder wins."""
    by_stem = defaultdict(list)
    for path in target_files(folder):
        by_stem[folded(path.stem)].append(path)
    names = [PurePosixPath(sample.name.replace("\\", "/")) for sample in samples]
    subfolders = {name.parent.name for name in names}
    found = []
    for sample, name in zip(samples, names, strict=True):
        files = by_stem.get(folded(name.stem), [])
        files = [path for path in files if path.stem == name.stem] or files
        # A file in the subfolder of other images is theirs.
        unclaimed = [p for p in files if p.parent == folder or p.parent.name not in subfolders]
        files = [path for path in files if path.parent.name == name.parent.name] or unclaimed
        if len(files) > 1:
            raise NarrowgaugeError(
                f"{key}: both {files[0]} and {files[1]} have the stem of {sample.name}. Keep one."
            )
        found.append(replace(sample, target=files[0] if files else None))
    return found


def target_labelling(files: Sequence[Path]) -> Labelling | None:
    """What the files are, by some from all over the set."""
    some = files[:: -(-len(files) // _FILES_SURVEYED)]
    try:
        return surveyed([look_at(open_target(path), path.name) for path in some]).labelling()
    except NarrowgaugeError:
        return None  # decoding names every file that cannot be read


def as_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return file.getvalue()
