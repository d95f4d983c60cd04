"""A model with several heads, and a model of flow, from the settings to the exported folder."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import pandas as pd
import pytest
import yaml
from exporting import exported, scale_output
from helpers import noise, onnx_proto, refused, run, save_image
from manual import documented
from projects import change, commit, failed_repro, narrowgauge, repro, summary
from target import run_script

from narrowgauge.commands.current import configuration
from narrowgauge.tasks.heads import Heads, HeadSettings

COUNT = 12
QUICK = ["model=onnx", "model.path=model.onnx", "dataset=images", "preprocess=plain"]
QUICK += ["calibration=max", "backend=onnxruntime", "precisions=[fp32,int8]"]
QUICK += ["report.ranking_samples=2", "report.recipe_samples=0"]
# Its heads give the brightest colour of each pixel, the red, and the brightest colour of all.
THREE_HEADS = """g (float[N,3,24,32] x)
    => (float[N,3,24,32] lane_seg, float[N,1,24,32] depth, float[N,3] weather) {
    a = Conv(x, same)  shared = Relu(a)
    lane_seg = Conv(shared, same)  depth = Conv(shared, red)
    pooled = GlobalAveragePool(shared)  flat = Flatten(pooled)  weather = Gemm(flat, sure) }"""
COLOURS = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255]])


def scene(seed):
    """Three bands of colour, of which one is wide, that grow brighter from the top."""
    bands = (np.digitize(np.arange(32), [20, 26]) + seed) % 3
    light = np.linspace(90, 250, 24)[:, None, None] - seed
    return np.uint8(light * (0.3 + 0.7 * np.eye(3)[bands])), np.tile(bands, (24, 1))


@pytest.fixture
def three_heads(tmp_path, monkeypatch):
    same = np.eye(3, dtype="f4")
    weights = {"same": same[..., None, None], "red": same[:1, :, None, None], "sure": 40 * same}
    onnx.save(onnx_proto(THREE_HEADS, **weights), tmp_path / "model.onnx")
    for row in range(COUNT):
        save_image(tmp_path / f"frames/{row}.png", scene(COUNT + row)[0])
        image, bands = scene(row)
        save_image(tmp_path / f"val/{row}.png", image)
        save_image(tmp_path / f"lanes/val/{row}.png", COLOURS[bands])
        save_image(tmp_path / f"depths/val/{row}.png", 40 * np.uint16(image[..., 0]))
    (tmp_path / "val.txt").write_text("".join(f"val/{r}.png,{r % 3}\n" for r in range(COUNT)))
    (tmp_path / "colours.csv").write_text("name,r,g,b\nleft,255,0,0\nown,0,255,0\nright,0,0,255\n")
    monkeypatch.chdir(tmp_path)
    heads = yaml.safe_load(documented("docs/tasks.md", "use:\n  task: heads"))["task"]["heads"]
    typed = [
        f"task.heads.{name}.{key}={value.removeprefix('../')}"
        for name, head in heads.items()
        for key, value in head.items()
    ]
    data = ["dataset.calibration=frames", "dataset.evaluation=val.txt"]
    narrowgauge(
        "init", "p", *QUICK, *data, "segmentation.palette=colours.csv", "task=heads", *typed
    )
    monkeypatch.chdir(tmp_path / "p")
    return tmp_path / "p"


def test_each_head_is_scored_shown_and_held(three_heads):
    project = three_heads
    repro(project)
    fp32, int8 = summary(project).values()
    assert (fp32["lanes_miou"], fp32["depth_delta1"], fp32["weather_top1"]) == (100, 100, 100)
    assert int8.keys() >= {"lanes_drop_low", "depth_drop_high", "weather_drop", "weather_kl"}
    assert int8["output_error"] >= int8["depth_output_error"] > 0
    assert {"lanes_miou", "depth_delta1", "weather_top1"} <= set(pd.read_csv("metrics/table.csv"))
    assert pd.read_csv("metrics/classes.csv")["name"].tolist()[:3] == ["left", "own", "right"]
    page = Path("report/index.html").read_text()
    assert all(each in page for each in ("Its lanes mIoU", "Its depth delta1", "<dd>depth</dd>"))

    out = exported(project)
    assert run_script(out, "check.py", "--runtime", "onnxruntime") == 0
    scale_output(out / "int8.onnx", "depth", 0.8)
    assert run_script(out, "check.py", "--runtime", "onnxruntime", "int8") == 1

    # Only the last head's accuracy changes, and only against the baseline.
    commit(project)
    model = onnx.load("../model.onnx")
    model.graph.initializer[2].raw_data = np.diag(np.float32([40, 40, 1])).tobytes()
    onnx.save(model, "../model.onnx")
    repro(project)
    checks = json.loads(narrowgauge("compare", "--format=json", status=1))["checks"]
    failed = {(each["against"], each["measure"]) for each in checks if each["verdict"] == "fail"}
    assert failed == {("HEAD", "weather top-1 drop")}

    # A head's own labels stand in for the dataset's, and are followed.
    (project.parent / "weather.txt").write_text("".join(f"{r}.png,1\n" for r in range(COUNT)))
    change(project, task={"heads": {"weather": {"evaluation": "../weather.txt"}}})
    repro(project)
    assert summary(project)["fp32"]["weather_top1"] == pytest.approx(100 / 3, abs=1e-3)
    (project.parent / "depths/val/3.png").unlink()
    said = failed_repro(project)
    assert "task.heads.depth.evaluation" in said
    assert "val/3.png" in said


def test_a_budget_holds_each_head(three_heads, capsys):
    own = {"depth": {"calibration": "../depths/val"}, "lanes": {"calibration": "../lanes/val"}}
    budget = {"largest_drop": 50, "largest_output_error": 0.5}
    change(three_heads, dataset={"calibration": "../val"}, task={"heads": own}, calibration=budget)
    repro(three_heads, "quantize")
    said = "".join(capsys.readouterr())
    assert all(each in said for each in ("drop of lanes", "drop of depth", "output error is"))


def test_mistakes_in_the_heads_are_named(three_heads):
    change(three_heads, task={"heads": {"lanes": {"output": "lanes"}}})
    assert "task.heads.lanes.output to one or more of: lane_seg" in failed_repro(three_heads)
    change(three_heads, task={"heads": {"lanes": {"evalution": "x"}}})
    with refused("lanes.evalution"):
        configuration()
    with refused("task.heads.a.task", "semantic_segmentation"):
        Heads(heads={"a": HeadSettings("segment")})
    with refused("task.heads.a", "Boxes come from the dataset"):
        Heads(heads={"a": HeadSettings("detection", evaluation="labels")})


def test_a_model_of_flow_with_six_channels(tmp_path, monkeypatch):
    text = "g (float[1,6,24,32] x) => (float[1,2,24,32] y) { a = Conv(x, w)  y = Conv(a, v) }"
    weights = {"w": noise(16, 6, 1, 1), "v": noise(2, 16, 1, 1)}
    onnx.save(onnx_proto(text, **weights), tmp_path / "model.onnx")
    lines = ["image1,image2,flow"]
    for row in range(COUNT):
        pair = [scene(row)[0], scene(row + 1)[0]]
        for name, image in zip("ab", pair, strict=True):
            save_image(tmp_path / f"{name}{row}.png", image)
        flow = np.dstack(pair) / 255 @ (weights["v"].squeeze() @ weights["w"].squeeze()).T
        cv2.writeOpticalFlow(str(tmp_path / f"{row}.flo"), np.float32(np.add(flow, [0.3, -0.4])))
        lines.append(f"a{row}.png,b{row}.png,{row}.flo")
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    monkeypatch.chdir(tmp_path)
    data = ["dataset.calibration=pairs.csv", "dataset.evaluation=pairs.csv"]
    narrowgauge("init", "p", *QUICK, *data, "preprocess.channels=rgb", "compare.least_share=90")
    repro(tmp_path / "p")
    fp32, int8 = summary(tmp_path / "p").values()
    assert fp32["epe"] == pytest.approx(0.5, abs=1e-4)
    assert int8["drop_low"] < int8["epe"] - fp32["epe"] < int8["drop_high"]
    assert 'alt="truth"' in (tmp_path / "p/report/index.html").read_text()
    out = exported(tmp_path / "p")
    run("python", out / "infer.py", out / "fp32.onnx", "a11.png", "b11.png", "--save", "y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"][0].transpose(1, 2, 0), flow, atol=1e-4)
