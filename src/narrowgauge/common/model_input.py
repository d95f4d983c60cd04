"""What a model takes: all that decoding needs to know of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic

from narrowgauge.common.setting_types import Layout
from narrowgauge.common.stored_format import Content, StoredFormat
from narrowgauge.runner.feeds import shape_text as shape_text

Size = tuple[int, int]  # height and width
Shape = tuple[int | None, ...]
# What an input is fed: one of these words, or a constant.
Fill = (
    Literal["image", "dataset", "ones", "width_height", "height_width"]
    | bool
    | float
    | tuple[float, ...]
)
# Stands for the name of a model's only input, so that another name decodes nothing again.
ONLY_INPUT = ""
PAIR = 6  # the channels of an input that takes two images


def _list_the_inputs(content: Content) -> None:
    """Version 1 described one image."""
    image = dict(content)
    content.clear()
    content.update(images={ONLY_INPUT: image}, others={})


FORMAT = StoredFormat([_list_the_inputs])


def in_layout(
    layout: Layout, channels: int | None, height: int | None, width: int | None
) -> tuple[int | None, ...]:
    return (channels, height, width) if layout == "chw" else (height, width, channels)


def guess_layout(shape: Sequence[int | None]) -> Layout:
    return "hwc" if shape[0] not in (1, 3) and shape[2] in (1, 3, 4, PAIR) else "chw"


@dataclass(frozen=True)
class InputRequest:
    """What the settings ask of a model's inputs; `None` leaves the choice to the model."""

    channels: int | None = None
    height: int | None = None
    width: int | None = None
    layout: Layout | None = None
    resizes: bool = True  # whether the recipe brings all images to one size
    min_size: Size | None = None
    max_size: Size | None = None
    keep_batch: bool = False
    fills: dict[str, Fill] = field(default_factory=dict)
    # The shape of one sample of each array that the dataset has, by the input's name.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelInput:
    """An image input. If its size may vary, `height` and `width` are the usual ones."""

    channels: int
    height: int
    width: int
    layout: Layout = "chw"
    dtype: Literal["float32", "float16", "uint8"] = "float32"
    size_range: tuple[Size, Size] | None = None  # the least and the most, if its size may vary

    @property
    def shape(self) -> tuple[int, int, int]:
        """One sample's shape, as the model takes it."""
        if self.layout == "chw":
            return self.channels, self.height, self.width
        return self.height, self.width, self.channels

    def of_size(self, size: Size) -> "ModelInput":
        return replace(self, height=size[0], width=size[1])


@dataclass(frozen=True)
class OtherInput:
    """An input that is no image."""

    shape: Shape  # of one sample; the last two are `None` if they follow the image's size
    dtype: str
    fill: Fill
    is_batched: bool = True

    def shape_beside(self, size: Size) -> tuple[int, ...]:
        """Its shape beside an image of this size."""
        sides = dict(zip((-2, -1), size, strict=True))
        return tuple(
            sides[axis] if known is None else known
            for axis, known in enumerate(self.shape, -len(self.shape))
        )

    def filled(self, size: Size, original_size: Size) -> np.ndarray:
        """One sample's array, for an image of `size` that was made from one of `original_size`."""
        named = {"height_width": original_size, "width_height": original_size[::-1]}
        values = named.get(self.fill, 1) if isinstance(self.fill, str) else self.fill
        return np.resize(np.asarray(values, self.dtype), self.shape_beside(size))


@dataclass(frozen=True)
class ModelInputs:
    """All of a model's inputs, by name. The first image is the one that labels refer to."""

    images: dict[str, ModelInput]
    others: dict[str, OtherInput] = field(default_factory=dict)
    # How many a pose model gives an object, which tells its labels from polygons.
    keypoints: int | None = None

    @classmethod
    def of(cls, image: ModelInput) -> "ModelInputs":
        return cls({ONLY_INPUT: image})

    @property
    def image(self) -> ModelInput | None:
        return next(iter(self.images.values()), None)

    @property
    def takes_a_pair(self) -> bool:
        """Whether its only input has the channels of two images."""
        return not self.others and [each.channels for each in self.images.values()] == [PAIR]

    @property
    def image_count(self) -> int:
        return len(self.images) + self.takes_a_pair

    @property
    def takes_original_size(self) -> bool:
        return any(each.fill in ("width_height", "height_width") for each in self.others.values())

    def save(self, path: Path) -> None:
        is_single = len(self.images) == 1 and not self.others
        stored = self
        if is_single and self.image:
            stored = replace(self, images={ONLY_INPUT: self.image})
        FORMAT.write_json(path, asdict(stored))

    @classmethod
    def load(cls, path: Path) -> "ModelInputs":
        return pydantic.TypeAdapter(cls).validate_python(FORMAT.read_json(path))
