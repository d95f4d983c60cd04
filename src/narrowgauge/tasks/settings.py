"""The sections of the configuration that say how a task's outputs are decoded and scored."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from annotated_types import Interval

from narrowgauge.common.bounded import Count, Index
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.tasks.layouts.choice import LAYOUTS

Fraction = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True)
class DetectionSettings:
    layout: str = "auto"
    least_score: Fraction = 0.005
    nms_iou: Fraction = 0.45
    most_per_class: Count | None = None
    most_per_image: Count | None = None
    clip: bool = True
    class_numbers: Literal["auto", "labels", "names", "category_ids"] = "auto"
    keypoint_shape: tuple[Count, Literal[2, 3]] | None = None

    def __post_init__(self) -> None:
        if self.layout not in ("auto", *LAYOUTS):
            raise NarrowgaugeError(
                f"detection.layout is {self.layout!r}. Set it to auto, or to one of: "
                f"{', '.join(LAYOUTS)}."
            )

    def for_measuring(self) -> "DetectionSettings":
        """What the quantiser measures errors with, so that a threshold refits nothing.

        Lower scores weigh next to nothing in that measure, and would only take time.
        """
        fixed = DetectionSettings(least_score=0.02, nms_iou=0.7)
        return replace(fixed, layout=self.layout, keypoint_shape=self.keypoint_shape)


@dataclass(frozen=True)
class SegmentationSettings:
    layout: Literal["auto", "chw", "hwc"] = "auto"
    ignore_label: Index | None = 255
    label_map: dict[Index, Index] = field(default_factory=dict)  # a mask's values to classes
    other_label: Index | None = None  # the class of every other value; by default, itself

    def for_measuring(self) -> "SegmentationSettings":
        return SegmentationSettings(self.layout)


@dataclass(frozen=True)
class RestorationSettings:
    channels: Literal["luma", "rgb"] = "luma"
    border: Index | None = None  # by default, the factor by which the model enlarges

    def for_measuring(self) -> "RestorationSettings":
        return RestorationSettings()
