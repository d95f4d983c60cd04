"""Images stored as their bytes, in a quarter of the space that `.batch` files take.

A recipe turns each byte of a channel into one float. The manifest has those 256 floats for each
channel, so reading gives the very tensors that a `.batch` file would hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import ModelInput
from narrowgauge.common.setting_types import Layout
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest


class NotBytesError(Exception):
    """A sample came as floats, or was resized to floats."""


@dataclass(frozen=True)
class ByteValues:
    values: np.ndarray  # as (channel, byte)
    layout: Layout

    @classmethod
    def of(cls, recipe: Recipe, image: ModelInput | None) -> "ByteValues | None":
        """The recipe's table, if it has one. A user's own `tensor` may do anything to pixels."""
        if image is None or type(recipe).tensor is not Recipe.tensor:
            return None
        try:
            recipe.check(image)
        except NarrowgaugeError:
            return None  # only ready-made tensors can serve this model
        tensor = recipe.tensor(np.arange(256, dtype=np.uint8).reshape(1, -1, 1), image)
        return cls(tensor[:, 0] if image.layout == "chw" else tensor[0].T, image.layout)

    @classmethod
    def in_manifest(cls, manifest: Manifest) -> "ByteValues | None":
        values = manifest.byte_values
        return cls(np.array(values, np.float32), manifest.layout) if values else None

    def tensor(self, stored: np.ndarray) -> np.ndarray:
        """The floats of one sample's bytes, or of a batch's."""
        tensor = np.empty(stored.shape, np.float32)
        axis = -3 if self.layout == "chw" else -1
        planes, stored_planes = np.moveaxis(tensor, axis, 0), np.moveaxis(stored, axis, 0)
        for plane, values, own in zip(planes, self.values, stored_planes, strict=True):
            plane[...] = values.take(own)
        return tensor

    def beside_batch(self) -> np.ndarray:
        """The values with a batch's four axes, all of length 1 but the channels', and then 256."""
        channels = (-1, 1, 1) if self.layout == "chw" else (1, 1, -1)
        return self.values.reshape(1, *channels, 256)


class ByteWriter:
    """Writes samples to `bytes0.npy`, `bytes1.npy`, ... as they come."""

    def __init__(self, folder: Path, per_file: int) -> None:
        self._folder = folder
        self._per_file = per_file
        self._waiting: list[np.ndarray] = []
        self.names: list[str] = []

    def add(self, tensor: np.ndarray, label: int | None) -> None:
        if tensor.dtype != np.uint8:
            raise NotBytesError
        self._waiting.append(tensor)
        if len(self._waiting) == self._per_file:
            self.close()

    def close(self) -> None:
        if self._waiting:
            self.names.append(f"bytes{len(self.names)}.npy")
            np.save(self._folder / self.names[-1], np.stack(self._waiting))
            self._waiting = []


@dataclass(frozen=True)
class ByteFile:
    """One such file, which is read as a `BatchFile` is."""

    path: Path
    count: int
    sample_shape: tuple[int, int, int]
    table: ByteValues
    listed_labels: Sequence[int] | None

    def tensors(self) -> np.ndarray:
        """The samples as they are stored."""
        return np.asarray(np.load(self.path, mmap_mode="r"))

    def read(self, rows: slice) -> np.ndarray:
        return self.table.tensor(self.tensors()[rows])

    def labels(self) -> np.ndarray | None:
        return None if self.listed_labels is None else np.array(self.listed_labels, np.float32)


def byte_files(manifest: Manifest) -> list[ByteFile]:
    """The files of a folder that holds bytes, and none for any other."""
    table = ByteValues.in_manifest(manifest)
    if table is None:
        return []
    assert manifest.folder is not None
    files = []
    start = 0
    for path in (manifest.folder / name for name in manifest.files):
        try:
            count, first, second, third = np.load(path, mmap_mode="r").shape
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise NarrowgaugeError(
                f"{path} is in the manifest, and is missing or cut short. Decode again."
            ) from error
        labels = manifest.labels and manifest.labels[start : start + count]
        files.append(ByteFile(path, count, (first, second, third), table, labels or None))
        start += count
    return files
