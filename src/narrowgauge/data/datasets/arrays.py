"""`dataset=arrays`: samples and labels in NumPy's `.npy` and `.npz` files."""

import shutil
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, require_free_space
from narrowgauge.common.model_input import ONLY_INPUT, guess_layout
from narrowgauge.common.setting_types import Location, Split
from narrowgauge.data.dataset import Dataset, Labelling, Sample, SampleSet, whole_labels

_UNREADABLE = (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError)


def _mapped(path: Path) -> np.ndarray:
    try:
        array: np.ndarray = np.lib.format.open_memmap(path, "r")
    except _UNREADABLE as error:
        raise NarrowgaugeError(
            f"{path} is cut short or not a plain .npy array ({error}). Write it with numpy.save."
        ) from error
    return array


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextmanager
def _members(path: Path) -> Iterator[dict[str, IO[bytes]]]:
    """Each array of a `.npz` file as an open `.npy` file, by name."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise ValueError("it holds no arrays")
            yield {name.removesuffix(".npy"): archive.open(name) for name in names}
    except (*_UNREADABLE, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise NarrowgaugeError(
            f"{path} is cut short or not a .npz file ({error}). Write it with numpy.savez, with "
            "an array for each of the model's inputs, under that input's name."
        ) from error


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = getattr(np.lib.format, f"read_array_header_{1 if is_first_version else 2}_0")
    shape, _, dtype = read(file)
    return shape, dtype


def _unpacked(folder: Path, index: int) -> Path:
    # By number, since an input's own name may be any text.
    return folder / f"array{index}.npy"


def _sample(path: Path, row: int) -> np.ndarray:
    # Mapped anew each time, so that the pages already read do not pile up in memory.
    sample = np.array(_mapped(path)[row])
    if sample.dtype == np.uint8 and sample.ndim == 3 and guess_layout(sample.shape) == "chw":
        return sample.transpose(1, 2, 0)
    return sample


def _sample_count(path: Path, files: Mapping[str, Path]) -> int:
    arrays = {name: _mapped(file) for name, file in files.items()}
    for array in arrays.values():
        if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
            raise NarrowgaugeError(
                f"{path} holds {array.dtype} of shape {array.shape}. Save uint8 images (NHW, NHWC "
                "or NCHW), or tensors as the model takes them, with the samples on the first axis."
            )
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        listing = ", ".join(f"{count} of {name}" for name, count in counts.items())
        raise NarrowgaugeError(f"{path} holds {listing}. Save as many samples of each.")
    return next(iter(counts.values()))


@dataclass(frozen=True)
class Arrays(Dataset):
    """A dataset of `.npy` files, or of `.npz` files with an array for each input.

    uint8 arrays are images, and go through the recipe. Float arrays are ready-made tensors.
    """

    calibration: Location | None = None
    evaluation: Location | None = None
    calibration_labels: Location | None = None
    evaluation_labels: Location | None = None

    def local_files(self, split: Split) -> Iterator[Path]:
        yield existing(getattr(self, split), f"dataset.{split}")
        if labels := getattr(self, f"{split}_labels"):
            yield existing(labels, f"dataset.{split}_labels")

    def labelling(self, split: Split) -> Labelling:
        return Labelling("classes" if getattr(self, f"{split}_labels") else "nothing")

    def sample_shapes(self) -> dict[str, tuple[int, ...]]:
        if not self.splits():
            return {}
        path = next(self.local_files(self.splits()[0]))
        if _is_npz(path):
            with _members(path) as members:
                headers = {name: _header(file) for name, file in members.items()}
        else:
            array = _mapped(path)
            headers = {ONLY_INPUT: (array.shape, array.dtype)}
        # Images get their size from the recipe.
        return {
            name: shape[1:]
            for name, (shape, dtype) in headers.items()
            if dtype != np.uint8 or len(shape) not in (3, 4)
        }

    def fetch(self, folder: Path) -> None:
        """Unpack `.npz` files, so that a sample can be read without the whole array."""
        for split in self.splits():
            if _is_npz(path := next(self.local_files(split))):
                with _members(path) as members, zipfile.ZipFile(path) as archive:
                    needed = sum(each.file_size for each in archive.infolist())
                    require_free_space(folder, needed, f"Unpacking {path}")
                    for index, member in enumerate(members.values()):
                        with _unpacked(folder / split, index).open("wb") as file:
                            shutil.copyfileobj(member, file)

    def read(self, split: Split, fetched: Path) -> SampleSet:
        path, *label_paths = self.local_files(split)
        files = {ONLY_INPUT: path}
        if _is_npz(path):
            with _members(path) as members:
                files = {name: _unpacked(fetched, index) for index, name in enumerate(members)}
        count = _sample_count(path, files)
        labels: list[int] | list[None] = [None] * count
        for labels_path in label_paths:
            stored = _mapped(labels_path)
            if stored.shape not in ((count,), (count, 1)) or stored.dtype.kind not in "iuf":
                raise NarrowgaugeError(
                    f"{labels_path} holds {stored.dtype} of shape {stored.shape}, and {path} holds "
                    f"{count} samples. Save one class number for each sample."
                )
            labels = whole_labels(stored.reshape(-1), labels_path)
        samples = []
        for row in range(count):
            inputs = {name: partial(_sample, file, row) for name, file in files.items()}
            first = next(iter(inputs.values()))
            named = inputs if _is_npz(path) else None
            samples.append(Sample(f"{path.name}#{row}", first, labels[row], inputs=named))
        return SampleSet(samples)
