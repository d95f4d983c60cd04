"""`dvc repro` with `device=ssh`, and what becomes of its measurements."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import run
from manual import documented
from projects import change, commit, failed_repro, narrowgauge, repro, summary
from ssh_server import bare_python, python_with_gpu


def on_device(project, python, backend, **more):
    device = {"host": "orin", "python": str(python), "folder": str(project.parent / "there")}
    change(project, use={"device": "ssh", "backend": backend}, device=device | more)


@pytest.fixture(autouse=True)
def _stages_run_here(monkeypatch):
    def in_this_process(*stages):
        repro(Path.cwd(), *stages)

    for command in ("attach", "score"):
        monkeypatch.setattr(f"narrowgauge.commands.{command}.bring_up_to_date", in_this_process)


def engines(project):
    return json.loads((project / "metrics/engines.json").read_text())


def test_onnx_runtime_on_a_bare_python_gives_the_same_accuracy_and_its_own_times(project, sent):
    here = summary(project)
    change(project, decode={"evaluation_as_bytes": True})
    on_device(project, bare_python("jetpack5"), "onnxruntime", name="=board")
    assert {"evaluate@int8", "measure", "report"} <= repro(project)
    for precision, figures in summary(project).items():
        assert figures["top1"] == here[precision]["top1"]
        assert figures["kl"] == pytest.approx(here[precision]["kl"], rel=0.2, abs=1e-6)
        assert figures["runtime"].startswith("onnxruntime 1.16.3 (CPU) on ")
    int8 = engines(project)["int8"]
    assert (int8["device"], int8["timed_by"]) == ("=board", "onnxruntime")
    assert 0 < int8["speedup_low"] <= int8["speedup"] <= int8["speedup_high"]
    assert engines(project)["fp16"]["speedup"] == 1
    assert list(pd.read_csv(project / "metrics/devices.csv")["device"]) == ["'=board"] * 3
    assert set(pd.read_csv(project / "metrics/layer_times.csv")["precision"]) == set(here)
    assert "ONNX Runtime" in (project / "report/summary.txt").read_text()

    sent()
    change(project, device={"name": "board"})
    assert repro(project) == {"report"}
    assert sent() == b""


def test_tensorrt_builds_evaluates_and_times_there_and_ci_gates_without_it(
    project, sent, tmp_path, monkeypatch
):
    python = python_with_gpu(tmp_path / "site", "8.6.1", "gpu.int8_speed = 1.25")
    on_device(project, python, "auto")
    change(project, compare={"least_speedup": 1.2})
    repro(project)
    int8 = engines(project)["int8"]
    assert (int8["device"], int8["graph"], int8["timed_with"]) == (
        "Orin",
        "FP32 scales",
        "cuda_graph",
    )
    assert (int8["speedup"], int8["speedup_low"], int8["latency_median_ms"]) == (1.25, 1.25, 1.6)
    assert int8["engine_bytes"] == (project / "artifacts/engines/int8/int8.engine").stat().st_size
    assert (int8["graph_agreement"], summary(project)["int8"]["int8_share"]) == (100, 100)
    layers = pd.read_csv(project / "metrics/layer_times.csv").query("precision == 'int8'")
    assert set(layers["layer_precision"]) == {"int8"}
    assert layers["ms"].sum() == pytest.approx(1.6, abs=1e-3)
    assert "Ship INT8" in (project / "report/summary.txt").read_text()

    # A change of calibration runs only INT8 there, and sends no sample again.
    sent()
    change(project, use={"calibration": "max"})
    on_the_device = repro(project) - {"quantize", "rank_layers", "report"}
    assert on_the_device == {"build@int8", "evaluate@int8", "measure"}
    assert b'"tables"' not in sent()

    narrowgauge(*documented("docs/devices.md", "narrowgauge attach artifacts").split()[1:])
    repro(project)
    assert len(pd.read_csv(project / "metrics/devices.csv")) == 3
    run("dvc", "remote", "add", "--default", "store", tmp_path / "store", cwd=project)
    commit(project)
    run("dvc", "push", cwd=project)
    python.unlink()
    run("git", "clone", project, clone := project.with_name("ci"))
    run("dvc", "pull", cwd=clone)
    monkeypatch.chdir(clone)
    sent()
    assert repro(clone) == set()
    assert "1.25" in narrowgauge("compare")

    monkeypatch.setenv("NARROWGAUGE_OFFLINE", "1")
    assert "build@int8" in repro(clone)
    assert engines(clone)["int8"]["speedup"] == 1.25
    narrowgauge("compare")
    change(clone, compare={"least_speedup": 1.3})
    repro(clone)
    narrowgauge("compare", status=1)
    change(clone, backend={"opt_batch": 4})
    repro(clone)
    assert "speedup" not in engines(clone).get("int8", {})
    assert "backend.opt_batch was 8, and is 4" in narrowgauge("compare", "--no-baseline", status=2)
    assert sent() == b""


def test_a_failed_stage_keeps_what_was_finished_and_a_changed_device_is_noticed(
    project, sent, tmp_path
):
    on_device(project, python_with_gpu(tmp_path / "site"), "tensorrt")
    change(project, precisions=["fp32", "fp16"])
    assert repro(project, "build") == {"build@fp32", "build@fp16"}
    python_with_gpu(tmp_path / "site", setup="gpu.failing['cudaMalloc'] = 0")
    assert "On orin: cudaMalloc failed" in failed_repro(project)
    python_with_gpu(tmp_path / "site", "10.0.1")
    said = failed_repro(project)
    assert "had tensorrt 10.16.1" in said
    run(*said.split("`")[1].split(), cwd=project)
    repro(project)
    assert engines(project)["fp16"]["runtime"].startswith("tensorrt 10.0.1")

    mine = shutil.copyfile(
        project / "artifacts/engines/fp32/fp32.engine", tmp_path / "my own.engine"
    )
    output = narrowgauge("score", mine)
    scored = json.loads(output[output.index("{") :])
    assert (scored["top1"], scored["speedup"]) == (summary(project)["fp32"]["top1"], 1)
    assert scored["verdict"] in ("pass", "inconclusive")
    narrowgauge("attach", scored["measurement"])
    assert repro(project) == {"report"}
    rows = pd.read_csv(project / "metrics/devices.csv")
    assert list(rows["precision"]) == ["fp32", "fp16", "my own.engine"]


@pytest.mark.slow
def test_a_sweep_measures_its_points_there(project, sent, tmp_path):
    on_device(project, python_with_gpu(tmp_path / "site", setup="gpu.int8_speed = 1.25"), "auto")
    narrowgauge("sweep", "calibration=max")
    (point,) = pd.read_csv(next(project.glob("sweeps/*/table.csv"))).itertuples()
    assert point.speedup == 1.25
