"""Masks as pictures for the page, each over the whole of its image."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from PIL import Image

from narrowgauge.evaluation.previews import opened
from narrowgauge.tasks.mask_numbers import LEFT_OUT

SIDE = 512
_WHITE = 255


def _coloured(labels: np.ndarray) -> np.ndarray:
    """Neighbouring numbers get colours far apart. Class 0 is black, and what is left out white."""
    colours = labels[..., None].astype(int) * [97, 173, 59] % 256
    return np.where(labels[..., None] == LEFT_OUT, _WHITE, colours).astype(np.uint8)


def key_of(
    labels: Iterable[int], name: Callable[[int], str]
) -> list[tuple[str, tuple[int, int, int]]]:
    return [
        (
            "left out" if label == LEFT_OUT else name(label),
            tuple(_coloured(np.array(label)).tolist()),
        )
        for label in sorted(labels)
    ]


def _over_image(mask: np.ndarray, place: Sequence[float]) -> np.ndarray:
    """`place` has the image's corners in fractions of the mask, and then its width and height."""
    *corners, width, height = place
    size = [max(1, round(side * SIDE / max(width, height))) for side in (width, height)]
    extent = np.multiply(corners, np.tile(mask.shape[::-1], 2)).tolist()
    image = Image.fromarray(mask.astype(np.int32))
    return np.asarray(
        image.transform((size[0], size[1]), Image.Transform.EXTENT, extent, fillcolor=LEFT_OUT)
    )


def side_by_side(
    subject: str,
    masks: Sequence[bytes],
    place: Sequence[float],
    labelled: Callable[[], np.ndarray] | None,
) -> list[tuple[str, np.ndarray]]:
    """The truth, both answers, and the pixels in which those differ."""
    before, after = (_over_image(opened(each), place) for each in masks)
    changed = np.asarray(_WHITE * (before != after), np.uint8)
    shown = [
        ("FP32", _coloured(before)),
        (subject, _coloured(after)),
        ("changed, in white", changed),
    ]
    if labelled:
        shown.insert(0, ("truth", _coloured(_over_image(labelled(), (0, 0, 1, 1, *place[4:])))))
    return shown
