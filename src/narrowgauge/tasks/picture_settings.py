"""The sections of the configuration for the tasks whose outputs cover the image."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from narrowgauge.common.bounded import Index


@dataclass(frozen=True)
class SegmentationSettings:
    layout: Literal["auto", "chw", "hwc"] = "auto"
    ignore_label: Index | None = 255
    label_map: dict[Index, Index] = field(default_factory=dict)  # a mask's values to classes
    other_label: Index | None = None  # the class of every other value; by default, itself

    def for_measuring(self) -> "SegmentationSettings":
        return SegmentationSettings(self.layout)

    def labels(self, values: np.ndarray) -> np.ndarray:
        """The class of each of a mask's values, or -1 where it is left out."""
        labels = values.astype(np.int64)
        if self.other_label is not None:
            labels[values != self.ignore_label] = self.other_label
        for value, label in self.label_map.items():
            labels[values == value] = label
        return np.where(labels == self.ignore_label, -1, labels)


@dataclass(frozen=True)
class RestorationSettings:
    channels: Literal["luma", "rgb"] = "luma"
    border: Index | None = None  # by default, the factor by which the model enlarges

    def for_measuring(self) -> "RestorationSettings":
        return RestorationSettings()
