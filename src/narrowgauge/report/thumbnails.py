"""The pictures of the samples on which a precision and FP32 differ."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image

from narrowgauge.data.manifest import Manifest
from narrowgauge.data.preview import stored_recipe, stretched
from narrowgauge.data.stored_samples import first_images
from narrowgauge.evaluation.task import BoxRole, ChangedSample, ChangeKind

SIDE = 160
LARGE_SIDE = 320


@dataclass(frozen=True)
class Thumbnail:
    sample: ChangedSample
    name: str
    size: tuple[int, int]  # of the model's input, which the boxes and points are measured in
    picture: str | None  # a data: URL, unless the model takes no image
    boxes: Sequence[tuple[BoxRole, list[float]]] = ()
    points: Sequence[tuple[BoxRole, list[float]]] = ()
    details: Sequence[tuple[str, str]] = ()  # a title and a data: URL each


def _of_each_kind(samples: Sequence[ChangedSample], most: int) -> list[ChangedSample]:
    """Up to `most` samples, sorted by kind. The kinds take turns, so that none is crowded out."""
    kinds = get_args(ChangeKind)
    by_kind = [[each for each in samples if each.captions[0][0] == kind] for kind in kinds]
    in_turns = [each for each in chain.from_iterable(zip_longest(*by_kind)) if each is not None]
    return sorted(in_turns[:most], key=lambda each: kinds.index(each.captions[0][0]))


def _data_url(pixels: np.ndarray, side: int) -> str:
    pixels = np.atleast_3d(pixels)
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    # JPEG would blur a tiny image, which the page enlarges.
    kind = "png" if max(image.size) < side / 2 else "jpeg"
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _in_pixels(
    marks: Sequence[tuple[BoxRole, Sequence[float]]], frame: Sequence[float]
) -> list[tuple[BoxRole, list[float]]]:
    """Where boxes or points lie in the model's input, given where their whole image does."""
    scale = np.tile(frame[2:], 2)
    shift = np.array([*frame[:2], 0, 0])
    return [
        (role, (mark * scale[: len(mark)] + shift[: len(mark)]).round(1).tolist())
        for role, mark in marks
    ]


def thumbnails(samples: Sequence[ChangedSample], folder: Path, most: int) -> list[Thumbnail]:
    """Pictures of up to `most` of the samples, made from their tensors in `folder`."""
    manifest = Manifest.load(folder)
    stored = first_images(manifest)
    recipe = stored_recipe(manifest)
    to_pixels = recipe.undo if recipe else stretched
    found = []
    for sample in _of_each_kind(samples, most):
        name = manifest.names[sample.row]
        if not manifest.files:
            found.append(Thumbnail(sample, name, (1, 1), None))
            continue
        pixels = to_pixels(stored[sample.row], manifest.layout)
        size = (pixels.shape[1], pixels.shape[0])
        frame = manifest.frames[sample.row] if manifest.frames else (0, 0, *size)
        details = sample.details() if sample.details else ()
        is_large = sample.boxes or details
        found.append(
            Thumbnail(
                sample,
                name,
                size,
                _data_url(pixels, LARGE_SIDE if is_large else SIDE),
                _in_pixels(sample.boxes, frame),
                _in_pixels(sample.points, frame),
                [(title, _data_url(each, SIDE)) for title, each in details],
            )
        )
    return found
