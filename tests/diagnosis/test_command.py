"""From a verdict that names `narrowgauge diagnose` to a project that passes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from doubles import Fault
from manual import documented
from projects import change, narrowgauge, repro
from ssh_server import python_with_gpu

from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.tuned_file import read_tuned, write_tuned
from narrowgauge.quantize.tuned import Tuned, model_hash

NAMED = "To find where the INT8 engine parts from its graph, run `narrowgauge diagnose int8`."


@pytest.fixture(autouse=True)
def _stages_run_here(monkeypatch):
    def without_evaluation_data(*stages):
        repro(Path.cwd(), *stages)
        shutil.rmtree(paths.BATCHES / "evaluation", ignore_errors=True)

    monkeypatch.setattr("narrowgauge.commands.diagnose.bring_up_to_date", without_evaluation_data)


def test_nan_leaves_no_verdict_until_the_remedy_is_built(project, pretend):
    pretend().faults = [Fault("head", ("int8",), float("nan"))]
    change(project, use={"backend": "tensorrt"}, precisions=["fp32", "int8"])
    own = {"fp16": {"stem": "fp32"}}
    write_tuned(paths.TUNED, Tuned(model_hash(load_graph(paths.IMPORTED_GRAPH)), wider=own))
    repro(project)
    said = narrowgauge("compare", "--no-baseline", status=2)
    assert "No verdict: The INT8 engine parts from its graph: its outputs have NaN" in said
    assert NAMED in said
    page = (project / "report/index.html").read_text()
    assert all(f"<{tag}>narrowgauge diagnose int8</{tag}>" in page for tag in ("kbd", "code"))

    command, _ = documented("docs/diagnose.md", "narrowgauge diagnose").splitlines()
    said = narrowgauge(*command.split()[1:])
    assert "There is a fault in the node 'head'.\nWith 'head' in FP16" in said
    assert read_tuned(paths.TUNED).wider == own | {"int8": {"head": "fp16"}}
    assert not (paths.DIAGNOSIS / "journal").exists()
    assert "build@int8" in repro(project)
    assert "diagnose" not in narrowgauge("compare", "--no-baseline")
    assert narrowgauge("diagnose").count("There is no fault to find.") == 2


def test_by_ssh_a_fault_in_every_type_fails_the_gate_and_is_saved(project, sent, tmp_path):
    python = python_with_gpu(tmp_path / "site", setup="gpu.faults = [doubles.Fault('skip')]")
    device = {"host": "orin", "python": str(python), "folder": str(tmp_path / "there")}
    change(project, use={"device": "ssh", "backend": "auto"}, device=device)
    change(project, precisions=["fp32", "int8"])
    repro(project)
    said = narrowgauge("compare", "--no-baseline", status=2)
    assert "No verdict: The FP32 engine parts from its graph: its error" in said
    assert NAMED in said
    parting = json.loads(paths.ENGINE_METRICS.read_text())["int8"]["parting"]
    assert parting["error"] > parting["limit"] >= 0.02

    said = narrowgauge("diagnose", "INT8", status=1)
    assert "There is a fault in the node 'skip'.\nNo wider type mends" in said
    assert not paths.TUNED.exists()
    saved = paths.DIAGNOSIS / "int8/fault.onnx"
    assert str(saved) in said
    onnx.checker.check_model(saved, full_check=True)
    operators = {node.op_type for node in onnx.load(saved).graph.node}
    assert operators - {"QuantizeLinear", "DequantizeLinear", "Cast"} == {"Add"}
    inputs = dict(np.load(saved.with_name("inputs.npz")))
    (total,) = onnxruntime.InferenceSession(saved).run(None, inputs)
    assert total == pytest.approx(sum(inputs.values()), abs=0.1)


@pytest.mark.parametrize(
    ("backend", "precision", "words"),
    [
        ("onnxruntime", "int8", "No engine can run here"),
        ("auto", "int8", "tensorrt is not installed"),
        ("auto", "fp8", "The project has no fp8. Name one of fp32, fp16, int8"),
    ],
)
def test_what_cannot_be_searched_gets_one_message(project, pretend, backend, precision, words):
    pretend(version=None)
    change(project, use={"backend": backend})
    said = narrowgauge("diagnose", precision, status=1)
    assert words in said
    assert len(said.splitlines()) == 1
