"""`narrowgauge quantize`, and the search for a recipe."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import onnx_proto, pixels, save_image, sha256
from projects import COLOURS, change, narrowgauge, repro, save_inputs, summary

COMMAND = ("quantize", "model.onnx", "images", "--output", "int8.onnx")
QUICK = ("preprocess=inception", "calibration=max")


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    """Six class folders of ten images each."""
    save_inputs(tmp_path)
    for row in range(60):
        image = COLOURS[row % 6] + pixels(8, 8, 3, seed=100 + row) % 56
        save_image(tmp_path / f"images/{row % 6}/{row}.png", image)
    monkeypatch.chdir(tmp_path)


def suggested(output):
    found = re.search(r"Nothing was changed\. Try: (.*)", output)
    return found and shlex.split(found[1])


def test_the_printed_command_gives_the_same_graph(tmp_path):
    before = set(tmp_path.iterdir())
    output = narrowgauge(*COMMAND, "preprocess=inception", "backend=onnxruntime")
    assert set(tmp_path.iterdir()) - before == {tmp_path / "int8.onnx"}
    assert "On 12 images that were held back, run by onnxruntime" in output
    assert re.search(r"int8 +100\.00", output)
    assert "Nothing was timed" in output
    assert "warning" not in output
    program, *arguments = shlex.split(output.splitlines()[-1])
    assert (program, arguments[-1]) == ("narrowgauge", "calibration.samples=48")
    narrowgauge(*arguments)
    repro(project := tmp_path / "my-project", "quantize")
    graph = project / "artifacts/onnx/int8.onnx"
    assert graph.read_bytes() == (tmp_path / "int8.onnx").read_bytes()


def test_folders_that_are_no_classes_give_no_labels(tmp_path):
    shutil.rmtree("images/5")
    for label in range(5):
        shutil.move(f"images/{label}", f"images/day {label}")
    output = narrowgauge(*COMMAND, "preprocess=inception", "calibration=mse")
    assert "give no labels" in output
    assert ("agreement" in output, "top-1" in output) == (True, False)
    narrowgauge(*shlex.split(output.splitlines()[-1])[1:])
    repro(project := tmp_path / "my-project", "quantize")
    graph = project / "artifacts/onnx/int8.onnx"
    assert graph.read_bytes() == (tmp_path / "int8.onnx").read_bytes()


def test_a_class_of_the_users_runs_in_the_users_folder():
    Path("own_recipe.py").write_text(
        "from pathlib import Path\n"
        "from narrowgauge.targets import Recipe\n"
        "class Own(Recipe):\n"
        "    def tensor(self, pixels, target):\n"
        "        Path('seen').touch()\n"
        "        return super().tensor(pixels, target)\n"
    )
    narrowgauge(*COMMAND, *QUICK, "preprocess._target_=own_recipe.Own")
    assert Path("seen").exists()


def test_fp8_is_written_when_it_is_asked_for():
    narrowgauge(*COMMAND, "preprocess=inception", "calibration=mse", "precisions=[fp32,fp8]")
    types = {each.data_type for each in onnx.load("int8.onnx").graph.initializer}
    assert onnx.TensorProto.FLOAT8E4M3FN in types


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ("images --output int8.onnx", "Valid choices: caffe, detr, imagenet"),
        ("nowhere --output int8.onnx preprocess=plain", "nowhere does not exist"),
        ("images --output ./model.onnx preprocess=plain", "the float model's own file"),
        ("images --output images/0/0.png preprocess=plain", "ends in .onnx"),
        ("one.txt --output int8.onnx preprocess=plain", "only one image"),
        ("images --output int8.onnx preprocess=plain calibration.sample=3", "samples"),
        ("images --output mine.onnx preprocess=plain", "replace it with --force"),
        ("images --output to-mine.onnx preprocess=plain", "a link to"),
        ("images --output to-model.onnx preprocess=plain --force", "the float model's own file"),
        ("images --output one.txt/q.onnx preprocess=plain", "no folder to write in"),
        ("images --output q.onnx device=ssh device.host=orin", "device would do nothing"),
        ("images --output q.onnx use.backend=tensorrt", "builds no engines"),
        ("images --output q.onnx backend.max_batch=4", "builds no engines"),
        ("images --output q.onnx ++compare.least_share=90", "gives no verdict"),
        ("images --output q.onnx report.thumbnails=3", "writes no report"),
        ("images --output q.onnx model.path=mine.onnx", "model.path is given twice"),
        ("images --output q.onnx dataset.calibration=data", "calibration is given twice"),
        ("images --output q.onnx preprocess=plain precisions=[fp32,int8,fp8]", "one graph"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, arguments, part):
    (tmp_path / "one.txt").write_text("images/0/0.png\n")
    shutil.copy("model.onnx", "mine.onnx")
    for name in ("mine.onnx", "model.onnx"):
        Path(f"to-{name}").symlink_to(name)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert part in narrowgauge("quantize", "model.onnx", *arguments.split(), status=1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_only_its_own_unchanged_graph_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    graph = tmp_path / "home/int8.onnx"
    Path("int8.onnx").symlink_to(graph)
    narrowgauge("quantize", "model.onnx", "images", "--output=~/int8.onnx", *QUICK)
    first = graph.read_bytes()
    narrowgauge(*COMMAND, *QUICK, "calibration.samples=2")
    assert Path("int8.onnx").is_symlink()
    assert graph.read_bytes() != first
    edited = onnx.load(graph)
    edited.doc_string = "mine"
    onnx.save(edited, graph)
    assert "changed since" in narrowgauge(*COMMAND, *QUICK, status=1)
    assert onnx.load(graph) == edited
    narrowgauge(*COMMAND, *QUICK, "--force")
    assert graph.read_bytes() == first
    said = narrowgauge("quantize", graph, "images", "--output=again.onnx", *QUICK, status=1)
    assert "quantised already" in said
    assert not Path("again.onnx").exists()


def test_an_evaluation_set_is_measured_and_nothing_is_held_back():
    settings = ["dataset.evaluation=data/evaluation.txt", "precisions=[fp32,fp16,int8]"]
    output = narrowgauge(*COMMAND, *QUICK, *settings, "calibration.samples=100")
    assert "On 10 images of the evaluation set" in output
    assert "calibration.samples is 100, and only 60" in output
    assert "calibrated on 60 images" in output
    assert re.search(r"fp16 +100\.00", output)


@pytest.mark.parametrize("given", ["flat dataset.evaluation_targets=masks", "pairs.csv"])
def test_masks_alone_belong_to_the_images(given):
    weights = np.float32([[-1, 0, 0], [1, 0, 0]]).reshape(2, 3, 1, 1)
    text = "g (float[N,3,8,8] x) => (float[N,2,8,8] y) { y = Conv(x, w) }"
    onnx.save(onnx_proto(text, w=weights), "model.onnx")
    for row in range(10):
        is_red = pixels(8, 8, 1, seed=row) > 127
        save_image(Path(f"flat/{row}.png"), np.uint8(is_red * [255, 0, 0]))
        save_image(Path(f"masks/{row}.png"), np.uint8(is_red[..., 0]))
    pairs = (f"flat/{row}.png,masks/{row}.png" for row in range(10))
    Path("pairs.csv").write_text("\n".join(["image,mask", *pairs]))
    output = narrowgauge("quantize", "model.onnx", *given.split(), "--output=q.onnx", *QUICK)
    assert "mIoU" in output
    assert re.search(r"int8 +100\.00", output)


def test_the_printed_command_has_variables_for_secrets(server, monkeypatch):
    model = onnx.load("model.onnx").SerializeToString()
    server.files["/m.onnx?sig=S3ntinel-of-quantize"] = model
    url = server.url + next(iter(server.files))
    checksum = f"model.checksum={sha256(model)}"
    output = narrowgauge("quantize", url, "images", "--output=q.onnx", *QUICK, checksum)
    assert "S3ntinel" not in output
    assert b"S3ntinel" not in Path("q.onnx").read_bytes()
    assert "export MODEL_PATH" in output
    monkeypatch.setenv("MODEL_PATH", url)
    narrowgauge(*shlex.split(output.splitlines()[-1])[1:])
    assert "path: ${oc.env:MODEL_PATH}" in Path("my-project/params.yaml").read_text()


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("preprocess.channels=bgr", "preprocess.channels=rgb"),
        ("model.label_offset=1", "model.label_offset=0"),
    ],
)
def test_the_setting_that_works_is_printed(tmp_path, wrong, right):
    paths = sorted(tmp_path.glob("images/*/*"))
    (tmp_path / "list.txt").write_text("".join(f"{path},{path.parent.name}\n" for path in paths))
    command = ["quantize", "model.onnx", "list.txt", "--output=q.onnx", "calibration=max"]
    assert suggested(narrowgauge(*command, "preprocess=inception", wrong)) == [right]


def test_a_project_is_told_and_is_not_changed(project):
    change(project, preprocess={"channels": "bgr"})
    params = (project / "params.yaml").read_text()
    repro(project)
    assert summary(project)["fp32"]["top1"] < 50
    assert (project / "params.yaml").read_text() == params
    said = narrowgauge("compare", "--no-baseline", status=None)
    assert suggested(said) == ["preprocess.channels=rgb"]
    assert "dvc exp run -S ++preprocess.channels=rgb" in (project / "report/index.html").read_text()


def test_wrong_labels_that_no_setting_mends_get_no_suggestion(tmp_path):
    labels = np.random.default_rng(0).integers(0, 6, 60)
    paths = sorted(tmp_path.glob("images/*/*"))
    lines = (f"{path},{label}\n" for path, label in zip(paths, labels, strict=True))
    (tmp_path / "list.txt").write_text("".join(lines))
    command = ["quantize", "model.onnx", "list.txt", "--output=q.onnx", "calibration=max"]
    assert suggested(narrowgauge(*command, "preprocess=inception")) is None
