"""Targets, such as masks: which belongs to which image, and what a folder of them is."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Labelling, Sample
from narrowgauge.data.files.folders import walk
from narrowgauge.data.files.images import is_target_name
from narrowgauge.data.files.locating import folded
from narrowgauge.data.labels.target_fields import read_field
from narrowgauge.data.labels.target_files import open_target
from narrowgauge.data.labels.target_survey import KnownLook, Look, look_at, surveyed

_FILES_SURVEYED = 16
# As in CamVid's `_L`, or `_depth`.
_LAST_WORD = re.compile("[_-][A-Za-z]+$")


def target_files(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if is_target_name(path.name) and path.is_file()]


def with_targets(samples: Sequence[Sample], folder: Path, key: str) -> list[Sample]:
    """Give each sample the file with its stem. Of several, the one in the same subfolder wins."""
    names = [PurePosixPath(sample.name.replace("\\", "/")) for sample in samples]
    stems = {path: path.stem for path in target_files(folder)}
    if {folded(name.stem) for name in names}.isdisjoint(map(folded, stems.values())):
        stems = {path: _LAST_WORD.sub("", stem) for path, stem in stems.items()}
    by_stem = defaultdict(list)
    for path, stem in stems.items():
        by_stem[folded(stem)].append(path)
    subfolders = {name.parent.name for name in names}
    found = []
    for sample, name in zip(samples, names, strict=True):
        files = by_stem.get(folded(name.stem), [])
        files = [path for path in files if stems[path] == name.stem] or files
        # A file in the subfolder of other images is theirs.
        unclaimed = [p for p in files if p.parent == folder or p.parent.name not in subfolders]
        files = [path for path in files if path.parent.name == name.parent.name] or unclaimed
        if len(files) > 1:
            raise NarrowgaugeError(
                f"{key}: both {files[0]} and {files[1]} have the stem of {sample.name}. Keep one."
            )
        found.append(replace(sample, target=files[0] if files else None))
    return found


def _look_at_file(path: Path) -> Look | KnownLook:
    if (field := read_field(path)) is not None:
        return KnownLook.of_field(field, path.name)
    return look_at(open_target(path), path.name)


def target_labelling(files: Sequence[Path]) -> Labelling | None:
    """What the files are, by some from all over the set."""
    some = files[:: -(-len(files) // _FILES_SURVEYED)]
    try:
        return surveyed(list(map(_look_at_file, some))).labelling()
    except NarrowgaugeError:
        return None  # decoding names every file that cannot be read


def as_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return file.getvalue()
