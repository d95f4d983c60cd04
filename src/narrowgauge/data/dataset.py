"""What every dataset provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import SPLITS, Split
from narrowgauge.data.batch_file import MAX_LABEL


class Box(NamedTuple):
    """A labelled box, in fractions of the upright image."""

    label: int
    left: float
    top: float
    width: float
    height: float
    is_crowd: bool = False


@dataclass(frozen=True, slots=True)
class Sample:
    """One image or tensor, with its label or boxes.

    `source` is an image file, or a function that returns an array.

    A uint8 array is an image (HW or HWC), and goes through the recipe. A float array is a ready-
    made tensor in the model's layout, and is stored as it is.
    """

    name: str
    source: Path | Callable[[], np.ndarray]
    label: int | None = None
    place: str = ""  # where the user wrote it, for messages
    boxes: tuple[Box, ...] | None = None  # for detection, where none at all is a background image


@dataclass(frozen=True)
class SampleSet:
    samples: Sequence[Sample]
    classes: Sequence[str] = ()
    classes_guessed: bool = False


class Dataset(ABC):
    """A source of calibration and evaluation samples.

    Subclasses are dataclasses whose fields are their settings.

    A field whose name starts with a split's name serves that split alone. It needs a default,
    because the other split is decoded without it.
    """

    def splits(self) -> list[Split]:
        """The splits that it has: all but one whose own field is `None`."""
        return [split for split in SPLITS if getattr(self, split, True) is not None]

    @abstractmethod
    def local_files(self, split: Split) -> Iterable[Path]:
        """Every file that the split is read from, and every folder that is listed to find them."""

    def fetch(self, folder: Path) -> None:  # noqa: B027 - local data needs no fetching
        """Download or unpack each split into the empty folder `folder / split`."""

    @abstractmethod
    def read(self, split: Split, fetched: Path) -> SampleSet:
        """List the samples. `fetched` is the split's own folder."""


def whole_labels(values: np.ndarray, path: Path) -> list[int]:
    wrong = ~((values >= 0) & (values <= MAX_LABEL) & (values == np.floor(values)))
    if wrong.any():
        row = int(wrong.argmax())
        raise NarrowgaugeError(
            f"{path}: sample {row} has the label {values[row]}. Labels must be whole numbers from "
            f"0 to {MAX_LABEL:,}."
        )
    return [int(value) for value in values]
