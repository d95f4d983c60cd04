"""Models with other inputs and outputs than one image and one row, from `init` to their metrics."""

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import noise, onnx_proto, pixels, refused, save_image
from projects import change, failed_repro, narrowgauge, project_of, repro, summary

from narrowgauge import BatchStream, evaluate_model, quantize_model
from narrowgauge.evaluation.predictions import Predictions

IMAGES = ["dataset=images", "dataset.calibration=images", "dataset.evaluation=images"]
SIZES = [(9, 12), (20, 8), (16, 16), (11, 30)]


@pytest.fixture
def folder(tmp_path):
    for row, size in enumerate(SIZES):
        save_image(tmp_path / f"images/{row}.png", pixels(*size, 3, seed=row))
    return tmp_path


def raw_outputs(project):
    return Predictions.load(project / "artifacts/predictions/fp32.npz").outputs


def test_sizes_masks_and_constants_are_fed(folder):
    text = """g (int64[N,2] orig_target_sizes, float[N,3,8,8] x, int64[N,8,8] pixel_mask,
                 float[N,2] im_shape, float gain)
        => (float[N,4,8,8] y, float[N,2] sizes, float[N,8,8] mask, float[N,2] shape) {
        a = Conv(x, w)  y = Mul(a, gain)  sizes = Cast<to=1>(orig_target_sizes)
        mask = Cast<to=1>(pixel_mask)  shape = Mul(im_shape, gain) }"""
    model = onnx_proto(text, w=noise(4, 3, 1, 1))
    project = project_of(folder, model, *IMAGES, "preprocess=yolo", "task=outputs")
    assert "input 'gain'" in failed_repro(project)
    change(project, model={"inputs": {"im_shape": "height_width", "gain": 0.5}})
    repro(project)
    found = raw_outputs(project)
    assert found["sizes"].tolist() == [[width, height] for height, width in SIZES]
    assert (2 * found["shape"]).tolist() == list(map(list, SIZES))
    assert (found["mask"] == 1).all()
    assert 0 < summary(project)["int8"]["output_error"] < 0.05
    out = project.parent / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        narrowgauge("export", out)
    assert "orig_target_sizes:32x2,x:32x3x8x8" in (out / "trtexec.sh").read_text()


def test_a_second_image_comes_from_its_column(folder):
    text = """g (float[N,3,4,4] template, float[N,3,8,8] search)
        => (float[N,4,8,8] y, float[N,3,4,4] t) { y = Conv(search, w)  t = Neg(template) }"""
    save_image(folder / "white.png", np.full((5, 5, 3), 255, np.uint8))
    lines = "".join(f"images/{row}.png;white.png\r\n" for row in range(4))
    (folder / "pairs.csv").write_text(f"Search;Template\r\n{lines}", encoding="utf-8-sig")
    lists = ["dataset=images", "dataset.calibration=pairs.csv", "dataset.evaluation=pairs.csv"]
    project = project_of(folder, onnx_proto(text, w=noise(4, 3, 1, 1)), *lists, "preprocess=yolo")
    repro(project)
    assert (raw_outputs(project)["t"] == -1).all()
    (second,) = project.glob("artifacts/batches/evaluation/*/batch0.batch")
    assert next(iter(BatchStream(second.parent, 9)))[0].shape == (4, 3, 8, 8)
    save_image(folder / "white.png", np.zeros((5, 5, 3), np.uint8))
    repro(project)
    assert (raw_outputs(project)["t"] == 0).all()


TOKENS = """g (float[N,16] features, int32[N] kind) => (float[N,16] logits) {
    e = Gather(table, kind)  s = Add(features, e)  logits = MatMul(s, w) }"""
WEIGHTS = {"table": noise(3, 16, seed=1), "w": noise(16, 16, seed=2)}
ARRAYS = {"kind": np.arange(40) % 3, "features": noise(40, 16)}
ANSWERS = ((ARRAYS["features"] + WEIGHTS["table"][ARRAYS["kind"]]) @ WEIGHTS["w"]).argmax(axis=1)


def test_arrays_by_name_in_a_npz_file(tmp_path):
    np.savez_compressed(tmp_path / "all.npz", **ARRAYS)
    np.save(tmp_path / "labels.npy", ANSWERS)
    files = ["calibration=all.npz", "evaluation=all.npz", "evaluation_labels=labels.npy"]
    settings = ["dataset=arrays", *(f"dataset.{each}" for each in files), "preprocess=plain"]
    project = project_of(tmp_path, onnx_proto(TOKENS, **WEIGHTS), *settings)
    repro(project)
    assert summary(project)["fp32"]["top1"] == 100
    assert 0 < summary(project)["int8"]["kl"] < 0.01
    np.savez(tmp_path / "all.npz", features=ARRAYS["features"], kind=ARRAYS["kind"][:9])
    assert "40 of features, 9 of kind" in failed_repro(project)


def test_arrays_by_name_in_the_api(tmp_path):
    source, target = tmp_path / "m.onnx", tmp_path / "int8.onnx"
    onnx.save(onnx_proto(TOKENS, **WEIGHTS), source)
    quantize_model(source, target, ARRAYS)
    metrics = evaluate_model(source, target, ARRAYS, ANSWERS)
    assert metrics["top1"] + metrics["drop"] == 100
    assert 0 < metrics["kl"] < 0.01
    with refused("features, kind", "one array"):
        quantize_model(source, target, ARRAYS["features"])


def test_an_fp16_model_keeps_the_types_at_its_edges(folder):
    text = """g (float16[N,3,8,8] x) => (float16[N,16,8,8] y) {
        a = Conv(x, w)  r = Relu(a)  y = Conv(r, v) }"""
    weights = {"w": noise(16, 3, 1, 1).astype("f2"), "v": noise(16, 16, 1, 1).astype("f2")}
    model = onnx_proto(text, **weights)
    project = project_of(folder, model, *IMAGES, "preprocess=yolo")
    repro(project)
    feed = {"x": np.abs(noise(2, 3, 8, 8)).clip(0, 0.6).astype("f2")}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for precision in ("fp32", "fp16", "int8"):
        path = project / f"artifacts/onnx/{precision}.onnx"
        (found,) = onnxruntime.InferenceSession(path).run(None, feed)
        assert found.dtype == np.float16
        assert np.abs(found - expected).mean() < 0.05 * np.abs(expected).mean()
    widened = onnx.load(project / "artifacts/onnx/fp32.onnx").graph.initializer
    assert {each.data_type for each in widened} == {onnx.TensorProto.FLOAT}


def test_each_image_is_restored_at_its_own_size(folder):
    text = """g (float[1,3,H,W] x) => (float[1,3,A,B] y) {
        a = Conv(x, w)  y = Resize<mode="nearest">(a, , scales) }"""
    identity = np.eye(3, dtype="f4")[..., None, None]
    model = onnx_proto(text, w=identity, scales=np.float32([1, 1, 2, 2]))
    for row, size in enumerate(SIZES):
        enlarged = pixels(*size, 3, seed=row).repeat(2, axis=0).repeat(2, axis=1)
        save_image(folder / f"large/{row}.bmp", enlarged ^ 1)  # every byte is off by 1
    settings = ["dataset.evaluation_targets=large", "preprocess=plain", "restoration.channels=rgb"]
    project = project_of(
        folder, model, *IMAGES, *settings, "preprocess.size=16", "model.max_size=40"
    )
    repro(project)
    assert summary(project)["fp32"]["psnr"] == pytest.approx(20 * np.log10(255), abs=1e-3)
    assert "times the difference" in (project / "report/index.html").read_text()


def test_the_order_of_a_top_k_is_no_error(tmp_path):
    """Half of the boxes have nearly the same score, so INT8 puts them in another order."""
    text = """g (float[N,1,16,16] x) => (float[N,16,6] y) {
        t = Squeeze(x, one)  a = MatMul(t, w)  s = Sigmoid(a)
        best = ReduceMax<axes=[2], keepdims=0>(s)  scores, order = TopK(best, k)
        boxes = Gather(corners, order)  column = Unsqueeze(scores, two)
        classes = Sub(column, column)  y = Concat<axis=2>(boxes, column, classes) }"""
    corners = np.float32([[9 * row, 0, 9 * row + 8, 8] for row in range(16)])
    constants = {"one": [1], "two": [2], "k": [16], "corners": corners}
    onnx.save(onnx_proto(text, w=np.eye(16, dtype="f4"), **constants), tmp_path / "m.onnx")
    files, samples = (tmp_path / "m.onnx", tmp_path / "q.onnx"), 2 + noise(8, 1, 16, 16) / 100
    quantize_model(*files, samples, method="max")
    assert evaluate_model(*files, samples, task="outputs")["output_error"] > 0.2
    assert evaluate_model(*files, samples)["output_error"] < 0.01


@pytest.mark.parametrize(
    ("outputs", "nodes", "settings", "expected"),
    [
        ("float[8,N,24] y", "t = Transpose<perm=[2,0,1,3]>(a)  y = Reshape(t, steps)", [], "time"),
        (
            "float[N,192] y, float[N,192] z",
            "y = Flatten(a)  z = Neg(y)",
            ["task=classification"],
            "one of: y, z",
        ),
        ("float[N,192] y", "y = Flatten(a)", ["model.output=scores"], "one of: y"),
        ("float[N,192] y", "y = Flatten(a)", ["task=detection"], "detection.layout"),
    ],
)
def test_outputs_that_cannot_be_read_stop_the_import(folder, outputs, nodes, settings, expected):
    text = f"g (float[N,3,8,8] x) => ({outputs}) {{ a = Conv(x, w)  {nodes} }}"
    model = onnx_proto(text, w=noise(3, 3, 1, 1), steps=[8, -1, 24])
    project = project_of(folder, model, *IMAGES, "preprocess=yolo", *settings)
    assert expected in failed_repro(project)
    assert not (project / "artifacts/imported").exists()


NMS = """g (float[1,3,8,8] x) => (float[1,K,6] y) {
    a = Conv(x, w)  shift = Reshape(a, by_cell)  moved = Transpose<perm=[0,2,1]>(shift)
    boxes = Add(moved, cells)  c = Conv(x, v)  s = Sigmoid(c)  scores = Reshape(s, one_class)
    kept = NonMaxSuppression(boxes, scores, most, iou, least)  rows = Gather<axis=1>(kept, two)
    column = Transpose<perm=[0,2,1]>(scores)  classes = Sub(column, column)
    every = Concat<axis=2>(boxes, column, classes)  y = Gather<axis=1>(every, rows) }"""


def test_nms_in_the_graph_gives_each_image_its_own_number_of_boxes(tmp_path):
    """The model finds a box on each white pixel, and image n has n of them."""
    for count in range(4):
        image = np.zeros((8, 8, 3), np.uint8)
        image[range(count), range(count)] = 255
        save_image(tmp_path / f"images/{count}.png", image)
        lines = (f"0 {(at + 0.5) / 8} {(at + 0.5) / 8} 0.125 0.125\n" for at in range(count))
        (tmp_path / f"images/{count}.txt").write_text("".join(lines))
    cells = np.float32([[x, y, x + 1, y + 1] for y in range(8) for x in range(8)])
    weights = {"w": noise(4, 3, 1, 1) / 1000, "v": np.ones((1, 3, 1, 1), "f4"), "cells": cells}
    limits = {"most": [9], "iou": np.float32([0.5]), "least": np.float32([0.7]), "two": 2}
    model = onnx_proto(NMS, **weights, **limits, by_cell=[1, 4, 64], one_class=[1, 1, 64])
    project = project_of(tmp_path, model, "dataset=detection", *IMAGES[1:], "preprocess=yolo")
    repro(project)
    assert [figures["map"] for figures in summary(project).values()] == [100, 100, 100]
    found = Predictions.load(project / "artifacts/predictions/int8.npz").decoded["detections"]
    assert found[:, 0].tolist() == [1, 2, 2, 3, 3, 3]
