"""The ways in which detectors lay out their outputs, and reading each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Mapping, NamedTuple, Sequence

import numpy as np

from .boxes import Objects, from_centres, from_corners

_ROUNDING = 0.01
# A broken head may give every class to every box, which would take NMS minutes for an image. So
# beside each box's best class, which always counts, only this many others do.
_MOST_SECOND_CLASSES = 10_000
_LOWEST_LOGIT = -1e4


def are_scores(values: np.ndarray) -> bool:
    return bool(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all())


def sigmoid(logits: np.ndarray) -> np.ndarray:
    # By tanh, which cannot overflow.
    return np.asarray(0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2))


class Place(NamedTuple):
    """Some columns of an output that has a row for each box."""

    output: str
    start: int
    stop: int | None


@dataclass(frozen=True)
class Layout:
    """Where a detector's outputs hold what. `arrays` are always the outputs for one sample."""

    boxes: str  # the output with the boxes, and with every part that has no output of its own
    scores: str | None = None
    labels: str | None = None
    count: str | None = None  # the output with the number of rows that are no padding
    classes: int = 0  # how many have a score in each row, or 0 if a row names its class
    are_logits: bool = False

    name: ClassVar[str]
    is_dense: ClassVar[bool] = False  # whether it has every candidate, and so needs NMS
    is_transposed: ClassVar[bool] = False
    is_centred: ClassVar[bool] = False  # whether boxes are a centre and a size, or else corners
    is_in_fractions: ClassVar[bool] = False  # of the input, or else in its pixels
    has_objectness: ClassVar[bool] = False  # in the column before the scores
    has_no_object_class: ClassVar[bool] = False  # the last of a softmax
    box_column: ClassVar[int] = 0
    score_column: ClassVar[int] = 4
    label_column: ClassVar[int] = 5

    @property
    def box_place(self) -> Place:
        return Place(self.boxes, self.box_column, self.box_column + 4)

    @property
    def objectness_place(self) -> Place:
        return Place(self.boxes, self.score_column - 1, self.score_column)

    @property
    def score_place(self) -> Place:
        start = 0 if self.scores else self.score_column
        width = (self.classes or 1) + self.has_no_object_class
        return Place(self.scores or self.boxes, start, start + width)

    @property
    def label_place(self) -> Place:
        start = 0 if self.labels else self.label_column
        return Place(self.labels or self.boxes, start, start + 1)

    @property
    def extras_place(self) -> Place:
        """What follows the scores and the class, such as keypoints."""
        last = max(self.score_column, self.label_column)
        start = self.score_column + self.classes if self.classes else last + 1
        return Place(self.boxes, start, None)

    @property
    def outputs(self) -> list[str]:
        return [name for name in (self.boxes, self.scores, self.labels, self.count) if name]

    @property
    def no_score(self) -> float:
        """The value that stands for a score of 0."""
        return _LOWEST_LOGIT if self.are_logits else 0

    def at(self, arrays: Mapping[str, np.ndarray], place: Place) -> np.ndarray:
        """A view of these columns."""
        array = arrays[place.output]
        rows = array[:, None] if array.ndim == 1 else array.T if self.is_transposed else array
        return rows[:, place.start : place.stop]

    def boxes_in(self, arrays: Mapping[str, np.ndarray], rows: np.ndarray | slice) -> np.ndarray:
        """The left, top, width and height in these rows, in the layout's own unit."""
        convert = from_centres if self.is_centred else from_corners
        # An untrained cell's Exp may overflow, which is harmless unless the cell has a score.
        with np.errstate(invalid="ignore"):
            return convert(self.at(arrays, self.box_place)[rows])

    def scores_in(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each row's score for each class, or its only score."""
        scores = self.at(arrays, self.score_place)
        if self.count:
            scores = scores[: int(np.nan_to_num(arrays[self.count]).clip(0, len(scores)).item())]
        if self.has_objectness:
            with np.errstate(invalid="ignore"):
                return np.asarray(scores * self.at(arrays, self.objectness_place))
        return sigmoid(scores) if self.are_logits else scores

    def candidates(
        self, arrays: Mapping[str, np.ndarray], least_score: float, unit: Sequence[float]
    ) -> Objects:
        """Every class of every box above the least score. `unit` is a box's x and y in pixels."""
        scores = self.scores_in(arrays)
        rows, columns = np.nonzero(scores > least_score)
        labels = columns if self.classes else self.at(arrays, self.label_place)[rows, 0]
        boxes = self.boxes_in(arrays, rows) * np.tile(unit, 2)
        found = Objects(boxes, labels, scores[rows, columns], rows)
        is_finite = np.isfinite(boxes).all(axis=1) & np.isfinite(found.scores)
        return self._pruned(found.only(is_finite & (labels >= 0)), len(scores))

    def _pruned(self, found: Objects, box_count: int) -> Objects:
        if len(found.rows) <= _MOST_SECOND_CLASSES:
            return found
        order = np.argsort(-found.scores, kind="stable")
        _, firsts = np.unique(found.rows[order], return_index=True)
        seconds = np.delete(order, firsts)[:_MOST_SECOND_CLASSES]
        return found.only(np.union1d(order[firsts], seconds))

    def mark(self, marks: Mapping[str, np.ndarray], objects: Objects) -> None:
        """Set those of `marks`, which are shaped as the outputs, that these objects come from."""
        for place in (self.box_place, self.extras_place):
            self.at(marks, place)[objects.rows] = True
        if self.has_objectness:
            self.at(marks, self.objectness_place)[objects.rows] = True
        if self.count:
            marks[self.count][...] = True
        if self.classes:
            self.at(marks, self.score_place)[objects.rows, objects.labels] = True
        else:
            for place in (self.score_place, self.label_place):
                self.at(marks, place)[objects.rows] = True


class YoloV5(Layout):
    name = "yolov5"
    is_dense = is_centred = has_objectness = True
    score_column = 5


class YoloV8(Layout):
    name = "yolov8"
    is_dense = is_centred = is_transposed = True


class YoloV8Transposed(Layout):
    name = "yolov8_transposed"
    is_dense = is_centred = True


class BoxesScores(Layout):
    name = "boxes_scores"
    is_dense = True


class EndToEnd(Layout):
    name = "end_to_end"


class IndexedRows(Layout):
    name = "indexed_rows"
    box_column = 1
    score_column = 6


class LabelsBoxesScores(Layout):
    name = "labels_boxes_scores"


class RtDetr(Layout):
    name = "rtdetr"
    is_centred = is_in_fractions = True


class DetrSigmoid(Layout):
    name = "detr_sigmoid"
    is_centred = is_in_fractions = True

    def _pruned(self, found: Objects, box_count: int) -> Objects:
        # As many as there are queries, which is how these models are meant to be read.
        return found.best(box_count)


class DetrSoftmax(Layout):
    name = "detr_softmax"
    is_centred = is_in_fractions = has_no_object_class = True

    def scores_in(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """A query has a score only for its best class."""
        logits = self.at(arrays, self.score_place).astype(float)
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores = (powers / powers.sum(axis=1, keepdims=True))[:, :-1]
        return np.where(np.arange(self.classes) == scores.argmax(axis=1)[:, None], scores, 0)

    def mark(self, marks: Mapping[str, np.ndarray], objects: Objects) -> None:
        super().mark(marks, objects)
        marks[self.score_place.output][...] = True  # no logit of a softmax can be left out


LAYOUTS = {layout.name: layout for layout in Layout.__subclasses__()}
