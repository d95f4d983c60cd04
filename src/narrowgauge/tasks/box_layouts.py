"""The ways in which detectors lay out their outputs: telling them apart, and reading each."""

import re
from dataclasses import dataclass

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import class_names
from narrowgauge.evaluation.task import Arrays, BatchOutputs
from narrowgauge.tasks.boxes import Objects, from_centres, from_corners
from narrowgauge.tasks.scores import log_probabilities, sigmoid
from narrowgauge.tasks.settings import BoxLayout

# These have every candidate, and so need NMS.
DENSE = ("yolov5", "yolov8", "yolov8_transposed", "boxes_scores")
IN_ONE_OUTPUT = ("yolov5", "yolov8", "yolov8_transposed", "end_to_end", "indexed_rows", "rtdetr")
# Boxes that stay under this are in fractions of the input, and not in its pixels.
MOST_FRACTION = 1.5
_LEAST_TABLE_WIDTH = 5
_ROUNDING = 0.01


def are_scores(values: np.ndarray) -> bool:
    return bool(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all())


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _has_labels_column(rows: np.ndarray) -> bool:
    """Whether RT-DETR's rows end in a score and a class, and not in a score for each class."""
    return rows.shape[1] == 6 and _are_whole(rows[:, 5])


def _are_corners(boxes: np.ndarray) -> bool:
    return bool((boxes[:, 2:] >= boxes[:, :2]).all())


def _named(arrays: Arrays, pattern: str) -> str | None:
    """The array whose name fits, or else the only one."""
    fitting = [name for name in arrays if re.search(pattern, name, re.IGNORECASE)]
    names = fitting or list(arrays)
    return names[0] if len(names) == 1 else None


@dataclass(frozen=True)
class BoxParts:
    """The names of the outputs of a detector that has one for each part of its answer."""

    boxes: str
    by_class: str | None = None  # logits or scores
    labels: str | None = None
    scores: str | None = None  # or else they are the boxes' fifth column
    count: str | None = None  # of the rows that are no padding


def _parts(arrays: Arrays) -> BoxParts | None:
    tables = {name: each for name, each in arrays.items() if each.ndim == 2}
    boxes = _named({n: each for n, each in tables.items() if each.shape[1] in (4, 5)}, "box|dets")
    if boxes is None:
        return None
    rows, width = arrays[boxes].shape
    others = {name: each for name, each in arrays.items() if name != boxes}
    counts = {n: each for n, each in others.items() if re.search("num|count", n, re.IGNORECASE)}
    columns = {
        name: each
        for name, each in others.items()
        if each.shape in ((rows,), (rows, 1)) and name not in counts
    }
    whole = {name: each for name, each in columns.items() if each.dtype.kind in "iu"}
    labels = _named(whole or columns, "label|class|cls")
    scores = _named({n: each for n, each in columns.items() if n != labels}, "score|conf")
    if labels and (scores or width == 5):
        return BoxParts(boxes, labels=labels, scores=scores, count=_named(counts, ""))
    wide = {name: each for name, each in tables.items() if name != boxes and len(each) == rows}
    by_class = _named(wide, "logit|score|class|cls")
    return BoxParts(boxes, by_class) if by_class and width == 4 else None


class BoxReader:
    """Reads the objects in a batch of outputs. `extras` columns may follow each one's scores."""

    def __init__(self, outputs: BatchOutputs, extras: int = 0) -> None:
        self._outputs = outputs
        self._extras = extras
        self._first = self._of_sample(0)
        self.parts = _parts(self._first)
        self._class_count = len(class_names(outputs.metadata))

    def _of_sample(self, index: int) -> Arrays:
        return {name: array[index] for name, array in self._outputs.by_name.items()}

    def table_name(self) -> str | None:
        if self._outputs.main_name:
            self._outputs.main()  # which refuses a name that the model does not have
            return self._outputs.main_name
        tables = [name for name, array in self._first.items() if array.ndim == 2]
        return tables[0] if len(tables) == 1 else None

    def table(self) -> np.ndarray | None:
        """The first sample's one output with all of its boxes and scores, if it has one."""
        name = self.table_name()
        table = self._first[name] if name else None
        is_table = table is not None and table.ndim == 2 and max(table.shape) >= _LEAST_TABLE_WIDTH
        return table if is_table else None

    def guess(self) -> BoxLayout | None:
        """The layout that the shapes, the graph and the values point to."""
        if self.parts and self._outputs.main_name in (None, *vars(self.parts).values()):
            return self._guess_for_parts(self.parts)
        table = self.table()
        return None if table is None else self._guess_for_table(table)

    def _guess_for_parts(self, parts: BoxParts) -> BoxLayout:
        if parts.by_class is None:
            return "labels_boxes_scores"
        if np.abs(self._first[parts.boxes]).max(initial=0) > MOST_FRACTION:
            return "boxes_scores"
        # DETR's last class is "no object", which most queries give. Its successors have none.
        means = self._first[parts.by_class].mean(axis=0)
        shares = sigmoid(self._first[parts.by_class][:, -1])
        has_no_object = len(means) > 1 and means.argmax() == len(means) - 1 and shares.mean() > 0.5
        return "detr_softmax" if has_no_object else "detr_sigmoid"

    def _guess_for_table(self, table: np.ndarray) -> BoxLayout:
        rows, width = table.shape
        facts = self._outputs.facts
        name = self.table_name()
        if name in facts.rows and width == 7 and not table[:, 0].any():
            return "indexed_rows"
        is_selected = name in facts.selected or facts.metadata.get("end2end") == "True"
        has_corners = width >= 6 and _are_corners(table[:, :4])
        if is_selected and not has_corners and np.abs(table[:, :4]).max(initial=0) <= MOST_FRACTION:
            return "rtdetr"
        is_final = is_selected or (has_corners and width == 6 + self._extras)
        if is_final and width >= 6 and _are_whole(table[:, 5]):
            return "end_to_end"
        yolov8_width = 4 + self._class_count + self._extras
        if self._class_count and rows != yolov8_width and width == yolov8_width:
            return "yolov8_transposed"
        if self._class_count and rows == yolov8_width:
            return "yolov8"
        return "yolov5" if rows > width else "yolov8"  # there are more boxes than classes

    def settled(self, layout: BoxLayout) -> BoxLayout:
        """The layout to read by, unless the outputs cannot be in it."""
        guessed = self.guess()
        chosen = guessed if layout == "auto" else layout
        if chosen is None or not self._can_read(chosen):
            if len(self._first) > 1 and not self._outputs.main_name:
                remedy = f"model.output is not set. Set it to one of: {', '.join(self._first)}"
            else:
                remedy = "Set model.output and detection.layout"
            raise NarrowgaugeError(
                f"The model gives {self._outputs.shapes_text()} for one image, which is "
                f"{'no layout of a detector' if layout == 'auto' else f'not {layout}'}. YOLOv5 has "
                f"(boxes, 5 + classes), and YOLOv8 (4 + classes, boxes). {remedy}; or use "
                "task=outputs to compare raw outputs."
            )
        if guessed and chosen != guessed and not self.is_plausible(chosen):
            raise NarrowgaugeError(
                f"detection.layout is {layout}, and read so, {self._outputs.shapes_text()} has "
                f"scores beyond 0 to 1, or classes that are no whole numbers. It looks like "
                f"{guessed}: set detection.layout={guessed}."
            )
        return chosen

    def _can_read(self, layout: BoxLayout) -> bool:
        if layout not in IN_ONE_OUTPUT:
            has_labels = self.parts is not None and self.parts.labels is not None
            return self.parts is not None and has_labels == (layout == "labels_boxes_scores")
        if (table := self.table()) is None:
            return False
        least = {"yolov5": 6, "end_to_end": 6, "indexed_rows": 7}.get(layout, 5)
        return bool(table.shape[0 if layout == "yolov8" else 1] >= least + self._extras)

    def is_plausible(self, layout: BoxLayout) -> bool:
        """Whether the first sample, read so, has scores from 0 to 1 and whole classes."""
        if not self._can_read(layout):
            return False
        objects = self.objects(0, layout, least_score=-np.inf)
        return are_scores(objects.scores) and _are_whole(objects.labels)

    def class_count(self, layout: BoxLayout) -> int | None:
        """How many classes a DETR has logits for."""
        return self.score_count(layout) if layout.startswith("detr") else None

    def score_count(self, layout: BoxLayout) -> int:
        """How many classes the outputs have a score for, or 0 if each row just names its class."""
        if layout not in IN_ONE_OUTPUT:
            assert self.parts is not None
            by_class = self.parts.by_class
            return self._first[by_class].shape[1] - (layout == "detr_softmax") if by_class else 0
        table = self.table()
        assert table is not None
        rows = table.T if layout == "yolov8" else table
        if layout in ("end_to_end", "indexed_rows") or (
            layout == "rtdetr" and _has_labels_column(rows)
        ):
            return 0
        start, stop = self.score_columns(layout, rows.shape[1])
        return stop - start

    def objects(self, index: int, layout: BoxLayout, least_score: float) -> Objects:
        """One sample's candidates, with their boxes in pixels of the input."""
        arrays = self._of_sample(index)
        if layout in IN_ONE_OUTPUT:
            return self._from_table(arrays[self.table_name() or ""], layout, least_score)
        assert self.parts is not None
        parts = self.parts
        boxes = arrays[parts.boxes]
        no_extras = np.empty((len(boxes), 0))
        if parts.by_class is None:
            scores = arrays[parts.scores].ravel() if parts.scores else boxes[:, 4]
            corners = boxes[:, :4] * self._pixels_per_unit(index)
            found = Objects(
                from_corners(corners), arrays[parts.labels or ""].ravel(), scores, no_extras
            )
            count = int(arrays[parts.count].item()) if parts.count else len(boxes)
            return found.only(np.arange(count))
        values = arrays[parts.by_class]
        if layout == "boxes_scores":
            return Objects.of_each_class(from_corners(boxes), values, no_extras, least_score)
        boxes = from_centres(boxes) * np.tile(self._outputs.input_size, 2)
        if layout == "detr_softmax":
            scores = np.exp(log_probabilities(values, probabilities=False))[:, :-1]
            return Objects(boxes, scores.argmax(axis=1), scores.max(axis=1), no_extras)
        scores = values if are_scores(values) else sigmoid(values)
        found = Objects.of_each_class(boxes, scores, no_extras, least_score)
        # As many as there are queries, which is what these models are evaluated with.
        return found.only(np.argsort(-found.scores, kind="stable")[: len(boxes)])

    def _pixels_per_unit(self, index: int) -> np.ndarray:
        """A model that is told the image's original size scales its boxes by that."""
        outputs = self._outputs
        for name, array in outputs.inputs.items():
            fill = outputs.manifest.other_inputs.get(name, {}).get("fill")
            is_size = fill in ("width_height", "height_width") or "size" in name.lower()
            if is_size and array[index].size == 2:
                told = array[index].ravel()[:: -1 if fill == "height_width" else 1]
                return np.tile(np.divide(outputs.input_size, np.maximum(told, 1)), 2)
        return np.ones(4)

    def score_columns(self, layout: BoxLayout, width: int) -> tuple[int, int]:
        """Where the classes' scores start and stop, in a row of this width."""
        start = 5 if layout == "yolov5" else 4
        stop = width - self._extras
        if self._class_count and not self._extras:  # a pose or mask model, read for its boxes
            stop = min(stop, start + self._class_count)
        return start, stop

    def _from_table(self, table: np.ndarray, layout: BoxLayout, least_score: float) -> Objects:
        rows = table.T if layout == "yolov8" else table
        if layout == "end_to_end":
            return Objects(from_corners(rows[:, :4]), rows[:, 5], rows[:, 4], rows[:, 6:])
        if layout == "indexed_rows":
            return Objects(from_corners(rows[:, 1:5]), rows[:, 5], rows[:, 6], rows[:, 7:])
        boxes = from_centres(rows[:, :4])
        if layout == "rtdetr":
            boxes *= np.tile(self._outputs.input_size, 2)
            if _has_labels_column(rows):
                return Objects(boxes, rows[:, 5], rows[:, 4], rows[:, 6:])
        start, stop = self.score_columns(layout, rows.shape[1])
        scores = rows[:, start:stop] * rows[:, 4:5] if layout == "yolov5" else rows[:, start:stop]
        return Objects.of_each_class(boxes, scores, rows[:, stop:], least_score)
