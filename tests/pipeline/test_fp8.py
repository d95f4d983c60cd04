import csv
import json

import pytest
from helpers import needs_rtx, noise, onnx_proto
from projects import change, commit, narrowgauge, project_of, repro, summary

from narrowgauge.backends.backend import OnnxRuntime
from narrowgauge.backends.tensorrt import TensorRT

ALL = ["fp32", "fp16", "int8", "fp8"]


def test_it_is_fitted_evaluated_and_gated_only_when_asked_for(project):
    assert {path.stem for path in project.glob("artifacts/onnx/*")} == {"fp32", "fp16", "int8"}
    assert "fp8" not in (project / "metrics/table.csv").read_text()
    change(project, precisions=ALL)
    for_all = {"quantize", "rank_layers", "measure", "report"}
    assert repro(project) == {"build@fp8", "evaluate@fp8"} | for_all
    fp8 = summary(project)["fp8"]
    assert 0 < fp8["kl"] < 0.1
    assert fp8["estimated_relative_bytes"] > 0
    verdict = json.loads(narrowgauge("compare", "--no-baseline", "--format=json", status=None))
    assert [each["precision"] for each in verdict["checks"]] == ALL[1:]
    assert [each["precision"] for each in verdict["estimated_costs"]] == ALL[2:]
    change(project, use={"calibration": "percentile"}, calibration={"percentile": 20})
    assert {"quantize", "evaluate@fp8"} <= repro(project)
    verdict = json.loads(narrowgauge("compare", "--no-baseline", "--format=json", status=1))
    assert verdict["checks"][-1]["value"] > verdict["checks"][-1]["limit"]


def test_alone_it_is_ranked_and_its_graph_goes_when_it_is_no_longer_asked_for(project):
    change(project, precisions=["fp32", "fp8"], calibration={"ignore_cost": True})
    repro(project, "rank_layers")
    rows = list(csv.DictReader((project / "metrics/layers.csv").read_text().splitlines()))
    ranked = [row for row in rows if row["error"]]
    assert {row["precision"] for row in ranked} == {"fp8"}
    assert all(float(row["error"]) > 0 for row in ranked)
    assert len(list(project.glob("artifacts/onnx/*"))) == 4
    change(project, precisions=["fp32"])
    repro(project, "quantize")
    assert {path.stem for path in project.glob("artifacts/onnx/*")} == {"fp32", "fp16", "int8"}


@needs_rtx
def test_its_engine_is_proved_from_the_build_log(finished, tmp_path, monkeypatch):
    text = """g (float[N,3,8,8] x) => (float[N,32,8,8] y) {
        [stem] a = Conv(x, w0)  b = Relu(a)  [body] y = Conv<pads=[1,1,1,1]>(b, w1) }"""
    model = onnx_proto(text, w0=noise(32, 3, 1, 1), w1=noise(32, 32, 3, 3))
    data = [f"dataset.{split}={finished.parent}/data" for split in ("calibration", "evaluation")]
    settings = ["preprocess=inception", "backend=tensorrt_rtx", "precisions=[fp32,fp8]"]
    settings += ["calibration.attention=true", "calibration.ignore_cost=true"]
    limits = ["compare.least_fp8_share=99.5", "compare.largest_output_error=0.2"]
    project = project_of(
        tmp_path, model, "dataset=images", *data, *settings, *limits, "task=outputs"
    )
    repro(project)
    commit(project)
    rows = csv.DictReader((project / "metrics/precisions.csv").read_text().splitlines())
    assert [row["precision"] for row in rows if row["engine"] == "fp8"] == ["fp16", "fp8"]
    assert summary(project)["fp8"]["fp8_share"] == pytest.approx(100 * 288 / 291, abs=1e-3)
    assert "calibration.attention=true changes" in (project / "report/summary.txt").read_text()
    monkeypatch.chdir(project)
    assert "FP8's FP8 share" in narrowgauge("compare", status=1)


@pytest.mark.parametrize(
    ("version", "capability", "named", "builds", "runs"),
    [
        ("1.7.1", (8, 6), (), (89, 120, 121), False),
        ("1.7.1", (8, 9), (86, 89), (89,), True),
        ("1.7.1", (8, 6), (86,), None, False),
        ("11.4.0", (8, 0), (), None, False),
        ("11.4.0", (9, 0), (), (), True),
    ],
)
def test_it_is_built_only_for_cards_that_have_it(pretend, version, capability, named, builds, runs):
    pretend(version, capability=capability)
    library = "tensorrt_rtx" if version == "1.7.1" else "tensorrt"
    backend = TensorRT(library=library, compute_capabilities=named).for_precision("fp8")
    assert (None if backend == OnnxRuntime() else backend.compute_capabilities) == builds
    assert backend.runs_engines() == runs
