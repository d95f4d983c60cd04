"""Masks and keypoints as the parsers of DeepStream-Yolo-Seg and DeepStream-Yolo-Pose read them.

nvinfer needs outputs of a fixed size, and does no NMS for either.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, dimensions

MOST_MASKS = 100
CANDIDATES = 1000
# The side of an object's mask, which DeepStream stretches over its box.
MASK_SIDE = 64
# Each round settles a further link in any chain of boxes that suppress one another.
_NMS_ROUNDS = 8
_LAST = 2  # the axis along a row
_Operand = ir.Value | np.ndarray | float


class OutlineRows:
    """Adds the nodes to a graph whose one output is the rows that `BoxRows` made.

    `table` is the model's own output, in which `extras` columns follow each candidate's scores.
    """

    def __init__(
        self,
        editor: Editor,
        table: ir.Value,
        is_transposed: bool,
        extras: int,
        input_size: tuple[int, int],
    ) -> None:
        self._editor = editor
        self._size = input_size  # width and height
        self._extras = extras
        (self._rows,) = editor.graph.outputs
        self._count = dimensions(self._rows)[1] or 0
        table = self._turned(table) if is_transposed else table
        self._extra_columns = self._floats(self._columns(table, -extras, np.iinfo(np.int32).max))

    def _node(self, op_type: str, *inputs: _Operand, **attributes: Any) -> ir.Value:
        editor = self._editor
        arrays = (np.array(x, np.float32) if isinstance(x, int | float) else x for x in inputs)
        values = [
            x if isinstance(x, ir.Value) else editor.constant("outline_operand", x) for x in arrays
        ]
        dtype = ir.DataType.BOOL if op_type == "Greater" else ir.DataType.FLOAT
        output = editor.node(op_type, f"outline_{op_type}", values, dtype, attributes)
        output.shape = None
        return output

    def _floats(self, value: ir.Value) -> ir.Value:
        return self._node("Cast", value, to=int(ir.DataType.FLOAT))

    def _above(self, value: _Operand, limit: _Operand) -> ir.Value:
        return self._floats(self._node("Greater", value, limit))

    def _columns(self, rows: ir.Value, start: int, stop: int) -> ir.Value:
        return self._node("Slice", rows, *np.array([[start], [stop], [_LAST]]))

    def _shaped(self, value: ir.Value, *shape: int) -> ir.Value:
        return self._node("Reshape", value, np.array([0, *shape]))

    def _turned(self, rows: ir.Value) -> ir.Value:
        return self._node("Transpose", rows, perm=[0, 2, 1])

    def _on_the_input(self, rows: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Corners and scores. The parsers leave a box under a pixel half made, so it scores 0."""
        corners = self._node("Relu", self._columns(rows, 0, 4))
        corners = self._node("Min", corners, np.tile(self._size, 2).astype(np.float32))
        left, top, right, bottom = (self._columns(corners, at, at + 1) for at in range(4))
        least = self._node("Min", self._node("Sub", right, left), self._node("Sub", bottom, top))
        return corners, self._node("Mul", self._columns(rows, 4, 5), self._above(least, 1))

    def _best(self, scores: ir.Value, count: int, *tables: ir.Value) -> list[ir.Value]:
        """The highest scores, and those rows of each table."""
        best = self._node("TopK", scores, np.array([count]), axis=1)
        node = best.producer()
        assert node is not None
        node.resize_outputs(2)
        places = node.outputs[1]
        places.name = self._editor.fresh("outline_places")
        return [best, *(self._node("GatherND", each, places, batch_dims=1) for each in tables)]

    def _survivors(self, rows: ir.Value, count: int, limit: float) -> ir.Value:
        """NMS within each class, for rows with the best first: 1 for a row that stays, else 0."""
        columns = [self._columns(rows, at, at + 1) for at in range(6)]
        left, top, right, bottom, _, label = columns

        def pairs(op_type: str, column: ir.Value) -> ir.Value:
            return self._node(op_type, column, self._turned(column))

        sides = ((left, right), (top, bottom))
        spans = (self._node("Sub", pairs("Min", end), pairs("Max", start)) for start, end in sides)
        shared = self._node("Mul", *(self._node("Relu", span) for span in spans))
        area = self._node("Mul", *(self._node("Sub", end, start) for start, end in sides))
        allowed = self._node("Mul", self._node("Sub", pairs("Add", area), shared), limit)
        # Another class is at least 1 away, which makes this 0.
        same = self._node("Relu", self._node("Sub", 1, self._node("Abs", pairs("Sub", label))))
        places = np.arange(count, dtype=np.float32)
        is_later = self._above(places, places[:, None])
        covers = self._node("Mul", self._node("Mul", self._above(shared, allowed), same), is_later)
        stays = self._node("Add", self._node("Mul", self._turned(label), 0), 1)
        for _ in range(_NMS_ROUNDS):
            stays = self._node("Relu", self._node("Sub", 1, self._node("MatMul", stays, covers)))
        return self._turned(stays)

    def _sampler(self, corners: ir.Value, axis: int, cells: int) -> ir.Value:
        """The bilinear weights of the prototypes' cells along one axis, for each mask's pixels."""
        start, end = (self._columns(corners, at, at + 1) for at in (axis, axis + 2))
        shares = (np.arange(MASK_SIDE, dtype=np.float32) + 0.5) / MASK_SIDE
        pixels = self._node("Add", start, self._node("Mul", self._node("Sub", end, start), shares))
        places = self._node("Sub", self._node("Mul", pixels, cells / self._size[axis]), 0.5)
        places = self._shaped(self._node("Clip", places, 0, cells - 1), 0, MASK_SIDE, 1)
        away = self._node("Abs", self._node("Sub", places, np.arange(cells, dtype=np.float32)))
        return self._node("Relu", self._node("Sub", 1, away))

    def _replace_outputs(self, **outputs: tuple[ir.Value, list[int]]) -> None:
        graph = self._editor.graph
        assert self._rows.shape is not None
        graph.outputs.clear()
        for name, (value, shape) in outputs.items():
            output = self._shaped(value, *shape)
            output.name = self._editor.fresh(f"{name}_for_deepstream")
            output.shape = ir.Shape([self._rows.shape[0], *shape])
            graph.outputs.append(output)

    def as_keypoints(self, width: int) -> None:
        """Rows of corners, a score, and the x, y and visibility of each keypoint."""
        count = self._extras // width
        points = self._shaped(self._extra_columns, 0, count, width)
        if width == 2:
            points = self._node("Pad", points, np.array([0] * 7 + [1]), 1)
        parts = (self._columns(self._rows, 0, 4), self._on_the_input(self._rows)[1])
        rows = self._node("Concat", *parts, self._shaped(points, 0, -1), axis=_LAST)
        self._replace_outputs(keypoints=(rows, [self._count, 5 + 3 * count]))

    def as_masks(
        self,
        prototypes: ir.Value,
        is_channels_last: bool,
        cells: tuple[int, ...],
        nms_iou: float | None,
    ) -> None:
        """Corners, scores, classes and masks. `cells` has the prototypes' height and width."""
        prototypes = self._floats(prototypes)
        if is_channels_last:
            prototypes = self._node("Transpose", prototypes, perm=[0, 3, 1, 2])
        height, width = cells
        tables = [self._rows, self._extra_columns]
        scores = self._on_the_input(self._rows)[1]
        if nms_iou is not None:
            count = min(CANDIDATES, self._count)
            scores, *tables = self._best(scores, count, *tables)
            scores = self._node("Mul", scores, self._survivors(tables[0], count, nms_iou))
        count = min(MOST_MASKS, self._count)
        scores, rows, coefficients = self._best(scores, count, *tables)
        corners = self._on_the_input(rows)[0]
        logits = self._node("MatMul", coefficients, self._shaped(prototypes, self._extras, -1))
        logits = self._shaped(logits, count, height, width)
        logits = self._node("MatMul", self._sampler(corners, 1, height), logits)
        across = self._node("Transpose", self._sampler(corners, 0, width), perm=[0, 1, 3, 2])
        masks = self._node("Sigmoid", self._node("MatMul", logits, across))
        self._replace_outputs(
            boxes=(corners, [count, 4]),
            scores=(scores, [count, 1]),
            classes=(self._columns(rows, 5, 6), [count, 1]),
            masks=(masks, [count, MASK_SIDE, MASK_SIDE]),
        )
