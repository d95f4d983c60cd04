"""Samples, through a recipe, to a folder of `.batch` files and their manifest."""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest, replacing_folder, require_free_space
from narrowgauge.common.model_input import ModelInput, in_layout, shape_text
from narrowgauge.common.parallel import ordered_map
from narrowgauge.common.progress import progress
from narrowgauge.data.batch_file import FLOAT, HEADER, BatchWriter
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.images import load_image
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.recipe import Recipe

log = logging.getLogger(__name__)
FILE_BYTES = 16 * 2**20
# Small samples travel to the workers in groups, since a hand-over costs more than decoding one.
TASK_BYTES = 2**20


class _Decoded(NamedTuple):
    tensor: np.ndarray
    content_hash: str
    source_hash: str
    frame: tuple[int, int, int, int] | None  # None for a tensor that came ready-made


class _Unreadable(NamedTuple):
    reason: str


def _where(sample: Sample) -> str:
    return f"{sample.place}: {sample.name}" if sample.place else sample.name


def _hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]


def _as_image(pixels: np.ndarray) -> Image.Image:
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] not in (1, 3, 4):
        raise NarrowgaugeError(f"it has {pixels.shape[2]} channels, and an image has 1, 3 or 4")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])


def _ready_made(array: np.ndarray, target: ModelInput) -> _Decoded | _Unreadable:
    tensor = np.asarray(array, FLOAT)
    if not np.isfinite(tensor).all():
        return _Unreadable("it holds NaN or infinity")
    if target.dtype == "uint8" and not np.array_equal(tensor, np.clip(np.rint(tensor), 0, 255)):
        return _Unreadable("the model takes uint8, and these values are not bytes")
    content = _hash(tensor)
    return _Decoded(tensor, content, content, None)


def _decode(sample: Sample, recipe: Recipe, target: ModelInput) -> _Decoded | _Unreadable:
    source = sample.source if isinstance(sample.source, Path) else sample.source()
    if isinstance(source, np.ndarray) and source.dtype != np.uint8:
        _require_shape(sample, source.shape, target, "Use tensors made for this model.")
        return _ready_made(source, target)
    recipe.check(target)
    try:
        if isinstance(source, Path):
            image = load_image(
                source, upright=recipe.exif_orientation, least_side=recipe.least_side(target)
            )
        else:
            image = _as_image(source)
        pixels = recipe.pixels(image, target)
    except NarrowgaugeError as error:
        return _Unreadable(str(error))
    shape = in_layout(target.layout, target.channels, *pixels.shape[:2])
    _require_shape(sample, shape, target, "Choose a recipe that resizes (preprocess.resize).")
    origin = digest(source)[:32] if isinstance(source, Path) else _hash(source)
    frame = recipe.frame(image.size, target)
    return _Decoded(recipe.tensor(pixels, target), _hash(pixels), origin, frame)


def _require_shape(
    sample: Sample, shape: tuple[int | None, ...], target: ModelInput, remedy: str
) -> None:
    if shape != target.shape:
        raise NarrowgaugeError(
            f"{_where(sample)} gives a tensor of {shape_text(shape)}, and the model takes "
            f"{shape_text(target.shape)}. {remedy}"
        )


def _decode_all(
    samples: Sequence[Sample], recipe: Recipe, target: ModelInput, workers: int | None
) -> Iterator[_Decoded | _Unreadable]:
    def decode_group(group: Sequence[Sample]) -> list[_Decoded | _Unreadable]:
        return [_decode(sample, recipe, target) for sample in group]

    step = max(1, TASK_BYTES // (FLOAT.itemsize * math.prod(target.shape)))
    groups = (samples[start : start + step] for start in range(0, len(samples), step))
    return chain.from_iterable(ordered_map(decode_group, groups, workers))


def _report_unreadable(failures: list[str], total: int, skip: bool) -> None:
    listing = f"{len(failures)} of {total} samples cannot be read:\n  " + "\n  ".join(failures)
    if len(failures) == total:
        raise NarrowgaugeError(f"{listing}\nCheck the paths; a list's are relative to the list.")
    if not skip:
        raise NarrowgaugeError(
            f"{listing}\nMend or remove them, or set dataset.skip_unreadable=true."
        )
    log.warning("%s\nThey are skipped.", listing)


def decode(
    sample_set: SampleSet,
    recipe: Recipe,
    target: ModelInput,
    folder: Path,
    *,
    per_file: int | None = None,
    workers: int | None = None,
    skip_unreadable: bool = False,
) -> Manifest:
    """Write `folder` whole, or not at all. Its bytes do not depend on the number of workers."""
    samples = sample_set.samples
    if not samples:
        raise NarrowgaugeError(f"There are no samples to decode into {folder}. Check the dataset.")
    sample_bytes = FLOAT.itemsize * (math.prod(target.shape) + 1)
    per_file = per_file or max(1, FILE_BYTES // sample_bytes)
    needed = len(samples) * sample_bytes + math.ceil(len(samples) / per_file) * HEADER.size
    require_free_space(folder, needed, f"Decoding {len(samples):,} samples")

    kept: list[Sample] = []
    hashes: list[str] = []
    sources: list[str] = []
    skipped: list[str] = []
    failures: list[str] = []
    frames: list[list[float]] = []
    with replacing_folder(folder) as partial:
        writer = BatchWriter(partial, target.shape, per_file)
        with writer, progress(f"decoding {folder.name}", len(samples)) as advance:
            results = _decode_all(samples, recipe, target, workers)
            for sample, result in zip(samples, results, strict=True):
                if isinstance(result, _Unreadable):
                    skipped.append(sample.name)
                    failures.append(f"{_where(sample)}: {result.reason}")
                elif skip_unreadable or not failures:
                    writer.add(result.tensor, sample.label)
                    kept.append(sample)
                    hashes.append(result.content_hash)
                    sources.append(result.source_hash)
                    if result.frame:
                        frames.append(list(result.frame))
                advance(1)
        if failures:
            _report_unreadable(failures, len(samples), skip_unreadable)
        labels = [sample.label for sample in kept if sample.label is not None]
        boxes = [[list(box) for box in each.boxes] for each in kept if each.boxes is not None]
        manifest = Manifest(
            files=writer.names,
            layout=target.layout,
            recipe=asdict(recipe) if frames else None,
            names=[sample.name for sample in kept],
            hashes=hashes,
            labels=labels if len(labels) == len(kept) else None,
            classes=list(sample_set.classes),
            classes_guessed=sample_set.classes_guessed,
            skipped=skipped,
            boxes=boxes or None,
            frames=frames if boxes else None,
            sources=sources,
        )
        manifest.save(partial)
    return manifest
