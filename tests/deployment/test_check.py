"""The exported `check.py` passes sound models, and fails those that are broken in any output."""

import shutil

import numpy as np
import pytest
from exporting import exported, scale_output
from helpers import noise, onnx_proto, pixels, save_image
from projects import project_of, repro
from target import run_script

ON_THE_CPU = ("check.py", "--runtime", "onnxruntime")
# 250 objects side by side, as centre, size, objectness and two classes.
CROWD = np.float32(
    [[4 + 8 * (row % 16), 4 + 8 * (row // 16), 6, 6, 0.9, 0.9, 0.1] for row in range(250)]
)
QUERIES = {
    "logits": np.float32([[4, -4, -4]] * 12),
    "pred_boxes": CROWD[:12, :4] / 128,
    "pred_masks": 4 * noise(12, 32, 32),
}
MODELS = {
    "yolov5": ({"y": CROWD}, ["task=detection", "detection.layout=yolov5"]),
    "raw": (
        {"head": noise(21, 4, 4), "mixed": (CROWD * [4, 4, 4, 4, 1, 1, 1]).T},
        ["task=outputs"],
    ),
    "detr": (QUERIES, ["task=detection"]),
    "detr with masks": (QUERIES, ["task=instance_segmentation"]),
}


def model_giving(tables):
    """Each output is its table, moved a little by a convolution of the image."""
    nodes = "c = Conv<strides=[8,8]>(x, w)  m = ReduceMean<keepdims=0>(c)  "
    nodes += " ".join(f"{name} = Add(m, {name}_table)" for name in tables)
    shapes = {name: ",".join(map(str, table.shape)) for name, table in tables.items()}
    outputs = ", ".join(f"float[1,{shape}] {name}" for name, shape in shapes.items())
    constants = {f"{name}_table": np.float32(table[None]) for name, table in tables.items()}
    text = f"g (float[1,3,128,128] x) => ({outputs}) {{ {nodes} }}"
    return onnx_proto(text, w=noise(16, 3, 1, 1) / 200, **constants)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    made = {}

    def folder(name):
        if name not in made:
            tables, settings = MODELS[name]
            place = tmp_path_factory.mktemp("model")
            for row in range(3):
                save_image(place / f"data/{row}.png", pixels(128, 128, 3, seed=row))
            data = ["dataset=images", "dataset.calibration=data", "dataset.evaluation=data"]
            project = project_of(place, model_giving(tables), *data, "preprocess=yolo", *settings)
            repro(project, "quantize", "decode@evaluation")
            made[name] = exported(project)
        return made[name]

    return folder


@pytest.mark.parametrize("name", MODELS)
def test_sound_graphs_pass(folder_of, capsys, name):
    assert run_script(folder_of(name), *ON_THE_CPU) == 0
    said = capsys.readouterr().out
    assert all(f"{precision}.onnx: pass" in said for precision in ("fp32", "fp16", "int8"))
    assert "say nothing of TensorRT's" in said


FAULTS = {
    "no objectness": ("yolov5", "y", [1, 1, 1, 1, 0, 1, 1]),
    "larger boxes": ("yolov5", "y", [1, 1, 1.3, 1.3, 1, 1, 1]),
    "150 of 250 lost": ("yolov5", "y", np.arange(250)[:, None] < 100),
    "NaN": ("yolov5", "y", np.nan),
    "a dead head": ("raw", "head", 0),
    "no scores beside pixels": ("raw", "mixed", np.arange(7)[:, None] < 4),
    "dead masks that are not scored": ("detr", "pred_masks", 0),
    "dead masks": ("detr with masks", "pred_masks", 0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_graph_fails_and_the_others_are_still_checked(folder_of, tmp_path, capsys, fault):
    name, output, factors = FAULTS[fault]
    folder = shutil.copytree(folder_of(name), tmp_path / "folder")
    scale_output(folder / "int8.onnx", output, factors)
    assert run_script(folder, *ON_THE_CPU, "int8", "fp16") == 1
    said = capsys.readouterr().out
    assert ("int8.onnx: FAIL, its " in said, "fp16.onnx: pass" in said) == (True, True)


def test_a_damaged_folder_fails_no_model(folder_of, tmp_path, capsys):
    folder = shutil.copytree(folder_of("raw"), tmp_path / "folder")

    def refusal(*arguments):
        assert run_script(folder, *ON_THE_CPU, *arguments) == 2
        said = capsys.readouterr()
        assert ("FAIL" not in said.out, said.err.count("error: ")) == (True, 1)
        return said.err

    assert "int8.engine does not exist" in refusal("int8.engine")
    assert "README.md exists, and is not one of ours" in refusal("--save", "README.md")
    samples = max((folder / "checks").iterdir(), key=lambda path: path.stat().st_size)
    samples.write_bytes(samples.read_bytes()[:-1])
    assert f"{samples.name} is missing, cut or edited" in refusal()
    plan = folder / "checks/plan.json"
    plan.write_text(plan.read_text().replace('"limits": {', '"limits": {"boxes": 9,'))
    assert "plan.json is of no use (it was edited)" in refusal()
