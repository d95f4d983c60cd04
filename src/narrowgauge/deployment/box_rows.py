"""A detector's outputs as the one tensor that DeepStream-Yolo's parser reads.

That is (batch, boxes, 6) floats: left, top, right and bottom in pixels of the input, a score, and a
class. So each box keeps only its best class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor
from narrowgauge.evaluation.task import BatchOutputs
from narrowgauge.tasks.box_layouts import IN_ONE_OUTPUT, BoxReader, are_scores
from narrowgauge.tasks.settings import BoxLayout

_LAST = 2  # the axis along a row
_Row = tuple[ir.Value, ir.Value, ir.Value]  # corners, score and class


def has_fixed_rows(outputs: BatchOutputs) -> bool:
    parts = BoxReader(outputs).parts
    return not (outputs.facts.data_sized or (parts and parts.count))


class BoxRows:
    """Adds the nodes to a graph. `outputs` are that graph's for a sample."""

    def __init__(self, editor: Editor, outputs: BatchOutputs, extras: int) -> None:
        self._editor = editor
        self._outputs = outputs
        self._reader = BoxReader(outputs, extras)
        self._pixels = np.tile(outputs.input_size, 2).astype(np.float32)

    def _node(self, op_type: str, *inputs: ir.Value | np.ndarray, **attributes: Any) -> ir.Value:
        editor = self._editor
        values = [
            each if isinstance(each, ir.Value) else editor.constant("rows_operand", each)
            for each in inputs
        ]
        output = editor.node(op_type, f"rows_{op_type}", values, ir.DataType.FLOAT, attributes)
        output.shape = None
        return output

    def _floats(self, value: ir.Value) -> ir.Value:
        return self._node("Cast", value, to=int(ir.DataType.FLOAT))

    def _output(self, name: str | None) -> ir.Value:
        """One of the graph's outputs, as floats of (batch, rows, columns)."""
        value = self._floats(next(v for v in self._editor.graph.outputs if v.name == name))
        is_column = self._outputs.by_name[name or ""].ndim == 2
        return self._node("Unsqueeze", value, np.array([_LAST])) if is_column else value

    def _columns(self, rows: ir.Value, start: int, stop: int) -> ir.Value:
        return self._node("Slice", rows, *np.array([[start], [stop], [_LAST]]))

    def _joined(self, parts: Sequence[ir.Value]) -> ir.Value:
        return self._node("Concat", *parts, axis=_LAST)

    def _corners(self, rows: ir.Value) -> ir.Value:
        """From rows that start with a centre and a size."""
        centre = self._columns(rows, 0, 2)
        half = self._node("Mul", self._columns(rows, 2, 4), np.array(0.5, np.float32))
        return self._joined([self._node(each, centre, half) for each in ("Sub", "Add")])

    def _best(self, scores: ir.Value, start: int, stop: int) -> tuple[ir.Value, ir.Value]:
        """The highest of these columns, and its place among them."""
        editor = self._editor
        best = self._node("TopK", self._columns(scores, start, stop), np.array([1]), axis=_LAST)
        node = best.producer()
        assert node is not None
        node.resize_outputs(2)
        node.outputs[1].name = editor.fresh("rows_class")
        return best, self._floats(node.outputs[1])

    def _from_table(self, layout: BoxLayout) -> _Row:
        rows = self._output(self._reader.table_name())
        table = self._reader.table()
        assert table is not None
        if layout == "yolov8":
            rows = self._node("Transpose", rows, perm=[0, 2, 1])
            table = table.T
        boxes = self._columns(rows, 0, 4) if layout == "end_to_end" else self._corners(rows)
        if layout == "rtdetr":
            boxes = self._node("Mul", boxes, self._pixels)
        if not self._reader.score_count(layout):
            return boxes, self._columns(rows, 4, 5), self._columns(rows, 5, 6)
        score, label = self._best(rows, *self._reader.score_columns(layout, table.shape[1]))
        if layout == "yolov5":
            score = self._node("Mul", score, self._columns(rows, 4, 5))
        return boxes, score, label

    def _from_parts(self, layout: BoxLayout) -> _Row:
        parts = self._reader.parts
        assert parts is not None
        boxes = self._output(parts.boxes)
        if parts.by_class is None:
            score = self._output(parts.scores) if parts.scores else self._columns(boxes, 4, 5)
            return self._columns(boxes, 0, 4), score, self._output(parts.labels)
        scores = self._output(parts.by_class)
        seen = self._outputs.by_name[parts.by_class]
        if layout == "detr_softmax":
            scores = self._node("Softmax", scores, axis=_LAST)
        elif layout == "detr_sigmoid" and not are_scores(seen):
            scores = self._node("Sigmoid", scores)
        if layout != "boxes_scores":
            boxes = self._node("Mul", self._corners(boxes), self._pixels)
        return boxes, *self._best(scores, 0, self._reader.score_count(layout))

    def replace_outputs(self, layout: BoxLayout) -> None:
        read = self._from_table if layout in IN_ONE_OUTPUT else self._from_parts
        boxes, score, label = read(layout)
        # The parser looks up a threshold by each row's class, so a padding of -1 must not reach it.
        rows = self._joined([boxes, score, self._node("Relu", label)])
        rows.name = self._editor.fresh("boxes_for_deepstream")
        graph = self._editor.graph
        first = graph.inputs[0].shape
        assert first is not None
        table = self._reader.table() if layout in IN_ONE_OUTPUT else None
        if table is None:
            assert self._reader.parts is not None
            table = self._outputs.by_name[self._reader.parts.boxes][0]
        rows.shape = ir.Shape([first[0], table.shape[layout == "yolov8"], 6])
        graph.outputs.clear()
        graph.outputs.append(rows)
