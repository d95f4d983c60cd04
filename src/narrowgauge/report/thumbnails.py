"""The pictures of the samples on which a precision and FP32 differ."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import get_args

from PIL import Image

from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.preview import stored_recipe, stretched
from narrowgauge.evaluation.task import ChangedSample, ChangeKind

SIDE = 160
SIDE_WITH_BOXES = 320


@dataclass(frozen=True)
class Thumbnail:
    sample: ChangedSample
    name: str
    size: tuple[int, int]  # of the model's input, which the boxes are measured in
    picture: str  # a data: URL


def _of_each_kind(samples: Sequence[ChangedSample], most: int) -> list[ChangedSample]:
    """Up to `most` samples, sorted by kind. The kinds take turns, so that none is crowded out."""
    kinds = get_args(ChangeKind)
    by_kind = [[each for each in samples if each.captions[0][0] == kind] for kind in kinds]
    in_turns = [each for each in chain.from_iterable(zip_longest(*by_kind)) if each is not None]
    return sorted(in_turns[:most], key=lambda each: kinds.index(each.captions[0][0]))


def _data_url(image: Image.Image, side: int) -> str:
    # JPEG would blur a tiny image, which the page enlarges.
    kind = "png" if max(image.size) < side / 2 else "jpeg"
    small = image.copy()
    small.thumbnail((side, side))
    file = io.BytesIO()
    small.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnails(samples: Sequence[ChangedSample], folder: Path, most: int) -> list[Thumbnail]:
    """Pictures of up to `most` of the samples, made from their tensors in `folder`."""
    manifest = Manifest.load(folder)
    stored = StoredSamples(folder)
    recipe = stored_recipe(manifest)
    to_pixels = recipe.undo if recipe else stretched
    found = []
    for sample in _of_each_kind(samples, most):
        pixels = to_pixels(stored[sample.row], manifest.layout)
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        picture = _data_url(image, SIDE_WITH_BOXES if sample.boxes else SIDE)
        found.append(Thumbnail(sample, manifest.names[sample.row], image.size, picture))
    return found
