"""The samples that we decoded into a folder, as a model's inputs."""

import itertools
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydantic

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, Feeds, Rows, TensorSpec
from narrowgauge.common.model_input import OtherInput
from narrowgauge.data.stored.batch_file import BatchFile
from narrowgauge.data.stored.batch_stream import SampleFile
from narrowgauge.data.stored.byte_files import ByteValues, byte_files
from narrowgauge.data.stored.manifest import Manifest

ARRAYS_NAME = "arrays.npy"


def input_folder(index: int) -> Path:
    """Where an input's files lie, within a split's folder. Its name may be any text."""
    return Path(f"input{index}" if index else "")


class StoredImages:
    """Random access to the tensors in some `.batch` files, or in files of bytes."""

    def __init__(self, files: Sequence[SampleFile], table: ByteValues | None = None) -> None:
        self._files = files
        self.table = table
        self._starts = [0, *itertools.accumulate(file.count for file in self._files)]
        # One file stays mapped. More would keep their pages in memory.
        self._mapped: tuple[int, np.ndarray] = (-1, np.empty(0))

    def __len__(self) -> int:
        return self._starts[-1]

    def shape(self, row: int) -> tuple[int, int, int]:
        return self._files[bisect_right(self._starts, row) - 1].sample_shape

    def as_stored(self, row: int) -> np.ndarray:
        index = bisect_right(self._starts, row) - 1
        mapped = self._mapped
        if mapped[0] != index:
            mapped = self._mapped = (index, np.asarray(self._files[index].tensors()))
        return np.asarray(mapped[1][row - self._starts[index]])

    def __getitem__(self, row: int, /) -> np.ndarray:
        stored = self.as_stored(row)
        return self.table.tensor(stored) if self.table else np.array(stored)


def _batch_files(folder: Path, names: Sequence[str]) -> list[BatchFile]:
    return [BatchFile.open(folder / name) for name in names]


def first_images(manifest: Manifest) -> StoredImages:
    """Each sample's tensor for the model's first image input."""
    assert manifest.folder is not None
    files = byte_files(manifest) or _batch_files(manifest.folder, manifest.files)
    return StoredImages(files, ByteValues.in_manifest(manifest))


class StoredFeeds(Feeds):
    def compact_batch(self, rows: Sequence[int]) -> tuple[Feed, dict[str, np.ndarray]]:
        """A batch in the least space: an array for each input, and a table for some.

        An input with a table is uint8, in the model's layout. Its table is float32 of
        (1, C, 1, 1, 256) or (1, 1, 1, C, 256), so that the model's input is exactly
        `np.take_along_axis(table, array[..., None], -1)[..., 0]`.
        """
        arrays, tables = {}, {}
        for name, tensors in self.inputs.items():
            if isinstance(tensors, StoredImages) and tensors.table:
                arrays[name] = np.stack([tensors.as_stored(row) for row in rows])
                tables[name] = tensors.table.beside_batch()
            else:
                arrays[name] = np.stack([tensors[row] for row in rows])
        return arrays, tables


@dataclass(frozen=True)
class _Filled:
    """An input that is worked out from each image's size, and so is not stored."""

    spec: OtherInput
    manifest: Manifest
    images: StoredImages

    def __len__(self) -> int:
        return len(self.manifest.names)

    def __getitem__(self, row: int, /) -> np.ndarray:
        shape = self.images.shape(row) if len(self.images) else (1, 1, 1)
        height, width = shape[1:] if self.manifest.layout == "chw" else shape[:2]
        own_width, own_height = self.manifest.sizes[row] if self.manifest.sizes else (width, height)
        return self.spec.filled((height, width), (own_height, own_width))


def stored_feeds(manifest: Manifest, specs: Sequence[TensorSpec]) -> StoredFeeds:
    """The samples of a manifest's folder, for a graph or an engine with these inputs."""
    folder = manifest.folder
    assert folder is not None
    images = first_images(manifest)
    found: dict[str, Rows] = {}
    for name, files in manifest.further_images.items():
        found[name] = StoredImages(_batch_files(folder, files))
    for index, (name, stored) in enumerate(manifest.other_inputs.items(), 1 + len(found)):
        spec = pydantic.TypeAdapter(OtherInput).validate_python(stored)
        if spec.fill == "dataset":
            found[name] = np.load(folder / input_folder(index) / ARRAYS_NAME, mmap_mode="r")
        else:
            found[name] = _Filled(spec, manifest, images)
    names = [spec.name for spec in specs]
    # The first image goes by no name, so that an engine of the user's own may call it anything.
    main = [name for name in names if name not in found]
    if not manifest.names:
        return StoredFeeds(dict.fromkeys(names, images), 0)
    if len(main) != bool(manifest.files) or not found.keys() <= set(names):
        raise NarrowgaugeError(
            f"The model has the inputs {', '.join(names)}, and {folder} was decoded for "
            f"{bool(manifest.files) + len(found)}. Use a model with the project's inputs."
        )
    return StoredFeeds(dict.fromkeys(main, images) | found, len(manifest.names))
