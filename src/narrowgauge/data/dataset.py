"""What every dataset provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import SPLITS, Split
from narrowgauge.data.stored.batch_file import MAX_LABEL


class Box(NamedTuple):
    """A labelled box, in fractions of the upright image."""

    label: int
    left: float
    top: float
    width: float
    height: float
    is_crowd: bool = False


class Outline(NamedTuple):
    """What is labelled of an object beside its box. Lengths are in fractions of the image."""

    polygons: tuple[tuple[float, ...], ...] = ()  # each is x, y, x, y, ...
    run_lengths: Mapping[str, Any] | None = None  # COCO's form of a mask, in place of polygons
    keypoints: tuple[float, ...] = ()  # x, y and visibility of each
    area: float | None = None


# An image file, or a function that returns an array.
Source = Path | Callable[[], np.ndarray]


@dataclass(frozen=True, slots=True)
class Sample:
    """One image or tensor, with its label or boxes.

    `source` is an image file, or a function that returns an array.

    A uint8 array is an image (HW or HWC), and goes through the recipe. A float array is a ready-
    made tensor in the model's layout, and is stored as it is.
    """

    name: str
    source: Source
    label: int | None = None
    place: str = ""  # where the user wrote it, for messages
    boxes: tuple[Box, ...] | None = None  # for detection, where none at all is a background image
    outlines: tuple[Outline, ...] | None = None  # one for each box
    target: Path | None = None  # a mask, a reference picture, depth or optical flow
    text: str | None = None  # a label that is no class, such as a word
    inputs: Mapping[str, Source] | None = None  # for a model with several, by name
    labelled_size: tuple[float, float] | None = None  # the width and height that its labels state

    def image_files(self) -> list[Path]:
        sources = (self.source, *(self.inputs or {}).values())
        return [each for each in sources if isinstance(each, Path)]


@dataclass(frozen=True)
class SampleSet:
    samples: Sequence[Sample]
    classes: Sequence[str] = ()
    classes_guessed: bool = False
    category_ids: Sequence[int] = ()  # of each class, if a COCO file has them


@dataclass(frozen=True)
class Labelling:
    """What a split's samples are labelled with."""

    kind: Literal["nothing", "classes", "boxes", "masks", "pictures", "depth", "flow", "text"]
    class_folders: int | None = None  # their number, where only their order gives the labels
    may_be_masks: bool = False  # for pictures that would serve as black and white masks too
    is_coloured: bool = False  # of masks or pictures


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

    def labelling(self, split: Split) -> Labelling | None:
        """What the split is labelled with, if that is known before it is fetched."""
        return None

    def sample_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of a sample's ready-made array for each input, if it has such arrays."""
        return {}

    def fetch(self, folder: Path) -> None:  # noqa: B027 - local data needs no fetching
        """Download or unpack each split into the empty folder `folder / split`."""

    @abstractmethod
    def read(self, split: Split, fetched: Path) -> SampleSet:
        """List the samples. `fetched` is the split's own folder."""

    def read_for(self, inputs: ModelInputs, split: Split, fetched: Path) -> SampleSet:
        """As `read`, for labels whose meaning depends on the model."""
        return self.read(split, fetched)


def whole_labels(values: np.ndarray, path: Path) -> list[int]:
    wrong = ~((values >= 0) & (values <= MAX_LABEL) & (values == np.floor(values)))
    if wrong.any():
        row = int(wrong.argmax())
        raise NarrowgaugeError(
            f"{path}: sample {row} has the label {values[row]}. Labels must be whole numbers from "
            f"0 to {MAX_LABEL:,}."
        )
    return [int(value) for value in values]
