"""The NMS plugins' stand-ins, against OpenCV's NMS and cases worked out by hand."""

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from exporting import exported
from helpers import needs_rtx, noise, onnx_proto, outputs_for, pixels, refused, save_image
from projects import change, failed_repro, narrowgauge, project_of, repro, summary
from with_plugins import NMS_OUTPUTS, plugin_of, with_nms

from narrowgauge.backends.session import Session
from narrowgauge.common.graphs import load_graph

EFFICIENT = {"score_threshold": 0.3, "iou_threshold": 0.4, "max_output_boxes": 40}
BATCHED = {"scoreThreshold": 0.3, "iouThreshold": 0.4, "keepTopK": 40, "topK": 50}
IN_PIXELS = {"isNormalized": 0, "clipBoxes": 0}


def plugin_gives(operator, *arrays, opset=17, **attributes):
    feed = {f"x{index}": np.asarray(each, np.float32) for index, each in enumerate(arrays)}
    node = onnx.helper.make_node(operator, list(feed), NMS_OUTPUTS, "nms", **attributes)
    inputs = [onnx.helper.make_tensor_value_info(n, 1, each.shape) for n, each in feed.items()]
    outputs = list(map(onnx.helper.make_empty_tensor_value_info, NMS_OUTPUTS))
    graph = onnx.helper.make_graph([node], "g", inputs, outputs)
    proto = onnx.helper.make_model(graph, ir_version=10)
    proto.opset_import[0].version = opset
    return list(Session(ir.from_proto(proto)).run_once(feed).values())


def scene(boxes_per_row):
    """Two images of 60 boxes and 3 classes. The second has too few scores to fill its rows."""
    random = np.random.default_rng(0)
    starts, sizes = random.uniform([[[[[0]]]], [[[[8]]]]], 30, (2, 2, 60, boxes_per_row, 2))
    scores = random.random((2, 60, 3)) * [[[1]], [[0.33]]]
    return np.float32(np.concatenate([starts, starts + sizes], axis=-1)), np.float32(scores)


def by_opencv(boxes, scores, groups, *, extra=0, per_class=60):
    """One image's best 40 as rows of score, class and corners. A group is a list of classes."""
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    rows = []
    for group in groups:
        found = [[scores[row, c], c, *boxes[row, c]] for row in range(len(scores)) for c in group]
        found = np.array(sorted(found, reverse=True)[: per_class * len(group)], float)
        sized = np.hstack([found[:, 2:4], found[:, 4:] - found[:, 2:4] + extra])
        rows += found[list(cv2.dnn.NMSBoxes(sized, found[:, 0], 0.3, 0.4))].tolist()
    return np.array(sorted(rows, reverse=True)[:40])


def assert_same(outputs, wanted, padding_class):
    assert len(wanted[1]) < 40
    for rows, count, boxes, scores, classes in zip(wanted, *outputs, strict=True):
        found = np.column_stack([scores, classes, boxes])
        assert count == len(rows)
        np.testing.assert_allclose(found[: len(rows)], rows, atol=1e-4)
        assert found[len(rows) :].tolist() == [[0, padding_class, 0, 0, 0, 0]] * (40 - len(rows))


@pytest.mark.parametrize("boxes_per_row", [1, 3])
@pytest.mark.parametrize(
    ("attributes", "groups"),
    [
        ({}, [[0], [1], [2]]),
        ({"background_class": 1, "opset": 11}, [[0], [2]]),
        ({"class_agnostic": 1, "opset": 21}, [[0, 1, 2]]),
    ],
)
def test_efficient_nms_is_opencvs(boxes_per_row, attributes, groups):
    boxes, scores = scene(boxes_per_row)
    outputs = plugin_gives("EfficientNMS_TRT", boxes, scores, **EFFICIENT, **attributes)
    assert_same(outputs, [by_opencv(*each, groups) for each in zip(boxes, scores, strict=True)], 0)
    assert [each.dtype.name for each in outputs] == ["int32", "float32", "float32", "int32"]
    assert outputs[0].shape == (2, 1)


def test_efficient_nms_takes_centres_and_logits():
    boxes, scores = scene(1)
    starts, ends = np.split(boxes[:, :, 0], 2, axis=-1)
    centres = np.concatenate([(starts + ends) / 2, ends - starts], axis=-1)
    logits = np.log(scores / (1 - scores))[..., None]
    coding = {"box_coding": 1, "score_activation": 1}
    outputs = plugin_gives("EfficientNMS_TRT", centres, logits, **EFFICIENT, **coding)
    groups = [[0], [1], [2]]
    assert_same(outputs, [by_opencv(*each, groups) for each in zip(boxes, scores, strict=True)], 0)


@pytest.mark.parametrize(
    ("coding", "box", "anchor", "corners"),
    [
        (0, [3, 2, 1, 4], [10, 20, 30, 40], [11, 22, 33, 44]),
        (1, [0.5, -1, np.log(2), 0], [10, 20, 4, 6], [8, 11, 16, 17]),
    ],
)
def test_efficient_nms_decodes_from_anchors(coding, box, anchor, corners):
    arrays = [[box]], [[[0.9]]], [[anchor]]
    outputs = plugin_gives("EfficientNMS_TRT", *arrays, **EFFICIENT, box_coding=coding)
    np.testing.assert_allclose(outputs[1][0, 0], corners, rtol=1e-6)


def test_the_two_plugins_part_at_their_thresholds():
    boxes = [[[[0, 0, 1, 1]], [[0, 0, 0.5, 1]], [[2, 2, 3, 3]]]]
    scores = [[[1], [0.75], [0.25]]]
    limits = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 3}
    assert plugin_gives("EfficientNMS_TRT", boxes, scores, **limits)[2].tolist() == [[1, 0.25, 0]]
    limits = {"scoreThreshold": 0.25, "iouThreshold": 0.5, "keepTopK": 3, "topK": 3}
    assert plugin_gives("BatchedNMS_TRT", boxes, scores, **limits)[2].tolist() == [[1, 0.75, 0]]


def test_efficient_nms_looks_at_5000_scores():
    boxes = np.tile([0, 0, 1, 1], (1, 5001, 1))
    boxes[0, 4999:] = [[2, 2, 3, 3], [4, 4, 5, 5]]
    scores = np.linspace(1, 0.5, 5001).reshape(1, -1, 1)
    assert plugin_gives("EfficientNMS_TRT", boxes, scores, **EFFICIENT)[0] == 2


@pytest.mark.parametrize("boxes_per_row", [1, 3])
@pytest.mark.parametrize(
    ("operator", "count_shape"), [("BatchedNMS_TRT", (2,)), ("BatchedNMSDynamic_TRT", (2, 1))]
)
def test_batched_nms_in_pixels_is_opencvs_with_a_pixel_more(operator, count_shape, boxes_per_row):
    boxes, scores = scene(boxes_per_row)
    attributes = BATCHED | IN_PIXELS | {"backgroundLabelId": 0, "topK": 40}
    outputs = plugin_gives(operator, boxes, scores, **attributes)
    images = zip(boxes, scores, strict=True)
    assert_same(outputs, [by_opencv(*e, [[1], [2]], extra=1, per_class=40) for e in images], -1)
    assert (outputs[0].shape, outputs[3].dtype) == (count_shape, np.float32)


def test_batched_nms_takes_the_best_of_each_class_and_clips_what_it_keeps():
    boxes = [[[[-1, 0, 0.5, 2]], [[-1, 0, 0.5, 2]], [[0.7, 0.7, 0.8, 0.8]]]]
    attributes = BATCHED | {"topK": 2, "keepTopK": 2}
    outputs = plugin_gives("BatchedNMS_TRT", boxes, [[[0.9], [0.8], [0.7]]], **attributes)
    assert outputs[1].tolist() == [[[0, 0, 0.5, 1], [0, 0, 0, 0]]]


def test_a_plugin_with_no_limit_or_no_scores_is_refused():
    with refused("'nms'", "BatchedNMS_TRT", "keepTopK"):
        plugin_gives("BatchedNMS_TRT", *scene(1))
    with refused("'nms'", "1 inputs"):
        plugin_gives("EfficientNMS_TRT", scene(1)[0], **EFFICIENT)


DETECTOR = """g (float[1,3,32,32] x) => (float[1,7,64] y) {
    [stem] a = Conv<strides=[4,4]>(x, w0)  r = Relu(a)  [body] b = Conv(r, w1)  c = Relu(b)
    [head] d = Conv(c, w2)  e = Sigmoid(d)  f = Reshape(e, rows_shape)  y = Mul(f, reach) }"""


@needs_rtx
def test_a_default_project_reaches_its_page_and_says_why_it_has_no_engines(tmp_path):
    shapes = {"w0": (32, 3, 4, 4), "w1": (32, 32, 1, 1), "w2": (7, 32, 1, 1)}
    weights = {name: noise(*shape) / 4 for name, shape in shapes.items()}
    reach = np.float32([32, 32, 12, 12, 1, 1, 1])[:, None]
    proto = onnx_proto(DETECTOR, 13, **weights, reach=reach, rows_shape=[1, 7, 64])
    proto = with_nms(proto, "EfficientNMS_TRT", "", **EFFICIENT, box_coding=1, plugin_version="1")
    for seed in range(8):
        save_image(tmp_path / f"{seed % 2}/{seed}.png", pixels(32, 32, 3, seed=seed))
    data = ["dataset=images", "dataset.calibration=0", "dataset.evaluation=1", "preprocess=yolo"]
    project = project_of(tmp_path, proto, *data, "backend=auto", "calibration.ignore_cost=true")
    repro(project)
    text = (project / "report/summary.txt").read_text()
    assert "The node 'nms' uses EfficientNMS_TRT, a plugin that tensorrt_rtx" in text
    assert "No engine is built" in (project / "report/index.html").read_text()
    assert summary(project)["int8"]["lint_findings"] == 0
    for path in (project / "artifacts/onnx").iterdir():
        node = plugin_of(path, "nms")
        assert (node.domain, node.attribute) == ("", proto.graph.node[-1].attribute)
        assert onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_param

    out = exported(project, "--force")
    assert plugin_of(out / "deepstream.onnx", "nms")
    image = np.abs(noise(1, 3, 32, 32))
    count, boxes, scores, classes = outputs_for(load_graph(out / "int8.onnx"), image).values()
    (rows,) = outputs_for(load_graph(out / "deepstream.onnx"), image).values()
    assert count > 0
    np.testing.assert_array_equal(rows, np.dstack([boxes, scores, classes]))

    change(project, use={"backend": "tensorrt_rtx"})
    assert "TensorRT 8.5 to 10 have it" in failed_repro(project, "build@fp32")


@pytest.mark.slow
def test_yolov8_keeps_its_map_behind_the_plugin(real_data, tmp_path):
    """The figure is pycocotools' for the plain model, with the same limits."""
    limits = {"score_threshold": 0.001, "iou_threshold": 0.7, "max_output_boxes": 100}
    proto = onnx.load(real_data / "onnx/yolov8n.onnx")
    proto = with_nms(proto, "EfficientNMS_TRT", "TRT", **limits, box_coding=1)
    onnx.save(proto, tmp_path / "model.onnx")
    settings = f"""model=onnx model.path={tmp_path}/model.onnx backend=onnxruntime dataset=detection
        dataset.calibration={real_data}/coco/images/train2017 calibration=max calibration.samples=2
        dataset.evaluation={real_data}/coco-mini/instances_val2017.json precisions=[fp32]
        report.ranking_samples=0 report.recipe_samples=0"""
    narrowgauge("init", tmp_path / "project", *settings.split())
    repro(tmp_path / "project")
    assert summary(tmp_path / "project")["fp32"]["map"] == pytest.approx(44.34, abs=0.1)
