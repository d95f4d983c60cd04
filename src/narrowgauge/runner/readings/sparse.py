"""A few values of large outputs, in a form that deflates well."""

from __future__ import annotations

import numpy as np

from .reading import Arrays

_PARTS = ("shape", "gaps", "values")


def thinned(name: str, output: np.ndarray, is_needed: np.ndarray) -> Arrays:
    """The values that are needed, and all that are not finite. The rest become 0."""
    places = np.flatnonzero(is_needed | ~np.isfinite(output))
    parts: list[np.ndarray] = [
        np.array(output.shape, np.int64),
        np.diff(places, prepend=0).astype(np.uint32),
        output.ravel()[places],
    ]
    return {f"{part} of {name}": array for part, array in zip(_PARTS, parts)}


def filled(kept: Arrays) -> Arrays:
    """Each output that was thinned, in its own shape again."""
    outputs = {}
    for key in kept:
        part, _, name = key.partition(" of ")
        if part == "shape":
            shape, gaps, values = (kept[f"{each} of {name}"] for each in _PARTS)
            outputs[name] = np.zeros(shape.tolist(), values.dtype)
            outputs[name].put(np.cumsum(gaps, dtype=np.int64), values)
    return outputs
