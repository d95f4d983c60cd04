"""The sections of the configuration that say how a task's outputs are decoded and scored."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from annotated_types import Gt, Interval

from narrowgauge.common.bounded import Count, Index
from narrowgauge.common.setting_types import Location
from narrowgauge.tasks.layouts.choice import layout_class

Fraction = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True)
class DetectionSettings:
    layout: str = "auto"
    least_score: Fraction | None = None  # by default the layout's, as is the next
    nms_iou: Fraction | None = None
    most_per_class: Count | None = None
    most_per_image: Count | None = None
    clip: bool = True
    class_numbers: Literal["auto", "labels", "names", "category_ids"] = "auto"
    keypoint_shape: tuple[Count, Literal[2, 3]] | None = None

    def __post_init__(self) -> None:
        if self.layout != "auto":
            layout_class(self.layout)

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
    palette: Location | None = None  # a file that gives each colour of the masks a class

    def for_measuring(self) -> "SegmentationSettings":
        return SegmentationSettings(self.layout, palette=self.palette)


@dataclass(frozen=True)
class RestorationSettings:
    channels: Literal["luma", "rgb"] = "luma"
    border: Index | None = None  # by default, the factor by which the model enlarges

    def for_measuring(self) -> "RestorationSettings":
        return RestorationSettings()


@dataclass(frozen=True)
class DepthSettings:
    kind: Literal["depth", "inverse"] = "depth"
    target_kind: Literal["depth", "inverse"] = "depth"
    align: bool = True
    target_scale: Annotated[float, Gt(0)] = 1  # what a target's values are divided by
    farthest: Annotated[float, Gt(0)] | None = None

    def for_measuring(self) -> "DepthSettings":
        return DepthSettings()


@dataclass(frozen=True)
class FlowSettings:
    scale: Annotated[float, Gt(0)] = 1  # what turns the model's vectors into pixels of its output

    def for_measuring(self) -> "FlowSettings":
        return FlowSettings()


@dataclass(frozen=True)
class TextSettings:
    alphabet: Location | None = None  # by default, the one in the model's metadata
    blank: Literal["first", "last"] = "first"
    match: Literal["letters", "without_spaces", "exact"] = "letters"

    def for_measuring(self) -> "TextSettings":
        return TextSettings(self.alphabet, self.blank)
