"""One class is all that a new layout needs, to be scored, checked on a device and exported."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from helpers import onnx_proto
from predicted import manifest_for, predicted, scored

from narrowgauge.backends.session import Session
from narrowgauge.common.graphs import Editor
from narrowgauge.deployment.box_rows import BoxRows
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.runner.readings.reading import reading_from_json
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.layouts.choice import LAYOUTS
from narrowgauge.tasks.layouts.formula import Formula, corners_of, output
from narrowgauge.tasks.layouts.layout import Candidates, Layout

SIZE, STRIDE = (32, 16), 8
FEED = {"x": np.zeros((1, 3, *SIZE[::-1]), np.float32)}
# The cell in row 1 and column 2 has a box of 8 by 4 around (20, 10), and class 1 at 0.8.
PLANES = np.full((1, 6, 2, 4), -9, np.float32)
PLANES[0, :, 1, 2] = [0.5, 0.25, 0, np.log(0.5), -9, np.log(4)]


class Grid(Layout):
    """Planes of an offset from each cell, the logarithm of a size, and logits."""

    name = "grid"
    is_dense = True

    def fits(self):
        return self.head.first["planes"].ndim == 3

    def decode(self):
        depth, down, across = self.head.first["planes"].shape
        rows = Formula("Transpose", Formula("Reshape", output("planes"), rows=depth, columns=-1))
        cells = np.array([[x, y] for y in range(down) for x in range(across)])
        centres, sizes = rows.columns(0, 2) + cells, Formula("Exp", rows.columns(2, 4))
        boxes = Formula("Concat", centres, sizes, axis=-1) * STRIDE
        return Candidates(corners_of(boxes), Formula("Sigmoid", rows.columns(4, depth)))


@pytest.fixture
def batch(monkeypatch):
    monkeypatch.setitem(LAYOUTS, Grid.name, Grid)
    outputs = {"planes": PLANES}
    return Decoding(AutoTask()).batch(outputs, FEED, manifest_for(outputs), range(1))


def test_auto_finds_it_and_it_is_scored(batch):
    assert predicted(AutoTask(), batch.by_name, SIZE).task == "detection"
    boxes = [[[1, 0.5, 0.5, 0.25, 0.25, 0]]]
    summary = scored(AutoTask(), batch.by_name, {"planes": PLANES * 0 - 9}, SIZE, boxes=boxes)
    assert (summary["map"], summary["drop"], summary["output_error"]) == (0, 100, 1)


def test_a_device_decodes_it_without_its_class(batch):
    described = json.dumps(BoxDetection().reading(batch).to_json())
    del LAYOUTS[Grid.name]
    reading = reading_from_json(json.loads(described))
    for outputs in (batch.by_name, reading.restore(reading.keep(batch.by_name, FEED))):
        found = reading.objects(outputs, FEED)
        rows = np.column_stack([found.boxes, found.scores, found.labels])
        np.testing.assert_allclose(rows, [[16, 8, 8, 4, 0.8, 1]], rtol=1e-6)


def test_deepstream_gets_its_rows(batch):
    text = "g (float[N,6,2,4] x) => (float[N,6,2,4] planes) { planes = Identity(x) }"
    editor = Editor(ir.from_proto(onnx_proto(text)))
    BoxRows(editor, BoxDetection().layout(batch)).as_boxes()
    editor.finish()
    (rows,) = Session(editor.model).run({"x": np.tile(PLANES, (2, 1, 1, 1))}).values()
    np.testing.assert_allclose(rows[rows[..., 4] > 0.1], [[16, 8, 24, 12, 0.8, 1]] * 2, rtol=1e-6)
