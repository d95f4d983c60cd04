"""Samples written back as pictures, so that a person sees what the model sees."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import filling_folder
from narrowgauge.common.setting_types import Layout
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest


def stored_recipe(manifest: Manifest) -> Recipe | None:
    """As much of the recipe behind some tensors as it takes to undo it."""
    if manifest.recipe is None:
        return None
    return Recipe(**{key: manifest.recipe[key] for key in ("scale", "mean", "std", "channels")})


def stretched(tensor: np.ndarray, layout: Layout) -> np.ndarray:
    """HWC bytes of a tensor whose recipe is unknown: its own range, spread over 0 to 255."""
    values = np.nan_to_num(tensor if layout == "hwc" else tensor.transpose(1, 2, 0)).astype(float)
    return np.asarray(np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)), np.uint8)


def save_pictures(
    pictures: Iterable[tuple[str, np.ndarray]], folder: Path, kind: str, *, force: bool
) -> int:
    """Write each named HW or HWC array, or none, and return how many there were."""
    count = 0
    with filling_folder(folder, force=force) as new:
        for name, array in pictures:
            pixels = np.atleast_3d(array)
            if pixels.shape[2] not in (1, 3):
                raise NarrowgaugeError(
                    f"The samples have {pixels.shape[2]} channels, and a picture has 1 or 3. Leave "
                    "out --save."
                )
            image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            image.save(new / f"{name}.{kind}", kind)
            count += 1
    return count
