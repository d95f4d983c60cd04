"""A stream of batches of any size over a set of `.batch` files."""

import itertools
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import typed_path
from narrowgauge.common.model_input import shape_text
from narrowgauge.data.stored.batch_file import NO_LABEL, BatchFile
from narrowgauge.data.stored.byte_files import ByteFile, byte_files
from narrowgauge.data.stored.manifest import Manifest

Folder = str | os.PathLike[str]
SampleFile = BatchFile | ByteFile


def batch_paths(folders: Sequence[Path], prefix: str, suffix: str) -> list[Path]:
    """The files of a set, in order. Each number comes from the first folder that has it."""
    pattern = re.compile(f"{re.escape(prefix)}(0|[1-9][0-9]*){re.escape(suffix)}")
    found: dict[int, Path] = {}
    for folder in filter(Path.is_dir, folders):
        for path in folder.iterdir():
            if match := pattern.fullmatch(path.name):
                found.setdefault(int(match[1]), path)
    missing = next(number for number in itertools.count() if number not in found)
    if not found:
        for each in filter(None, map(Manifest.beside, folders)):
            if each.folder and each.byte_values:
                return [each.folder / name for name in each.files]
    if not found or missing < len(found):
        raise NarrowgaugeError(
            f"{prefix}{missing}{suffix} is not in {', '.join(map(str, folders))}. The files must "
            "be numbered from 0 without gaps; check the folder, the prefix and the suffix."
        )
    paths = [found[number] for number in range(len(found))]
    manifest = Manifest.beside(paths[0].parent)
    if manifest and paths[0].name in manifest.files:
        paths += [paths[0].with_name(name) for name in manifest.files[len(paths) :]]
    return paths


def open_batch_files(paths: Sequence[Path]) -> list[SampleFile]:
    """Open `.batch` files, and those files of bytes that a manifest beside them names."""
    folders = {path.parent for path in paths if path.suffix == ".npy"}
    manifests = filter(None, map(Manifest.beside, folders))
    as_bytes = {file.path: file for manifest in manifests for file in byte_files(manifest)}
    files: list[SampleFile] = []
    for path in paths:
        files.append(as_bytes.get(path) or BatchFile.open(path))
        if files[-1].sample_shape != files[0].sample_shape:
            raise NarrowgaugeError(
                f"{path} holds samples of {shape_text(files[-1].sample_shape)} and {paths[0]} of "
                f"{shape_text(files[0].sample_shape)}. Keep one set in a folder."
            )
    return files


class Batch(NamedTuple):
    tensors: np.ndarray
    labels: np.ndarray | None


class BatchStream:
    """Iterates over `Batch(tensors, labels)` of `batch_size` samples, across file boundaries.

    Every sample comes once, so the last batch may be short. A loop starts at the position that
    `reset` and `skip` chose (at first, batch 0), and leaves it there for the next loop.
    """

    def __init__(
        self,
        folders: Folder | Sequence[Folder],
        batch_size: int,
        *,
        max_batches: int | None = None,
        prefix: str = "batch",
        suffix: str = ".batch",
    ) -> None:
        if batch_size < 1 or (max_batches is not None and max_batches < 0):
            raise NarrowgaugeError("batch_size must be at least 1, and max_batches at least 0.")
        listed = [folders] if isinstance(folders, str | os.PathLike) else folders
        self._files = open_batch_files(
            batch_paths([typed_path(os.fspath(each)) for each in listed], prefix, suffix)
        )
        self._starts = [0, *itertools.accumulate(file.count for file in self._files)]
        self._max_batches = max_batches
        self._first_batch = 0
        self.batch_size = batch_size
        self.batches_read = 0

    @property
    def samples(self) -> int:
        """The number of samples in the files."""
        return self._starts[-1]

    @property
    def dims(self) -> tuple[int, int, int, int]:
        """The shape of a full batch."""
        return (self.batch_size, *self._files[0].sample_shape)

    def reset(self, first_batch: int = 0) -> None:
        if first_batch < 0:
            raise NarrowgaugeError(f"There is no batch {first_batch}; batches count from 0.")
        self._first_batch = first_batch
        self.batches_read = 0

    def skip(self, batches: int) -> None:
        """Pass over batches without reading them. They do not count towards `max_batches`."""
        if batches < 0:
            raise NarrowgaugeError("A stream cannot skip backwards; use reset().")
        self._first_batch += batches

    def __len__(self) -> int:
        left = max(0, -(-self.samples // self.batch_size) - self._first_batch)
        return left if self._max_batches is None else min(left, self._max_batches)

    def __iter__(self) -> Iterator[Batch]:
        self.batches_read = 0
        while self.batches_read < len(self):
            start = (self._first_batch + self.batches_read) * self.batch_size
            self.batches_read += 1
            yield self._read(start, min(start + self.batch_size, self.samples))

    def _read(self, start: int, stop: int) -> Batch:
        tensors = []
        labels = []
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            file = self._files[index]
            first = self._starts[index]
            rows = slice(start - first, min(stop - first, file.count))
            tensors.append(file.read(rows))
            stored = file.labels()
            if stored is not None and (stored[rows] != NO_LABEL).any():
                labels.append(stored[rows])
            start = first + rows.stop
        return Batch(
            tensors[0] if len(tensors) == 1 else np.concatenate(tensors),
            np.concatenate(labels) if len(labels) == len(tensors) else None,
        )
