"""The pictures of the samples on which a precision and FP32 differ."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import get_args

import numpy as np
from PIL import Image

from narrowgauge.common.feeds import Rows
from narrowgauge.data.preview import stored_recipe, stretched
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.task import BoxRole, ChangedSample, ChangeKind

SIDE = 224
LARGE_SIDE = 448
# An object that is smaller than this share of the picture gets a crop, in which it has this share.
SMALL_SHARE = 1 / 3
LEAST_CROP = 24  # in pixels

Marks = Sequence[tuple[BoxRole, list[float]]]


@dataclass(frozen=True)
class View:
    """A part of the model's input. All is measured in that input's pixels."""

    picture: str  # a data: URL
    window: Sequence[int]  # the left, top, width and height


@dataclass(frozen=True)
class Thumbnail:
    sample: ChangedSample
    name: str
    whole: View | None = None  # unless the model takes no image
    crop: View | None = None
    boxes: Marks = ()
    points: Marks = ()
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
    # JPEG would blur a mask's colours, and a tiny image, which the page enlarges.
    is_flat = pixels.shape[2] == 3 and image.getcolors(256) is not None
    kind = "png" if is_flat or max(image.size) <= SIDE * 2 / 3 else "jpeg"
    image.thumbnail((side, side), Image.Resampling.NEAREST if is_flat else Image.Resampling.BICUBIC)
    file = io.BytesIO()
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _in_pixels(marks: Sequence[tuple[BoxRole, Sequence[float]]], frame: Sequence[float]) -> Marks:
    """Where boxes or points lie in the model's input, given where their whole image does."""
    scale = np.tile(frame[2:], 2)
    shift = np.array([*frame[:2], 0, 0])
    return [
        (role, (mark * scale[: len(mark)] + shift[: len(mark)]).round(1).tolist())
        for role, mark in marks
    ]


def crop_window(boxes: Marks, size: tuple[int, int]) -> list[int] | None:
    """The part of a picture that shows these boxes large, unless the whole does."""
    found = np.array([box for _, box in boxes]).reshape(-1, 4)
    found = found[np.isfinite(found).all(axis=1)]
    if not len(found):
        return None
    start, end = found[:, :2].min(axis=0), (found[:, :2] + found[:, 2:]).max(axis=0)
    side = max((end - start).max() / SMALL_SHARE, LEAST_CROP)
    if side >= max(size):
        return None
    extent = np.minimum(np.ceil(side), size)
    corner = np.clip(np.rint((start + end - extent) / 2), 0, size - extent)
    return [int(each) for each in (*corner, *extent)]


def _view(pixels: np.ndarray, window: Sequence[int], side: int) -> View:
    left, top, width, height = window
    return View(_data_url(pixels[top : top + height, left : left + width], side), window)


def thumbnails(
    samples: Sequence[ChangedSample], manifest: Manifest, images: Rows | None, most: int
) -> list[Thumbnail]:
    """Pictures of up to `most` of the samples, made from their tensors, if they are images."""
    recipe = stored_recipe(manifest)
    to_pixels = recipe.undo if recipe else stretched
    found = []
    for sample in _of_each_kind(samples, most):
        name = manifest.names[sample.row]
        pictures = sample.details() if sample.details else ()
        details = [(title, _data_url(each, LARGE_SIDE)) for title, each in pictures]
        if images is None:
            found.append(Thumbnail(sample, name, details=details))
            continue
        pixels = to_pixels(images[sample.row], manifest.layout)[..., :3]  # the first of a pair
        size = (pixels.shape[1], pixels.shape[0])
        frame = manifest.frames[sample.row] if manifest.frames else (0, 0, *size)
        boxes = _in_pixels(sample.boxes, frame)
        whole = _view(pixels, (0, 0, *size), LARGE_SIDE if boxes or details else SIDE)
        window = crop_window(boxes, size)
        crop = _view(pixels, window, LARGE_SIDE) if window else None
        points = _in_pixels(sample.points, frame)
        found.append(Thumbnail(sample, name, whole, crop, boxes, points, details))
    return found
