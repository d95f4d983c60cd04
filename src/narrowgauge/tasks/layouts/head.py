"""What a detector's outputs show of their layout: one table, or an output for each part."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # the settings name the layouts, and must be quick to import
    from narrowgauge.evaluation.task import BatchOutputs

_LEAST_TABLE_WIDTH = 5


def named(arrays: Mapping[str, np.ndarray], pattern: str) -> str | None:
    """The array whose name fits, or else the only one."""
    fitting = [name for name in arrays if re.search(pattern, name, re.IGNORECASE)]
    names = fitting or list(arrays)
    return names[0] if len(names) == 1 else None


@dataclass(frozen=True)
class BoxParts:
    """The names of the outputs of a detector that has one for each part of its answer."""

    boxes: str = ""  # empty, as the others are, where there is none
    by_class: str = ""  # logits or scores
    labels: str = ""
    scores: str = ""  # or else they are the boxes' fifth column
    count: str = ""  # of the rows that are no padding


def is_count(array: np.ndarray) -> bool:
    return array.size == 1 and array.dtype.kind in "iu"


def _plugin_parts(arrays: Mapping[str, np.ndarray]) -> BoxParts | None:
    """TensorRT's NMS plugins give these in one order, whatever the outputs are called."""
    if len(arrays) != 4:
        return None
    count, boxes, scores, labels = arrays
    rows = arrays[scores].shape
    has_shapes = arrays[boxes].shape == (*rows, 4) and arrays[labels].shape == rows
    has_scores = arrays[scores].dtype.kind == "f" and not re.search("label|class|cls", scores, re.I)
    if is_count(arrays[count]) and has_shapes and has_scores:
        return BoxParts(boxes, labels=labels, scores=scores, count=count)
    return None


def _parts(arrays: Mapping[str, np.ndarray]) -> BoxParts:
    tables = {name: each for name, each in arrays.items() if each.ndim == 2}
    boxes = named({n: each for n, each in tables.items() if each.shape[1] in (4, 5)}, "box|dets")
    if boxes is None:
        return BoxParts()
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
        return BoxParts(boxes, labels=labels, scores=scores or "", count=named(counts, "") or "")
    wide = {name: each for name, each in tables.items() if name != boxes and len(each) == rows}
    by_class = named(wide, "logit|score|class|cls")
    return BoxParts(boxes, by_class) if by_class and width == 4 else BoxParts()


class Head:
    """A batch of a detector's outputs. `extras` columns, such as keypoints, follow its scores."""

    def __init__(
        self, outputs: "BatchOutputs", extras: int = 0, *, is_oriented: bool = False
    ) -> None:
        self.outputs = outputs
        self.extras = extras
        self.is_oriented = is_oriented  # whether its one extra is an angle
        self.class_count = len(outputs.class_names)  # 0 if the metadata names none
        self.first = {name: array[0] for name, array in outputs.by_name.items()}
        self.parts = _plugin_parts(self.first) or _parts(self.first)
        tables = [name for name, array in self.first.items() if array.ndim == 2]
        if outputs.main_name:
            tables = [name for name in tables if name == outputs.name_of_main()]
        is_one = len(tables) == 1 and max(self.first[tables[0]].shape) >= _LEAST_TABLE_WIDTH
        self.table_name = tables[0] if is_one else ""  # the output with all boxes and scores

    @property
    def table(self) -> np.ndarray:
        """The first sample's."""
        return np.asarray(self.first[self.table_name])
