"""Heads that the graph does not decode, against boxes that are worked out by hand."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from helpers import onnx_proto, refused
from PIL import Image
from predicted import among, manifest_for, predicted
from tasks.test_broken_detectors import assert_decodes_alike

from narrowgauge.backends.session import Session
from narrowgauge.common.graphs import Editor
from narrowgauge.common.model_input import InputRequest, ModelInput
from narrowgauge.data.labels.outlines import decoded_mask
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment.box_rows import BoxRows
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.first_look import first_look, outputs_on_noise
from narrowgauge.models.inputs import settle_inputs
from narrowgauge.runner.readings.reading import reading_from_json
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.pose import Pose
from narrowgauge.tasks.settings import DetectionSettings

SIZE = (256, 128)  # so the levels have 32x16, 16x8, 8x4, 4x2 and 2x1 cells
# Each head has one object, in column 5 and row 3 of the level with a stride of 16.
CELL = 3 * 16 + 5
CORNERS = [56, 44, 120, 60]
POINTS = np.arange(10) / 10


def yolox(rows=672):
    table = np.tile(np.float32([0.3, 0.6, -0.5, 1, 0, 0.1, 0.1]), (1, rows, 1))
    table[0, 512 + CELL] = [0.5, 0.25, np.log(4), 0, 0.8, 0, 0.5]
    return {"y": table}


def fastestdet():
    planes = np.tile(np.float32([0, 0, 0, 0, 0, 0.5, 0.5])[:, None, None], (1, 1, 8, 16))
    offsets, sizes = np.arctanh([0.5, 0.25]), -np.log([3, 7])  # a quarter and an eighth
    planes[0, :, 3, 5] = [0.5, *offsets, *sizes, 0.25, 0.75]
    return {"y": planes}


def scrfd(count):
    cells, anchors = ([512, 128, 32], 2) if count < 10 else ([512, 128, 32, 8, 2], 1)
    outputs = {}
    for row in ([0.9], [1.5, 0.25, 2.5, 0.75], POINTS)[: count // len(cells)]:
        for level, each in enumerate(cells):
            table = np.full((1, each * anchors, len(row)), 0.01, np.float32)
            if level == 1:
                table[0, CELL * anchors + anchors - 1] = row
            outputs[f"out{len(outputs)}"] = table
    return outputs


HEADS = {
    "yolox": (yolox(), [0.4, 1]),
    "yolox P6": (yolox(680), [0.4, 1]),
    "fastestdet": (fastestdet(), [0.5**0.6 * 0.75**0.4, 1]),
    **{f"scrfd {count}": (scrfd(count), [0.9, 0]) for count in (6, 9, 10, 15)},
}


def rows_of(found):
    """Corners in pixels, the score and the class."""
    table = found.decoded["detections"]
    corners = np.hstack([table[:, 3:5], table[:, 3:5] + table[:, 5:]]) * np.tile(SIZE, 2)
    return np.column_stack([corners, table[:, 2], table[:, 1]])


def model_that_gives(outputs, more_inputs=""):
    def typed(name, array):
        kind = "float" if array.dtype.kind == "f" else "int32"
        return f"{kind}[{','.join(map(str, array.shape))}] {name}"

    signature = ", ".join(typed(*each) for each in outputs.items())
    body = "\n".join(f"{name} = Identity(c{name})" for name in outputs)
    text = f"g ({more_inputs}float[1,3,128,256] x) => ({signature}) {{ {body} }}"
    return ir.from_proto(onnx_proto(text, **{f"c{n}": each for n, each in outputs.items()}))


def assert_imports_and_exports(outputs, layout, wanted):
    model = model_that_gives(outputs)
    inputs = settle_inputs(model.graph, InputRequest())
    assert first_look(model, inputs, Decoding(AutoTask()), 0).endswith(f"layout {layout}")
    batch = outputs_on_noise(model, inputs, Decoding(AutoTask()))
    editor = Editor(model)
    BoxRows(editor, BoxDetection().layout(batch)).as_boxes()
    editor.finish()
    (rows,) = Session(editor.model).run(dict(batch.inputs)).values()
    np.testing.assert_allclose(rows[rows[..., 4] > 0.2], [wanted], atol=1e-4)


@pytest.mark.parametrize("name", HEADS)
def test_each_is_found_scored_sent_by_a_device_and_exported(name):
    outputs, rest = HEADS[name]
    layout = name.split()[0]
    for task in (AutoTask(), BoxDetection(DetectionSettings(layout))):
        found = predicted(task, outputs, SIZE)
        np.testing.assert_allclose(rows_of(found), [[*CORNERS, *rest]], atol=1e-4)
    assert_decodes_alike(outputs, SIZE, {})
    assert_imports_and_exports(outputs, layout, [*CORNERS, *rest])


@pytest.mark.parametrize("count", [6, 15])
def test_scrfd_with_no_batch_axis_and_its_outputs_in_another_order(count):
    outputs = {name: array[0] for name, array in reversed(scrfd(count).items())}
    assert_imports_and_exports(outputs, "scrfd", [*CORNERS, 0.9, 0])


def test_scrfds_keypoints():
    points = predicted(Pose(), scrfd(9), SIZE).decoded["keypoints"][0, :, :2] * SIZE
    np.testing.assert_allclose(points, [80, 48] + 16 * POINTS.reshape(5, 2), rtol=1e-6)


def test_a_device_finds_the_cells_of_another_size():
    feed = {"x": np.zeros((1, 3, 64, 64), np.float32)}
    small = {"y": yolox()["y"][:, :84]}
    batch = Decoding(AutoTask()).batch(small, feed, manifest_for(small), range(1))
    reading = reading_from_json(json.loads(json.dumps(BoxDetection().reading(batch).to_json())))
    found = reading.objects(yolox(), {"x": np.zeros((1, 3, 128, 256), np.float32)})
    np.testing.assert_allclose(found.boxes, [[56, 44, 64, 16]], rtol=1e-6)


def test_yolox_decoded_in_the_graph():
    outputs = {"y": among([88, 52, 64, 16, 0.8, 0, 0.5], count=672)}
    for task in (AutoTask(), BoxDetection(DetectionSettings("yolox"))):
        found = predicted(task, outputs, SIZE)
        np.testing.assert_allclose(rows_of(found), [[*CORNERS, 0.4, 1]], atol=1e-4)


def raw_heads():
    draws = np.random.default_rng(0)
    yield "YOLOX with other strides", yolox(2720)["y"], "yolov5"
    yield "YOLOv5's logits", draws.normal(0, 2, (1, 2016, 7)), "yolov5"
    yield "YOLOv5 after its sigmoid", draws.uniform(0, 1, (1, 2016, 7)), "yolov5"
    yield "YOLOv8's distributions", draws.normal(0, 2, (1, 66, 672)), "yolov8"
    yield "planes of logits", draws.normal(0, 2, (1, 7, 8, 16)), "fastestdet"


@pytest.mark.parametrize(("name", "head", "fitting"), list(raw_heads()), ids=lambda x: str(x)[:24])
def test_auto_scores_no_unknown_raw_head(name, head, fitting):
    with refused("might fit", fitting, "detection.layout"):
        predicted(AutoTask(), {"y": head}, SIZE, boxes=[[]])
    assert predicted(AutoTask(), {"y": head}, SIZE).task == "outputs"


def test_a_raw_head_is_not_read_as_yolov5_though_that_is_named():
    with refused("set detection.layout=yolox"):
        predicted(BoxDetection(DetectionSettings("yolov5")), yolox(), SIZE)


PADDLE = {"y": np.float32([[1, 0.8, *CORNERS], [0, 0.9, 1, 1, 9, 9]]), "n": np.int32([1])}


def test_paddles_inputs_need_no_setting_and_its_count_holds():
    model = model_that_gives(PADDLE, "float[1,2] im_shape, float[1,2] scale_factor, ")
    inputs = settle_inputs(model.graph, InputRequest())
    batch = outputs_on_noise(model, inputs, Decoding(AutoTask()))
    assert batch.inputs["im_shape"].tolist() == [[128, 256]]
    assert batch.inputs["scale_factor"].tolist() == [[1, 1]]
    assert_imports_and_exports(PADDLE, "paddle", [*CORNERS, 0.8, 1])


def test_paddles_boxes_are_in_the_image_that_it_was_told_of():
    """Which is im_shape / scale_factor: 32 high and 512 wide."""
    outputs = {"y": np.float32([[[1, 0.8, 112, 11, 240, 15]]])}
    told = {"im_shape": np.float32([[128, 256]]), "scale_factor": np.float32([[4, 0.5]])}
    found = predicted(AutoTask(), outputs, SIZE, inputs=told)
    np.testing.assert_allclose(rows_of(found), [[*CORNERS, 0.8, 1]], atol=1e-4)


def test_the_nms_plugins_outputs_need_no_telling_names():
    arrays = (np.int32([[1]]), among(CORNERS), among(0.8, 0.9), among(1, -1))
    found = predicted(
        AutoTask(), {f"BatchedNMS_{n}": a for n, a in enumerate(arrays)}, SIZE, boxes=[[]]
    )
    np.testing.assert_allclose(rows_of(found), [[*CORNERS, 0.8, 1]], atol=1e-4)


@pytest.mark.parametrize("lies_in_its_box", [False, True])
def test_mmdeploys_masks(lies_in_its_box):
    """The mask is the left half of its box."""
    wanted = np.zeros(SIZE[::-1], bool)
    wanted[44:60, 56:88] = True
    plane = np.tile(np.arange(28) < 14, (28, 1)) if lies_in_its_box else wanted
    outputs = {
        "dets": among([*CORNERS, 0.8]),
        "labels": among(1).astype(int),
        "masks": among(plane),
    }
    (counts,) = predicted(AutoTask(), outputs, SIZE).unpacked("masks")
    np.testing.assert_equal(decoded_mask({"size": [128, 256], "counts": counts}), wanted)


def test_yoloxs_recipe_rounds_down_and_pads_at_the_bottom_right():
    recipe, target = Recipe("top_left", pad=114, scale=1, channels="bgr"), ModelInput(3, 32, 32)
    image = Image.new("RGB", (100, 59), (1, 2, 3))
    wanted = np.full((3, 32, 32), 114.0)
    wanted[:, :18] = np.reshape([3, 2, 1], (3, 1, 1))  # of 18.88 rows
    np.testing.assert_equal(recipe.tensor(recipe.pixels(image, target), target), wanted)
