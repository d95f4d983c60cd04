"""CIFAR-10 and CIFAR-100 in their binary form."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from narrowgauge.common.download import check_download, download
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.common.setting_types import SPLITS, Location, Split
from narrowgauge.data.dataset import Dataset, Labelling, Sample, SampleSet
from narrowgauge.data.files.archives import is_archive, unpack
from narrowgauge.data.files.folders import walk

PIXEL_BYTES = 3 * 32 * 32
# The number of classes in each label byte of a record.
CIFAR10_LABELS = (10,)
CIFAR100_LABELS = (20, 100)


class CifarFile:
    """Random access to the records of one file."""

    def __init__(self, path: Path, label_counts: tuple[int, ...]) -> None:
        record = len(label_counts) + PIXEL_BYTES
        size = path.stat().st_size
        remedy = f"Use the binary version of CIFAR-{label_counts[-1]}, not the Python one."
        if size == 0 or size % record:
            raise NarrowgaugeError(
                f"{path} has {size:,} bytes, which is no whole number of {record:,}-byte records. "
                f"It may be cut short. {remedy}"
            )
        self._records = np.memmap(path, np.uint8, "r", shape=(size // record, record))
        self.labels = np.array(self._records[:, : len(label_counts)])
        wrong = (self.labels >= label_counts).any(axis=1)
        if wrong.any():
            row = int(wrong.argmax())
            raise NarrowgaugeError(
                f"{path}, record {row}: the label {self.labels[row].tolist()} is out of range. "
                f"{remedy}"
            )

    def __len__(self) -> int:
        return len(self._records)

    def pixels(self, row: int) -> np.ndarray:
        return np.asarray(self._records[row, -PIXEL_BYTES:]).reshape(3, 32, 32).transpose(1, 2, 0)


@dataclass(frozen=True)
class Cifar10(Dataset):
    """CIFAR-10, with its training images for calibration and its test images for evaluation."""

    root: Location | None = None
    mirrors: tuple[str, ...] = ()
    checksum: str | None = None

    _label_counts: ClassVar[tuple[int, ...]] = CIFAR10_LABELS
    _patterns: ClassVar[dict[Split, str]] = {
        "calibration": "data_batch_[1-5].bin",
        "evaluation": "test_batch.bin",
    }

    def __post_init__(self) -> None:
        if self.root is None:
            check_download(self.mirrors, self.checksum, "dataset.checksum")

    def _label_byte_and_names(self) -> tuple[int, str]:
        return 0, "batches.meta.txt"

    def _belongs(self, split: Split, name: str) -> bool:
        pattern = f"{self._patterns[split]}|{self._label_byte_and_names()[1]}"
        return re.fullmatch(pattern, name, re.IGNORECASE) is not None

    def _files(self, split: Split, folder: Path) -> list[Path]:
        paths = [path for path in walk(folder, depth=1) if self._belongs(split, path.name)]
        parents = {path.parent for path in paths if path.suffix.lower() == ".bin"}
        if len(parents) != 1:
            problem = "is in several folders under" if parents else "is not in"
            raise NarrowgaugeError(
                f"{self._patterns[split]} {problem} {folder}. Set dataset.root to the folder or "
                "the archive of the binary version."
            )
        return [path for path in paths if path.parent in parents]

    def _local_folder(self) -> Path | None:
        return None if self.root is None or is_archive(Path(self.root)) else Path(self.root)

    def local_files(self, split: Split) -> Iterator[Path]:
        if self.root is not None:
            yield existing(self.root, "dataset.root")
        if folder := self._local_folder():
            for path in self._files(split, folder):
                yield from (path.parent, path)

    def fetch(self, folder: Path) -> None:
        if self._local_folder():
            return
        archive = Path(self.root or download(self.mirrors, self.checksum, "dataset.checksum"))
        for split in SPLITS:
            unpack(archive, folder / split, wanted=partial(self._belongs, split))

    def labelling(self, split: Split) -> Labelling:
        return Labelling("classes")

    def read(self, split: Split, fetched: Path) -> SampleSet:
        label_byte, names_file = self._label_byte_and_names()
        samples: list[Sample] = []
        classes: list[str] = []
        for path in self._files(split, self._local_folder() or fetched):
            if path.name.lower() == names_file:
                classes = read_text(path).split()
                continue
            file = CifarFile(path, self._label_counts)
            samples += [
                Sample(f"{path.name}#{row}", partial(file.pixels, row), int(label))
                for row, label in enumerate(file.labels[:, label_byte])
            ]
        return SampleSet(samples, classes)


@dataclass(frozen=True)
class Cifar100(Cifar10):
    labels: Literal["fine", "coarse"] = "fine"

    _label_counts = CIFAR100_LABELS
    _patterns: ClassVar[dict[Split, str]] = {"calibration": "train.bin", "evaluation": "test.bin"}

    def _label_byte_and_names(self) -> tuple[int, str]:
        return int(self.labels == "fine"), f"{self.labels}_label_names.txt"
