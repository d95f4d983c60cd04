"""Reading an output that covers the model's input at the pixels of the original image."""

from collections.abc import Sequence

import numpy as np


def positions(
    pixels: np.ndarray, image_side: int, start: float, length: float, input_side: int, side: int
) -> np.ndarray:
    """Where the centres of an image's pixels lie along one axis of an output with `side` cells.

    `start` and `length` say where the image lies along that axis of the input.
    """
    in_input = start + (pixels + 0.5) * length / image_side
    return np.asarray(np.clip(in_input * side / input_side - 0.5, 0, side - 1))


def grid(
    rows: np.ndarray,
    columns: np.ndarray,
    image_size: Sequence[int],
    frame: Sequence[float],
    input_size: Sequence[int],
    shape: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of these rows and columns of an image, in an output of this shape."""
    down = positions(rows, image_size[1], frame[1], frame[3], input_size[1], shape[-2])
    across = positions(columns, image_size[0], frame[0], frame[2], input_size[0], shape[-1])
    return down, across


def bilinear(plane: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    for axis, places in ((1, across), (0, down)):
        before = places.astype(np.intp)
        after = np.minimum(before + 1, plane.shape[axis] - 1)
        share = np.expand_dims((places - before).astype(np.float32), 1 - axis)
        first = plane.take(before, axis)
        plane = first + (plane.take(after, axis) - first) * share
    return plane


def nearest(plane: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    return np.asarray(plane[np.ix_((down + 0.5).astype(np.intp), (across + 0.5).astype(np.intp))])
