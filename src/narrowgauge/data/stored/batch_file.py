"""The `.batch` format: int32 N, C, H, W, N float32 tensors, and (usually) N float32 labels."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import shape_text

HEADER = struct.Struct("<4i")
FLOAT = np.dtype("<f4")
REMAINDER_NAME = "remainder.batch"
NO_LABEL = -1
# Labels are stored as float32, which holds every integer up to here.
MAX_LABEL = 2**24


@dataclass(frozen=True)
class BatchFile:
    """A file whose header has been checked against its size."""

    path: Path
    count: int
    sample_shape: tuple[int, int, int]
    has_labels: bool

    @classmethod
    def open(cls, path: Path) -> "BatchFile":
        if not path.is_file():
            raise NarrowgaugeError(f"{path} is missing from its set. Decode again.")
        with path.open("rb") as file:
            header = file.read(HEADER.size)
        remedy = "It is cut short or not a .batch file; write it again."
        if len(header) < HEADER.size:
            raise NarrowgaugeError(f"{path} has no whole 16-byte header. {remedy}")
        dimensions = HEADER.unpack(header)
        if min(dimensions) < 1:
            raise NarrowgaugeError(
                f"{path}: the header says {shape_text(dimensions)}, and every dimension must be "
                f"positive. {remedy}"
            )
        bare = HEADER.size + FLOAT.itemsize * math.prod(dimensions)
        labelled = bare + FLOAT.itemsize * dimensions[0]
        size = path.stat().st_size
        if size not in (bare, labelled):
            raise NarrowgaugeError(
                f"{path}: the header says {shape_text(dimensions)}, which takes {labelled:,} bytes "
                f"({bare:,} without labels), and the file has {size:,}. {remedy}"
            )
        return cls(path, dimensions[0], dimensions[1:], has_labels=size == labelled)

    def tensors(self) -> np.ndarray:
        return np.memmap(self.path, FLOAT, "r", HEADER.size, (self.count, *self.sample_shape))

    def read(self, rows: slice) -> np.ndarray:
        return np.asarray(self.tensors()[rows])

    def labels(self) -> np.ndarray | None:
        if not self.has_labels:
            return None
        return np.fromfile(self.path, FLOAT, offset=self.path.stat().st_size - 4 * self.count)


class BatchWriter:
    """Writes samples to `batch0.batch`, `batch1.batch`, ... as they come.

    TensorRT's reader needs all numbered files to be the same size, so a short last file is named
    outside the numbering, unless it is the only one.
    """

    def __init__(self, folder: Path, per_file: int) -> None:
        self._folder = folder
        self._sample_shape: tuple[int, ...] = ()  # in the open file
        self._per_file = per_file
        self._file: BinaryIO | None = None
        self._labels: list[int] = []
        self.names: list[str] = []

    def add(self, tensor: np.ndarray, label: int | None) -> None:
        if self._file is None:
            self._sample_shape = tensor.shape
            self._file = (self._folder / REMAINDER_NAME).open("wb")
            self._file.seek(HEADER.size)
        if tensor.shape != self._sample_shape:
            raise ValueError(f"a sample of shape {tensor.shape} among {self._sample_shape}")
        self._file.write(np.ascontiguousarray(tensor, FLOAT).data)
        self._labels.append(NO_LABEL if label is None else label)
        if len(self._labels) == self._per_file:
            self._finish(self._file)

    def _finish(self, file: BinaryIO) -> None:
        with file:
            file.write(np.array(self._labels, FLOAT).data)
            file.seek(0)
            file.write(HEADER.pack(len(self._labels), *self._sample_shape))
        numbered = len(self._labels) == self._per_file or not self.names
        name = f"batch{len(self.names)}.batch" if numbered else REMAINDER_NAME
        (self._folder / REMAINDER_NAME).rename(self._folder / name)
        self.names.append(name)
        self._file = None
        self._labels = []

    def close(self) -> None:
        if self._file is not None:
            self._finish(self._file)
