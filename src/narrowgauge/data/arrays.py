"""`dataset=arrays`: samples and labels in NumPy's `.npy` files."""

import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.model_input import guess_layout
from narrowgauge.common.setting_types import Location, Split
from narrowgauge.data.dataset import Dataset, Sample, SampleSet, whole_labels


def _mapped(path: Path) -> np.ndarray:
    try:
        array: np.ndarray = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise NarrowgaugeError(
            f"{path} is cut short or not a plain .npy array ({error}). Write it with numpy.save."
        ) from error
    return array


def _sample(path: Path, row: int) -> np.ndarray:
    # Mapped anew each time, so that the pages already read do not pile up in memory.
    sample = np.array(_mapped(path)[row])
    if sample.dtype == np.uint8 and sample.ndim == 3 and guess_layout(sample.shape) == "chw":
        return sample.transpose(1, 2, 0)
    return sample


@dataclass(frozen=True)
class Arrays(Dataset):
    """A dataset of `.npy` files.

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

    def read(self, split: Split, fetched: Path) -> SampleSet:
        path, *label_paths = self.local_files(split)
        array = _mapped(path)
        is_images = array.dtype == np.uint8 and array.ndim in (3, 4)
        if not (is_images or (array.dtype.kind == "f" and array.ndim == 4)) or not array.size:
            raise NarrowgaugeError(
                f"{path} holds {array.dtype} of shape {array.shape}. Save uint8 images (NHW, NHWC "
                "or NCHW), or float tensors with four dimensions in the model's layout."
            )
        labels: list[int] | list[None] = [None] * len(array)
        for labels_path in label_paths:
            stored = _mapped(labels_path)
            if (
                stored.shape not in ((len(array),), (len(array), 1))
                or stored.dtype.kind not in "iuf"
            ):
                raise NarrowgaugeError(
                    f"{labels_path} holds {stored.dtype} of shape {stored.shape}, and {path} holds "
                    f"{len(array)} samples. Save one class number for each sample."
                )
            labels = whole_labels(stored.reshape(-1), labels_path)
        return SampleSet(
            [
                Sample(f"{path.name}#{row}", partial(_sample, path, row), labels[row])
                for row in range(len(array))
            ]
        )
