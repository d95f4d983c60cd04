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
from narrowgauge.runner.readings.box_layouts import Layout, Place
from narrowgauge.tasks.box_layouts import BoxReader
from narrowgauge.tasks.settings import BoxLayout

_LAST = 2  # the axis along a row


def has_fixed_rows(outputs: BatchOutputs) -> bool:
    parts = BoxReader(outputs).parts
    return not (outputs.facts.data_sized or (parts and parts.count))


class BoxRows:
    """Adds the nodes to a graph. `outputs` are that graph's for a sample."""

    def __init__(self, editor: Editor, outputs: BatchOutputs, extras: int) -> None:
        self._editor = editor
        self._outputs = outputs
        self._reader = BoxReader(outputs, extras)
        self._tables: dict[str, ir.Value] = {}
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

    def _at(self, layout: Layout, place: Place) -> ir.Value:
        """Some columns of one of the graph's outputs, as floats of (batch, rows, columns)."""
        if place.output not in self._tables:
            outputs = self._editor.graph.outputs
            table = self._floats(next(each for each in outputs if each.name == place.output))
            if self._outputs.by_name[place.output].ndim == 2:
                table = self._node("Unsqueeze", table, np.array([_LAST]))
            elif layout.is_transposed:
                table = self._node("Transpose", table, perm=[0, 2, 1])
            self._tables[place.output] = table
        assert place.stop is not None
        return self._columns(self._tables[place.output], place.start, place.stop)

    def _columns(self, rows: ir.Value, start: int, stop: int) -> ir.Value:
        return self._node("Slice", rows, *np.array([[start], [stop], [_LAST]]))

    def _joined(self, parts: Sequence[ir.Value]) -> ir.Value:
        return self._node("Concat", *parts, axis=_LAST)

    def _corners(self, rows: ir.Value) -> ir.Value:
        """From rows that start with a centre and a size."""
        centre = self._columns(rows, 0, 2)
        half = self._node("Mul", self._columns(rows, 2, 4), np.array(0.5, np.float32))
        return self._joined([self._node(each, centre, half) for each in ("Sub", "Add")])

    def _best(self, scores: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The highest of each row, and its place."""
        editor = self._editor
        best = self._node("TopK", scores, np.array([1]), axis=_LAST)
        node = best.producer()
        assert node is not None
        node.resize_outputs(2)
        node.outputs[1].name = editor.fresh("rows_class")
        return best, self._floats(node.outputs[1])

    def _score_and_label(self, layout: Layout) -> tuple[ir.Value, ir.Value]:
        scores = self._at(layout, layout.score_place)
        if not layout.classes:
            return scores, self._at(layout, layout.label_place)
        if layout.has_no_object_class:
            scores = self._columns(self._node("Softmax", scores, axis=_LAST), 0, layout.classes)
        score, label = self._best(scores)
        if layout.are_logits:
            score = self._node("Sigmoid", score)
        if layout.has_objectness:
            score = self._node("Mul", score, self._at(layout, layout.objectness_place))
        return score, label

    def replace_outputs(self, name: BoxLayout) -> None:
        layout = self._reader.settled(name)
        boxes = self._at(layout, layout.box_place)
        if layout.is_centred:
            boxes = self._corners(boxes)
        if layout.is_in_fractions:
            boxes = self._node("Mul", boxes, self._pixels)
        score, label = self._score_and_label(layout)
        # The parser looks up a threshold by each row's class, so a padding of -1 must not reach it.
        rows = self._joined([boxes, score, self._node("Relu", label)])
        rows.name = self._editor.fresh("boxes_for_deepstream")
        graph = self._editor.graph
        first = graph.inputs[0].shape
        assert first is not None
        rows.shape = ir.Shape([first[0], len(layout.at(self._reader.first, layout.box_place)), 6])
        graph.outputs.clear()
        graph.outputs.append(rows)
