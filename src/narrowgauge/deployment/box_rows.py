"""A detector's outputs as the one tensor that DeepStream-Yolo's parser reads.

That is (batch, boxes, 6) floats: left, top, right and bottom in pixels of the input, a score, and a
class. So each box keeps only its best class.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.runner.readings.formulas import CORNERS, COUNT, LABELS, SCORES, Term, grid_cells
from narrowgauge.tasks.layouts.layout import Layout

LAST = 2  # the axis along a row
NodeInput = ir.Value | np.ndarray | float


def has_fixed_rows(layout: Layout) -> bool:
    return not layout.head.outputs.facts.data_sized


class BoxRows:
    """Adds a layout's formulas to the graph whose outputs are in that layout."""

    def __init__(self, editor: Editor, layout: Layout) -> None:
        self._editor = editor
        self._layout = layout
        self._size = layout.head.outputs.input_size
        self._count = len(layout.first[CORNERS])
        self._outputs = {name_of(value): value for value in editor.graph.outputs}
        self._values: dict[str, ir.Value] = {}

    def _node(self, op_type: str, *inputs: NodeInput, **attributes: Any) -> ir.Value:
        editor = self._editor
        arrays = (np.array(x, np.float32) if isinstance(x, int | float) else x for x in inputs)
        values = [
            x if isinstance(x, ir.Value) else editor.constant("rows_operand", x) for x in arrays
        ]
        dtype = ir.DataType.BOOL if op_type == "Greater" else ir.DataType.FLOAT
        output = editor.node(op_type, f"rows_{op_type}", values, dtype, attributes)
        output.shape = None
        return output

    def _floats(self, value: ir.Value) -> ir.Value:
        return self._node("Cast", value, to=int(ir.DataType.FLOAT))

    def _columns(self, rows: ir.Value, start: int, stop: int) -> ir.Value:
        return self._node("Slice", rows, *np.array([[start], [stop], [-1]]))

    def _shaped(self, value: ir.Value, *shape: int) -> ir.Value:
        return self._node("Reshape", value, np.array([0, *shape]))

    def _turned(self, rows: ir.Value) -> ir.Value:
        return self._node("Transpose", rows, perm=[0, 2, 1])

    def _highest(self, values: ir.Value, count: int, axis: int) -> tuple[ir.Value, ir.Value]:
        """Those values, and their places."""
        best = self._node("TopK", values, np.array([count]), axis=axis)
        node = best.producer()
        assert node is not None
        node.resize_outputs(2)
        node.outputs[1].name = self._editor.fresh("rows_places")
        return best, node.outputs[1]

    def _output(self, name: str) -> ir.Value:
        """With a batch axis, which the outputs of a model that takes one image may lack."""
        value, sample = self._outputs[name], self._layout.head.first[name]
        if value.shape is None or len(value.shape) > sample.ndim:
            return self._floats(value)
        return self._node("Reshape", self._floats(value), np.array([1, *sample.shape]))

    def _value(self, term: Term) -> ir.Value:
        """What a formula gives for each image of the batch. A term that recurs is added once."""
        key = repr(term)
        if key not in self._values:
            operation, settings, *operands = term
            self._values[key] = self._operation(operation, settings, *map(self._value, operands))
        return self._values[key]

    def _operation(self, name: str, settings: dict[str, Any], *inputs: ir.Value) -> ir.Value:
        match name:
            case "Output":
                return self._output(settings["name"])
            case "Cells":
                return self._editor.constant("rows_cells", grid_cells(self._size, **settings)[None])
            case "Constant" | "InputSize":
                values = settings.get("values", self._size * 2)
                return self._editor.constant("rows_operand", np.array(values, np.float32))
            case "Columns":
                return self._columns(inputs[0], **settings)
            case "Reshape":
                return self._shaped(inputs[0], settings["rows"], settings["columns"])
            case "Transpose":
                return self._turned(*inputs)
        return self._node(name, *inputs, **settings)

    def _rows(self) -> ir.Value:
        formulas = self._layout.formulas
        score = self._value(formulas[SCORES])
        if COUNT in formulas:  # the rows after that many are padding, whatever their scores
            places = np.arange(self._count, dtype=np.float32)[:, None]
            is_real = self._node("Greater", self._value(formulas[COUNT]), places)
            score = self._node("Mul", score, self._floats(is_real))
        if LABELS in formulas:
            # The parser looks up a threshold by each row's class, which a padding's -1 would break.
            label = self._node("Relu", self._value(formulas[LABELS]))
        else:
            score, place = self._highest(score, 1, LAST)
            label = self._floats(place)
        return self._node("Concat", self._value(formulas[CORNERS]), score, label, axis=LAST)

    def _replace_outputs(self, **outputs: tuple[ir.Value, list[int]]) -> None:
        graph = self._editor.graph
        first = graph.inputs[0].shape
        assert first is not None
        graph.outputs.clear()
        for name, (value, shape) in outputs.items():
            output = self._shaped(value, *shape)
            output.name = self._editor.fresh(f"{name}_for_deepstream")
            output.shape = ir.Shape([first[0], *shape])
            graph.outputs.append(output)

    def as_boxes(self) -> None:
        self._replace_outputs(boxes=(self._rows(), [self._count, 6]))
