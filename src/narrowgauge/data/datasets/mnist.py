"""MNIST, Fashion-MNIST, and any other set of four IDX files under MNIST's names."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from narrowgauge.common.download import check_download, download
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.setting_types import EXAMPLE_FOLDER, SPLITS, Location, Split
from narrowgauge.data.dataset import Dataset, Labelling, Sample, SampleSet
from narrowgauge.data.datasets.idx import read_idx
from narrowgauge.data.files.folders import walk

# Per split, the images and then the labels: the key of the checksum, and the official name.
_FILES: dict[Split, dict[str, str]] = {
    "calibration": {
        "train_images": "train-images-idx3-ubyte",
        "train_labels": "train-labels-idx1-ubyte",
    },
    "evaluation": {
        "test_images": "t10k-images-idx3-ubyte",
        "test_labels": "t10k-labels-idx1-ubyte",
    },
}


def _find(folder: Path, name: str) -> Path:
    pattern = re.compile(name.replace("-idx", "[-.]idx") + r"(\.gz)?", re.IGNORECASE)
    found = [path for path in walk(folder, depth=2) if pattern.fullmatch(path.name)]
    found = sorted((path for path in found if path.is_file()), key=lambda path: len(path.parts))
    nearest = [path for path in found if len(path.parts) == len(found[0].parts)]
    if len({path.parent for path in nearest}) != 1:
        problem = "is in several folders under" if found else "is not in"
        raise NarrowgaugeError(
            f"{name} (or {name}.gz) {problem} {folder}. Set dataset.root to the folder with the "
            "four IDX files."
        )
    return nearest[0]


@dataclass(frozen=True)
class Mnist(Dataset):
    """Calibrates on the training images and evaluates on the test images."""

    root: Location | None = None
    mirrors: tuple[str, ...] = ()
    checksums: dict[str, str] = field(default_factory=dict)
    class_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self._local_folder() is None:
            for key in (*_FILES["calibration"], *_FILES["evaluation"]):
                check_download(self.mirrors, self.checksums.get(key), f"dataset.checksums.{key}")

    def _local_folder(self) -> Path | None:
        return None if self.root is None else Path(self.root)

    def local_files(self, split: Split) -> Iterator[Path]:
        if folder := self._local_folder():
            existing(folder, "dataset.root")
            for name in _FILES[split].values():
                path = _find(folder, name)
                yield from (folder, path.parent, path)

    def fetch(self, folder: Path) -> None:
        if self._local_folder():
            return
        for split in SPLITS:
            for key, name in _FILES[split].items():
                urls = [f"{mirror.rstrip('/')}/{name}.gz" for mirror in self.mirrors]
                cached = download(urls, self.checksums[key], f"dataset.checksums.{key}")
                shutil.copyfile(cached, folder / split / f"{name}.gz")

    def labelling(self, split: Split) -> Labelling:
        return Labelling("classes")

    def read(self, split: Split, fetched: Path) -> SampleSet:
        folder = self._local_folder() or fetched
        images_name, labels_name = _FILES[split].values()
        images_path = _find(folder, images_name)
        labels_path = _find(folder, labels_name)
        images = read_idx(images_path)
        labels = read_idx(labels_path)
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise NarrowgaugeError(
                f"{images_path} holds an array of shape {images.shape} and {labels_path} one of "
                f"{labels.shape}. They must be images and one label for each; check the files."
            )
        samples = [
            Sample(f"{images_name}#{row}", partial(images.__getitem__, row), int(label))
            for row, label in enumerate(labels)
        ]
        return SampleSet(samples, self.class_names)


@dataclass(frozen=True)
class FashionMnist(Mnist):
    """Uses the slice that ships in the package, unless told to download or given a root."""

    download: bool = False

    def _local_folder(self) -> Path | None:
        return super()._local_folder() or (None if self.download else EXAMPLE_FOLDER)
