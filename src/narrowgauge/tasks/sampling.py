"""Reading an output that covers the model's input at the pixels of the original image."""

from collections.abc import Sequence

import numpy as np

from narrowgauge.evaluation.task import BatchOutputs


def grid(
    outputs: BatchOutputs, row: int, places: Sequence[np.ndarray], shape: Sequence[int]
) -> list[np.ndarray]:
    """Where rows and columns of a sample's image, given in fractions, lie in a plane's cells."""
    left, top, width, height = outputs.frame(row)
    in_input = (top + places[0] * height, left + places[1] * width)
    axes = zip(in_input, outputs.input_size[::-1], shape[-2:], strict=True)
    return [np.clip(each * cells / side - 0.5, 0, cells - 1) for each, side, cells in axes]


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
