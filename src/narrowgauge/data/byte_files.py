"""Images stored as their bytes, in a quarter of the space that `.batch` files take.

A recipe turns each byte of a channel into one float. The manifest has those 256 floats for each
channel, so reading gives the very tensors that a `.batch` file would hold.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import ModelInput
from narrowgauge.common.setting_types import Layout
from narrowgauge.data.recipe import Recipe

AS_BYTES = "decode.evaluation_as_bytes=true"
LARGE_BYTES = 2 * 10**9  # from here on, that setting is suggested
_REMEDY = "Set decode.evaluation_as_bytes=false."


@dataclass(frozen=True)
class ByteValues:
    values: np.ndarray  # as (channel, byte)
    layout: Layout

    @staticmethod
    def serve(recipe: Recipe, image: ModelInput | None) -> bool:
        """Whether the recipe's pixels are bytes. TensorFlow 1's resizing gives floats."""
        return image is not None and recipe.interpolation != "tensorflow1_bilinear"

    @classmethod
    def of(cls, recipe: Recipe, image: ModelInput | None) -> "ByteValues":
        if image is None or not cls.serve(recipe, image):
            raise NarrowgaugeError(f"This recipe and model have no image of bytes. {_REMEDY}")
        recipe.check(image)
        tensor = recipe.tensor(np.arange(256, dtype=np.uint8).reshape(1, -1, 1), image)
        return cls(tensor[:, 0] if image.layout == "chw" else tensor[0].T, image.layout)

    def _planes(self, array: np.ndarray) -> np.ndarray:
        return array if self.layout == "chw" else array.transpose(2, 0, 1)

    def tensor(self, stored: np.ndarray) -> np.ndarray:
        tensor = np.empty(stored.shape, np.float32)
        for plane, values, own in zip(
            self._planes(tensor), self.values, self._planes(stored), strict=True
        ):
            plane[...] = values.take(own)
        return tensor

    def stored(self, tensor: np.ndarray) -> np.ndarray:
        stored = np.empty(tensor.shape, np.uint8)
        for plane, values, own in zip(
            self._planes(stored), self.values, self._planes(tensor), strict=True
        ):
            step = (values[-1] - values[0]) / 255
            plane[...] = np.rint((own - values[0]) / step).clip(0, 255)
        if not np.array_equal(self.tensor(stored), tensor):
            raise NarrowgaugeError(
                "The evaluation samples cannot be stored as bytes, since they came as floats, or "
                f"their recipe does more than scale each byte. {_REMEDY}"
            )
        return stored


class ByteWriter:
    """Writes samples to `bytes0.npy`, `bytes1.npy`, ... as they come."""

    def __init__(self, folder: Path, per_file: int, table: ByteValues) -> None:
        self._folder = folder
        self._per_file = per_file
        self._table = table
        self._waiting: list[np.ndarray] = []
        self.names: list[str] = []

    def add(self, tensor: np.ndarray, label: int | None) -> None:
        self._waiting.append(self._table.stored(tensor))
        if len(self._waiting) == self._per_file:
            self._finish()

    def _finish(self) -> None:
        if self._waiting:
            self.names.append(f"bytes{len(self.names)}.npy")
            np.save(self._folder / self.names[-1], np.stack(self._waiting))
            self._waiting = []

    def __enter__(self) -> "ByteWriter":
        return self

    def __exit__(self, *error: object) -> None:
        self._finish()


@dataclass(frozen=True)
class ByteFile:
    """One such file, with the parts of `BatchFile` that reading samples needs."""

    path: Path
    count: int
    sample_shape: tuple[int, int, int]

    @classmethod
    def open(cls, path: Path) -> "ByteFile":
        count, first, second, third = np.load(path, mmap_mode="r").shape
        return cls(path, count, (first, second, third))

    def tensors(self) -> np.ndarray:
        return np.asarray(np.load(self.path, mmap_mode="r"))
