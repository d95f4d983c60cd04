"""The base of all layouts. Scoring, the check on a device and export all decode by `decode`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from narrowgauge.runner.readings.candidates import Counted
from narrowgauge.runner.readings.detections import sample_of
from narrowgauge.runner.readings.formulas import CORNERS, LABELS, SCORES, Term, are_scores, decoded
from narrowgauge.runner.readings.reading import DECODED, Arrays
from narrowgauge.tasks.layouts.formula import Formula, outputs_in
from narrowgauge.tasks.layouts.head import Head

# Boxes that stay under this are in fractions of the input, and not in its pixels.
MOST_FRACTION = 1.5
# A dense head has boxes all over its input. Offsets from cells stay within this share of its side.
_LEAST_REACH = 1 / 16


def are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


@dataclass(frozen=True)
class Candidates:
    """One image's answer, with a row for each box."""

    corners: Formula  # left, top, right and bottom, in pixels of the input
    scores: Formula  # a column for each class, or one column beside `labels`
    labels: Formula | None = None
    extras: Formula | None = None  # keypoints, or the coefficients of a mask
    count: Formula | None = None  # how many of the rows are no padding


@dataclass(frozen=True)
class Layout:
    head: Head

    name: ClassVar[str]  # as detection.layout gives it, if it is built in
    is_dense: ClassVar[bool] = False  # whether it has every candidate, and so needs NMS
    counted: ClassVar[Counted] = "all"
    # The thresholds that its makers score it with, unless the settings have others.
    least_score: ClassVar[float] = 0.005
    nms_iou: ClassVar[float] = 0.45
    takes_a_size: ClassVar[bool] = False  # whether an input may tell it what size to give boxes in
    may_have_category_ids: ClassVar[bool] = False  # in place of labels that count from 0

    def fits(self) -> bool:
        """Whether the outputs' shapes allow this layout."""
        return True

    def is_likely(self) -> bool:
        """Whether `auto` takes this layout, if it fits and no earlier one was taken."""
        return True

    def decode(self) -> Candidates:
        raise NotImplementedError

    @cached_property
    def formulas(self) -> dict[str, Term]:
        parts = vars(self.decode()).items()
        return {DECODED + part: formula.term for part, formula in parts if formula}

    @property
    def outputs(self) -> set[str]:
        """The names of those that it reads."""
        return {name for term in self.formulas.values() for name in outputs_in(term)}

    @cached_property
    def first(self) -> Arrays:
        """The first sample, decoded."""
        batch = self.head.outputs
        size = np.array(batch.input_size)
        return sample_of(batch.decoded, 0) or decoded(self.formulas, self.head.first, size)

    @property
    def classes(self) -> int:
        """How many have a score in each row, or 0 if a row names its class."""
        return 0 if LABELS in self.first else self.first[SCORES].shape[1]

    def is_plausible(self) -> bool:
        """Whether the first sample, read so, has scores from 0 to 1 and whole classes."""
        has_labels = LABELS not in self.first or are_whole(self.first[LABELS])
        return has_labels and are_scores(self.first[SCORES])

    def looks_raw(self) -> bool:
        """Whether the first sample, read so, has boxes or scores that are still to be decoded."""
        if not self.is_dense:
            return False
        corners = self.first[CORNERS]
        corners = corners[np.isfinite(corners).all(axis=1)]
        reach = np.abs(corners[:, :2] + corners[:, 2:]).max(initial=0) / 2
        is_in_a_corner = 0 < reach < _LEAST_REACH * min(self.head.outputs.input_size)
        inside_out = np.count_nonzero(corners[:, 2:] < corners[:, :2])
        is_inside_out = inside_out > len(corners) / 2  # a quarter of the widths and heights
        scores = np.nan_to_num(self.first[SCORES])
        return bool(is_in_a_corner or is_inside_out or not are_scores(scores))

    def is_unmistakable(self) -> bool:
        """Whether the outputs are clearly a detector's, with no labels or metadata to say so."""
        if not self.is_dense:
            names = " ".join(self.head.first).lower()
            return bool(self.head.outputs.facts.selected) or "box" in names or "dets" in names
        with np.errstate(invalid="ignore"):
            sizes = np.nan_to_num(self.first[CORNERS][:, 2:] - self.first[CORNERS][:, :2])
        return bool(sizes.max(initial=0) > MOST_FRACTION and (sizes >= 0).mean() > 0.99)

    def for_reading(self) -> dict[str, Any]:
        """The fields of a `DetectionReading` that decode such outputs."""
        batch = self.head.outputs
        fields = {"formulas": self.formulas, "is_dense": self.is_dense, "counted": self.counted}
        for name, array in reversed(list(batch.inputs.items())):  # so that the first one wins
            for axis in (1, 2):
                if array.ndim == 4 and array.shape[axis : axis + 2] == batch.input_size[::-1]:
                    fields |= {"image": name, "height_axis": axis}
            fill = batch.manifest.other_inputs.get(name, {}).get("fill")
            if not self.takes_a_size or array[0].size != 2:
                continue
            # `im_shape` and `scale_factor` are PaddleDetection's, and have the height first.
            is_height_first = fill == "height_width" or name == "im_shape"
            if name == "scale_factor":
                fields["told_scale"] = name
            elif is_height_first or fill == "width_height" or "size" in name.lower():
                fields |= {"told_size": name, "is_told_height_first": is_height_first}
        return fields
