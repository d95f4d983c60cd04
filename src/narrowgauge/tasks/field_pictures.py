"""Depth and optical flow in colours, for the page. A field is (channel, row, column)."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIDE = 320
_GAIN = 8
DIFFERENCE_TITLE = f"{_GAIN} times the difference"
_UNKNOWN = 128
# From far to near.
_DEPTH_COLOURS = np.array([(10, 10, 60), (110, 30, 130), (230, 90, 70), (255, 240, 160)])


def _known(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)


def _ends(depths: np.ndarray) -> tuple[float, float]:
    """The usual least and most, which no stray pixel moves."""
    low, high = np.percentile(_known(depths), [1, 99]).tolist()
    return low, high if high > low else low + 1


def _longest(flow: np.ndarray) -> float:
    return float(np.percentile(_known(np.hypot(*flow)), 99)) or 1


def _grey_if_unknown(colours: np.ndarray, field: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(field).all(axis=0)[..., None], colours, _UNKNOWN).astype(np.uint8)


def depth_colours(nearness: np.ndarray, reference: np.ndarray) -> np.ndarray:
    stops = np.linspace(*_ends(reference), len(_DEPTH_COLOURS))
    planes = [np.interp(np.nan_to_num(nearness[0]), stops, each) for each in _DEPTH_COLOURS.T]
    return _grey_if_unknown(np.dstack(planes), nearness)


def flow_colours(flow: np.ndarray, reference: np.ndarray) -> np.ndarray:
    across, down = np.nan_to_num(flow)
    hue = np.arctan2(down, across) / (2 * np.pi) % 1
    strength = (np.hypot(across, down) / _longest(reference)).clip(0, 1)
    planes = (255 * each for each in (hue, strength, np.ones_like(hue)))
    image = Image.merge("HSV", [Image.fromarray(each.astype(np.uint8)) for each in planes])
    return _grey_if_unknown(np.asarray(image.convert("RGB")), flow)


def difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """In greys, on the scale of the colours."""
    span = np.ptp(_ends(before)) if len(before) == 1 else _longest(before)
    levels = 255 * _GAIN * np.nan_to_num(np.linalg.norm(after - before, axis=0)) / span
    return np.asarray(levels.clip(0, 255), np.uint8)


def in_proportion(picture: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """In the proportions of an image of this width and height."""
    width, height = (max(1, round(side * SIDE / max(size))) for side in size)
    return np.asarray(Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR))
