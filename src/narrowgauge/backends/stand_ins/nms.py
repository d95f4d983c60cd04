"""TensorRT's NMS plugins in standard operators.

Each picks its candidates, drops those that a better one overlaps, and gives the best of the rest:
their count, and their boxes, scores and classes, padded to a fixed number of rows.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.plugins import BATCHED_NMS, EFFICIENT_NMS, node_and_operator

_OPSET = 17
# EfficientNMS looks at no more of an image's scores. Its manual says 4096, and its code this.
_MOST_CANDIDATES = 5000
_FLOAT, _INT32 = ir.DataType.FLOAT, ir.DataType.INT32
_NEVER = -np.inf  # the score of what is not to be picked


class _Steps:
    """Makes a graph. A number or a list among a node's inputs becomes a constant."""

    def __init__(self, input_count: int) -> None:
        inputs = [ir.val(f"input{index}") for index in range(input_count)]
        self.graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": _OPSET}, name="nms")

    def _value(self, given: Any) -> ir.Value:
        if isinstance(given, ir.Value):
            return given
        array = np.asarray(given)
        tensor = ir.tensor(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
        return self("Constant", value=tensor)

    def several(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[ir.Value]:
        node = ir.node(op_type, list(map(self._value, inputs)), attributes, num_outputs=count)
        self.graph.append(node)
        return list(node.outputs)

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        return self("Shape", value, start=axis, end=axis + 1)

    def indices(self, value: ir.Value, axis: int) -> ir.Value:
        return self("Range", 0, self("Squeeze", self.size(value, axis)), 1)

    def best(self, scores: ir.Value, most: int) -> list[ir.Value]:
        """The highest scores of each row, and their places."""
        return self.several(2, "TopK", scores, self("Min", self.size(scores, 1), [most]))

    def rows(self, table: ir.Value, places: ir.Value) -> ir.Value:
        """For each index of the first axis, these places along the second."""
        return self("GatherND", table, self("Unsqueeze", places, [-1]), batch_dims=1)

    def halves(self, boxes: ir.Value) -> list[ir.Value]:
        return self.several(2, "Split", boxes, axis=-1)

    def joined(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self("Concat", first, second, axis=-1)


def _setting(node: ir.Node, name: str, default: float | None = None) -> Any:
    if name in node.attributes:
        return np.ravel(node.attributes[name].value)[0].item()
    if default is None:
        raise NarrowgaugeError(
            f"{node_and_operator(node)} without the attribute {name}, which that plugin needs. "
            "Export the model again with it."
        )
    return default


def _boxes_and_scores(op: _Steps, background: int) -> tuple[ir.Value, ir.Value]:
    """Boxes of [batch, box, 1 or class, 4] and scores of [batch, box, class], in FP32."""
    boxes, scores = (op("Cast", value, to=_FLOAT) for value in op.graph.inputs[:2])
    scores = op("Reshape", scores, [0, 0, -1])
    is_background = op("Equal", op.indices(scores, 2), background)
    return op("Reshape", boxes, [0, 0, -1, 4]), op("Where", is_background, _NEVER, scores)


def _ordered(op: _Steps, corners: ir.Value) -> ir.Value:
    first, second = op.halves(corners)
    return op.joined(op("Min", first, second), op("Max", first, second))


def _boxes_at(op: _Steps, boxes: ir.Value, rows: ir.Value, classes: ir.Value) -> ir.Value:
    """A class has boxes of its own, or else all share one."""
    per_row = op.size(boxes, 2)
    places = op("Add", op("Mul", rows, per_row), op("Mod", classes, per_row))
    return op.rows(op("Reshape", boxes, [0, -1, 4]), places)


def _unsuppressed(
    op: _Steps, boxes: ir.Value, scores: ir.Value, groups: ir.Value, most: int, overlap: float
) -> ir.Value:
    """The scores of [set, box], without those of the boxes that a better one of their group hides.

    `groups` has them as [set, group, box].
    """
    least = np.finfo(np.float32).min
    picked = op("NonMaxSuppression", boxes, groups, [most], [min(overlap, 1.0)], [least])
    places = op("Gather", picked, [0, 2], axis=1)
    nothing = op("Expand", _NEVER, op("Shape", scores))
    return op("ScatterND", nothing, places, op("GatherND", scores, places))


def _best_rows(
    op: _Steps, boxes: ir.Value, scores: ir.Value, classes: ir.Value, most: int
) -> list[ir.Value]:
    """Which of `most` rows are no padding, and each row's box, score and class."""
    best, places = op.best(op("Pad", scores, [0, 0, 0, most], _NEVER), most)
    is_real = op("Greater", best, _NEVER)
    places = op("Where", is_real, places, 0)
    boxes = op("Where", op("Unsqueeze", is_real, [-1]), op.rows(boxes, places), 0.0)
    return [is_real, boxes, best, op.rows(classes, places)]


def _count(op: _Steps, is_real: ir.Value, *, as_column: bool) -> ir.Value:
    return op("ReduceSum", op("Cast", is_real, to=_INT32), [1], keepdims=int(as_column))


def _like_input(op: _Steps, value: ir.Value) -> ir.Value:
    return op("CastLike", value, op.graph.inputs[0])


def _corners(op: _Steps, boxes: ir.Value, *, are_centres: bool) -> ir.Value:
    """With a third input, the boxes are corrections to those anchors."""
    anchors = None
    if len(op.graph.inputs) == 3:
        anchors = op("Unsqueeze", op("Cast", op.graph.inputs[2], to=_FLOAT), [2])
    if not are_centres:
        return boxes if anchors is None else op("Add", _ordered(op, boxes), _ordered(op, anchors))
    centre, size = op.halves(boxes)
    if anchors is not None:
        anchor_centre, anchor_size = op.halves(anchors)
        centre = op("Add", op("Mul", centre, anchor_size), anchor_centre)
        size = op("Mul", op("Exp", size), anchor_size)
    reach = op("Mul", size, 0.5)
    return op.joined(op("Sub", centre, reach), op("Add", centre, reach))


def _logit(share: float) -> float:
    if 0 < share < 1:
        return math.log(share / (1 - share))
    return math.inf if share >= 1 else -math.inf


def _efficient(op: _Steps, node: ir.Node) -> list[ir.Value]:
    """Below a threshold of 0.007, the real plugin may fill spare rows with a score of -32768."""
    most = int(_setting(node, "max_output_boxes"))
    are_logits = _setting(node, "score_activation", 0)
    least = float(_setting(node, "score_threshold"))
    boxes, scores = _boxes_and_scores(op, int(_setting(node, "background_class", -1)))
    boxes = _corners(op, boxes, are_centres=_setting(node, "box_coding", 0) == 1)
    best, places = op.best(op("Flatten", scores), _MOST_CANDIDATES)
    best = op("Where", op("Less", best, _logit(least) if are_logits else least), _NEVER, best)
    classes = op("Mod", places, op.size(scores, 2))
    boxes = _boxes_at(op, boxes, op("Div", places, op.size(scores, 2)), classes)
    groups = op("Unsqueeze", best, [1])
    if not _setting(node, "class_agnostic", 0):
        every_class = op("Unsqueeze", op.indices(scores, 2), [1])
        is_member = op("Equal", op("Unsqueeze", classes, [1]), every_class)
        groups = op("Where", is_member, groups, _NEVER)
    # The plugin drops a box at the threshold, and ONNX only above it.
    overlap = np.nextafter(np.float32(_setting(node, "iou_threshold")), np.float32(0))
    best = _unsuppressed(op, boxes, best, groups, most, float(overlap))
    is_real, boxes, best, classes = _best_rows(op, boxes, best, classes, most)
    best = op("Where", is_real, op("Sigmoid", best) if are_logits else best, 0.0)
    classes = op("Cast", op("Where", is_real, classes, 0), to=_INT32)
    count = _count(op, is_real, as_column=True)
    return [count, _like_input(op, boxes), _like_input(op, best), classes]


def _batched(op: _Steps, node: ir.Node) -> list[ir.Value]:
    most = int(_setting(node, "keepTopK"))
    boxes, scores = _boxes_and_scores(op, int(_setting(node, "backgroundLabelId", -1)))
    # From here to the suppression, each class of each image is a set of its own.
    by_class = op("Flatten", op("Transpose", scores, perm=[0, 2, 1]), axis=2)
    best, rows = op.best(by_class, int(_setting(node, "topK")))
    least = float(_setting(node, "scoreThreshold"))
    best = op("Where", op("Greater", best, least), best, _NEVER)
    per_class = op.size(best, 1)
    by_image = op("Concat", op.size(scores, 0), [-1], axis=0)
    rows = op("Reshape", rows, by_image)
    classes = op("Expand", op("Div", op.indices(rows, 1), per_class), op("Shape", rows))
    boxes = _boxes_at(op, boxes, rows, classes)
    compared = op("Reshape", boxes, op("Concat", [-1], per_class, [4], axis=0))
    # A box in pixels then includes its last row and column. Without caffeSemantics the plugin
    # still counts those in each box's area, which ONNX cannot.
    if not _setting(node, "isNormalized", 1) and _setting(node, "caffeSemantics", 1):
        compared = op("Add", _ordered(op, compared), [0.0, 0.0, 1.0, 1.0])
    overlap = float(_setting(node, "iouThreshold"))
    best = _unsuppressed(op, compared, best, op("Unsqueeze", best, [1]), most, overlap)
    best = op("Reshape", best, by_image)
    is_real, boxes, best, classes = _best_rows(op, boxes, best, classes, most)
    if _setting(node, "clipBoxes", 1):  # in pixels too, whatever its manual says
        boxes = op("Clip", boxes, 0.0, 1.0)
    floats = (boxes, op("Where", is_real, best, 0.0), op("Where", is_real, classes, -1))
    count = _count(op, is_real, as_column=node.op_type != BATCHED_NMS)
    return [count, *(_like_input(op, each) for each in floats)]


def nms_graph(node: ir.Node) -> ir.Graph:
    """What the plugin computes with this node's attributes."""
    is_efficient = node.op_type == EFFICIENT_NMS
    if len(node.inputs) not in ((2, 3) if is_efficient else (2,)) or None in node.inputs:
        raise NarrowgaugeError(
            f"{node_and_operator(node)} with {len(node.inputs)} inputs. Export the model again, "
            "and give that plugin the boxes and the scores."
        )
    op = _Steps(len(node.inputs))
    op.graph.outputs.extend((_efficient if is_efficient else _batched)(op, node))
    return op.graph
