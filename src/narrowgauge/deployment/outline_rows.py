"""Masks and keypoints as the parsers of DeepStream-Yolo-Seg and DeepStream-Yolo-Pose read them.

nvinfer needs outputs of a fixed size, and does no NMS for either.
"""

import numpy as np
import onnx_ir as ir

from narrowgauge.deployment.box_rows import LAST, BoxRows, NodeInput
from narrowgauge.runner.readings.formulas import EXTRAS
from narrowgauge.tasks.instance_segmentation import MaskPlanes

MOST_MASKS = 100
CANDIDATES = 1000
# The side of an object's mask, which DeepStream stretches over its box.
MASK_SIDE = 64
# Each round settles a further link in any chain of boxes that suppress one another.
_NMS_ROUNDS = 8


class OutlineRows(BoxRows):
    def _above(self, value: NodeInput, limit: NodeInput) -> ir.Value:
        return self._floats(self._node("Greater", value, limit))

    def _on_the_input(self, rows: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Corners and scores. The parsers leave a box under a pixel half made, so it scores 0."""
        corners = self._node("Relu", self._columns(rows, 0, 4))
        corners = self._node("Min", corners, np.tile(self._size, 2).astype(np.float32))
        left, top, right, bottom = (self._columns(corners, at, at + 1) for at in range(4))
        least = self._node("Min", self._node("Sub", right, left), self._node("Sub", bottom, top))
        return corners, self._node("Mul", self._columns(rows, 4, 5), self._above(least, 1))

    def _best(self, scores: ir.Value, count: int, *tables: ir.Value) -> list[ir.Value]:
        """The highest scores, and those rows of each table."""
        best, places = self._highest(scores, count, axis=1)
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

    def as_keypoints(self, count: int, width: int) -> None:
        """Rows of corners, a score, and the x, y and visibility of each keypoint."""
        points = self._shaped(self._value(self._layout.formulas[EXTRAS]), 0, count, width)
        if width == 2:
            points = self._node("Pad", points, np.array([0] * 7 + [1]), 1)
        boxes = self._rows()
        parts = (self._columns(boxes, 0, 4), self._on_the_input(boxes)[1])
        rows = self._node("Concat", *parts, self._shaped(points, 0, -1), axis=LAST)
        self._replace_outputs(keypoints=(rows, [self._count, 5 + 3 * count]))

    def as_masks(self, planes: MaskPlanes, nms_iou: float) -> None:
        """Corners, scores, classes and masks."""
        prototypes = self._floats(self._outputs[planes.name])
        _, height, width = shape = self._layout.head.first[planes.name].shape
        if planes.is_channels_last:
            prototypes = self._node("Transpose", prototypes, perm=[0, 3, 1, 2])
            height, width, _ = shape
        tables = [self._rows(), self._value(self._layout.formulas[EXTRAS])]
        scores = self._on_the_input(tables[0])[1]
        if self._layout.is_dense:
            count = min(CANDIDATES, self._count)
            scores, *tables = self._best(scores, count, *tables)
            scores = self._node("Mul", scores, self._survivors(tables[0], count, nms_iou))
        count = min(MOST_MASKS, self._count)
        scores, rows, coefficients = self._best(scores, count, *tables)
        corners = self._on_the_input(rows)[0]
        logits = self._node("MatMul", coefficients, self._shaped(prototypes, 0, -1))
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
