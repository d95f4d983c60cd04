"""The manual's layout, in a project and with mistakes in it."""

import sys

import numpy as np
import pytest
from exporting import exported
from helpers import noise, onnx_proto, pixels, refused, save_image
from manual import documented
from predicted import predicted
from projects import change, failed_repro, project_of, repro, summary
from target import run_script

from narrowgauge.backends.session import Session
from narrowgauge.common.graphs import load_graph
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.settings import DetectionSettings

# In an input of 32x32, the cell in row 1 and column 2 has class 1, from (12, 8) to (28, 24).
HEAD = np.tile(np.float32([1, 1, 1, 1, -9, -9]), (1, 21, 1))
HEAD[0, 6] = [1, 0.5, 1, 1.5, -9, 2]


@pytest.fixture(autouse=True)
def forget_the_module():
    yield
    sys.modules.pop("sides", None)


@pytest.mark.slow
def test_the_manuals_layout(tmp_path):
    source = documented("docs/detectors.md", "# sides.py")
    for row in range(3):
        save_image(tmp_path / f"data/{row}.png", pixels(32, 32, 3, seed=row))
        (tmp_path / f"data/{row}.txt").write_text("1 0.625 0.5 0.5 0.5")
    nodes = "c = Conv<strides=[8,8]>(x, w)  m = ReduceMean<keepdims=0>(c)  head = Add(m, table)"
    text = f"g (float[1,3,32,32] x) => (float[1,21,6] head) {{ {nodes} }}"
    model = onnx_proto(text, w=noise(16, 3, 1, 1) / 200, table=HEAD)
    data = ["dataset=detection", "dataset.calibration=data", "dataset.evaluation=data"]
    project = project_of(tmp_path, model, *data, "preprocess=yolo", "precisions=[fp32,int8]")
    assert "might fit" in failed_repro(project, "import_model")

    (project / "sides.py").write_text(source)
    change(project, detection={"layout": "sides.Sides"})
    repro(project)
    assert summary(project)["int8"]["map"] == 100
    folder = exported(project)
    assert run_script(folder, "check.py", "--runtime", "onnxruntime") == 0
    session = Session(load_graph(folder / "deepstream.onnx"))
    (rows,) = session.run({"x": np.zeros((1, 3, 32, 32), np.float32)}).values()
    np.testing.assert_allclose(rows[rows[..., 4] > 0.25], [[12, 8, 28, 24, 0.88, 1]], atol=0.01)

    (project / "sides.py").write_text(source.replace("places + 0.5", "places + 0.75"))
    del sys.modules["sides"]
    rerun = repro(project)
    assert {"quantize", "evaluate@fp32", "report"} <= rerun
    assert not rerun & {"decode@evaluation", "decode@calibration"}
    assert summary(project)["fp32"]["map"] == 30  # the IoU is 196 / 316


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ('output("head")', 'output("y")', "`decode` fails: KeyError('y')"),
        ("[8, 16, 32]", "[8, 16]", "`decode` fails: ValueError"),
        ("Candidates(corners,", "Candidates(centres,", "makes corners (21x2), scores (21x2)"),
        ("(Layout)", "", "a subclass of Layout"),
        ("def decode", "decode", "cannot be imported"),
    ],
)
def test_a_mistake_in_it_is_named(tmp_path, monkeypatch, right, wrong, fault):
    source = documented("docs/detectors.md", "# sides.py")
    (tmp_path / "sides.py").write_text(source.replace(right, wrong))
    monkeypatch.syspath_prepend(tmp_path)
    with refused("sides.Sides", fault):
        predicted(AutoTask(DetectionSettings("sides.Sides")), {"head": HEAD}, (32, 32))
