"""Telling which layout a detector's outputs are in."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import class_names
from narrowgauge.evaluation.task import Arrays, BatchOutputs
from narrowgauge.runner.readings import box_layouts as layouts
from narrowgauge.runner.readings.box_layouts import LAYOUTS, Layout, are_scores, sigmoid
from narrowgauge.tasks.settings import BoxLayout

DENSE = tuple(name for name, kind in LAYOUTS.items() if kind.is_dense)
_WITH_CLASS_SCORES = (layouts.BoxesScores, layouts.DetrSigmoid, layouts.DetrSoftmax)
# Boxes that stay under this are in fractions of the input, and not in its pixels.
MOST_FRACTION = 1.5
_LEAST_TABLE_WIDTH = 5


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _are_corners(boxes: np.ndarray) -> bool:
    return bool((boxes[:, 2:] >= boxes[:, :2]).all())


def named(arrays: Arrays, pattern: str) -> str | None:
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
    boxes = named({n: each for n, each in tables.items() if each.shape[1] in (4, 5)}, "box|dets")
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
    labels = named(whole or columns, "label|class|cls")
    scores = named({n: each for n, each in columns.items() if n != labels}, "score|conf")
    if labels and (scores or width == 5):
        return BoxParts(boxes, labels=labels, scores=scores, count=named(counts, ""))
    wide = {name: each for name, each in tables.items() if name != boxes and len(each) == rows}
    by_class = named(wide, "logit|score|class|cls")
    return BoxParts(boxes, by_class) if by_class and width == 4 else None


class BoxReader:
    """Finds the layout of a batch of outputs. `extras` columns may follow each row's scores."""

    def __init__(self, outputs: BatchOutputs, extras: int = 0) -> None:
        self._outputs = outputs
        self._extras = extras
        self.first = {name: array[0] for name, array in outputs.by_name.items()}
        self.parts = _parts(self.first)
        self._class_count = len(class_names(outputs.metadata))

    def table_name(self) -> str | None:
        if self._outputs.main_name:
            self._outputs.main()  # which refuses a name that the model does not have
            return self._outputs.main_name
        tables = [name for name, array in self.first.items() if array.ndim == 2]
        return tables[0] if len(tables) == 1 else None

    def table(self) -> np.ndarray | None:
        """The first sample's one output with all of its boxes and scores, if it has one."""
        name = self.table_name()
        table = self.first[name] if name else None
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
        if np.abs(self.first[parts.boxes]).max(initial=0) > MOST_FRACTION:
            return "boxes_scores"
        # DETR's last class is "no object", which most queries give. Its successors have none.
        means = self.first[parts.by_class].mean(axis=0)
        shares = sigmoid(self.first[parts.by_class][:, -1])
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

    def settled(self, name: BoxLayout) -> Layout:
        """The layout to read by, unless the outputs cannot be in it."""
        guessed = self.guess()
        layout = self.layout(guessed if name == "auto" else name)
        if layout is None:
            if len(self.first) > 1 and not self._outputs.main_name:
                remedy = f"model.output is not set. Set it to one of: {', '.join(self.first)}"
            else:
                remedy = "Set model.output and detection.layout"
            raise NarrowgaugeError(
                f"The model gives {self._outputs.shapes_text()} for one image, which is "
                f"{'no layout of a detector' if name == 'auto' else f'not {name}'}. YOLOv5 has "
                f"(boxes, 5 + classes), and YOLOv8 (4 + classes, boxes). {remedy}; or use "
                "task=outputs to compare raw outputs."
            )
        if guessed and layout.name != guessed and not self.is_plausible(layout):
            raise NarrowgaugeError(
                f"detection.layout is {name}, and read so, {self._outputs.shapes_text()} has "
                f"scores beyond 0 to 1, or classes that are no whole numbers. It looks like "
                f"{guessed}: set detection.layout={guessed}."
            )
        return layout

    def is_plausible(self, layout: Layout) -> bool:
        """Whether the first sample, read so, has scores from 0 to 1 and whole classes."""
        if not layout.classes and not _are_whole(layout.at(self.first, layout.label_place)):
            return False
        return are_scores(layout.scores_in(self.first))

    def layout(self, name: BoxLayout | None) -> Layout | None:
        """The layout of this name with the places of its parts, if the shapes allow it."""
        if name is None:
            return None
        kind = LAYOUTS[name]
        if kind is layouts.LabelsBoxesScores or kind in _WITH_CLASS_SCORES:
            return self._in_parts(kind)
        return self._in_table(kind)

    def _in_parts(self, kind: type[Layout]) -> Layout | None:
        parts = self.parts
        if parts is None or self._extras or bool(parts.by_class) != (kind in _WITH_CLASS_SCORES):
            return None
        if parts.by_class is None:
            return kind(parts.boxes, parts.scores, parts.labels, parts.count)
        scores = self._outputs.by_name[parts.by_class]
        classes = scores.shape[2] - kind.has_no_object_class
        are_logits = kind is layouts.DetrSigmoid and not are_scores(scores)
        return kind(parts.boxes, parts.by_class, classes=classes, are_logits=are_logits)

    def _in_table(self, kind: type[Layout]) -> Layout | None:
        name = self.table_name()
        table = self.table()
        if name is None or table is None:
            return None
        rows = table.T if kind.is_transposed else table
        width = rows.shape[1] - self._extras
        # RT-DETR's rows end in a score and a class, or in a score for each class.
        has_class = kind is layouts.RtDetr and rows.shape[1] == 6 and _are_whole(rows[:, 5])
        if has_class or kind in (layouts.EndToEnd, layouts.IndexedRows):
            return kind(name) if width > max(kind.score_column, kind.label_column) else None
        classes = width - kind.score_column
        if self._class_count and not self._extras:  # a pose or mask model, read for its boxes
            classes = min(classes, self._class_count)
        return kind(name, classes=classes) if classes > 0 else None


def size_inputs(outputs: BatchOutputs, layout: Layout) -> dict[str, Any]:
    """The fields of a reading that say which inputs give the size that boxes are measured in."""
    fields: dict[str, Any] = {}
    for name, array in reversed(list(outputs.inputs.items())):  # so that the first one wins
        for axis in (1, 2):
            if array.ndim == 4 and array.shape[axis : axis + 2] == outputs.input_size[::-1]:
                fields |= {"image": name, "height_axis": axis}
        # A model that is told the image's original size scales its final boxes by that.
        fill = outputs.manifest.other_inputs.get(name, {}).get("fill")
        is_size = fill in ("width_height", "height_width") or "size" in name.lower()
        if isinstance(layout, layouts.LabelsBoxesScores) and is_size and array[0].size == 2:
            fields |= {"told_size": name, "is_told_height_first": fill == "height_width"}
    return fields
