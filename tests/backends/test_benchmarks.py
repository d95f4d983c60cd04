"""benchmarks/gpu.py against the doubles, and benchmarks/rtx_plan.py against real builds."""

import json
import runpy
import sys

import pytest
from helpers import ROOT, needs_rtx, noise, observed, quantize_arrays, run, sample_graph

from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.models.normalise import normalise
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.ranges import Max
from narrowgauge.runner.log_layers import EngineLayer, LoggedTensor

GPU, RTX_PLAN = (
    runpy.run_path(str(ROOT / f"benchmarks/{name}.py")) for name in ("gpu", "rtx_plan")
)


@pytest.fixture
def work(tmp_path):
    model, samples = sample_graph("residual", 4)
    statistics = observed(model, samples)
    fp16, int8 = (
        to_fp16(model, statistics),
        quantize_arrays(model, statistics, samples, Max()).model,
    )
    for name in ("fp16", "modelopt_entropy", "ours_auto", "ours_auto_rtx"):
        save_graph(fp16 if name == "fp16" else int8, tmp_path / f"Net-B16/{name}.onnx")
    (tmp_path / "peers").mkdir()
    return tmp_path


@pytest.fixture
def benchmark(monkeypatch):
    """Its exit status or message. It runs in this process, where the doubles are."""
    monkeypatch.setattr("narrowgauge.runner.timing.ROUNDS", 2)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpu.py", *map(str, arguments)])
        try:
            GPU["main"]()
        except SystemExit as stop:
            return stop.code
        return 0

    return call


@pytest.mark.parametrize(
    ("version", "options", "runtime"),
    [
        ("10.16.1", [], "tensorrt 10.16.1"),
        ("1.7.1", [], "tensorrt_rtx 1.7.1"),
        ("11.4.0", ["--backend", "tensorrt", "--models", "Net-B/16"], "tensorrt 11.4.0"),
    ],
)
def test_every_graph_is_timed(pretend, work, benchmark, capsys, version, options, runtime):
    pretend(version, name="Card")
    assert benchmark(work, "--batch", 2, *options) == 0
    printed, results = capsys.readouterr().out, json.loads((work / "gpu.json").read_text())
    assert results["runtime"].startswith(runtime)
    assert "on Card (SM86" in results["runtime"]
    assert results["runtime"] in printed
    assert "| FP16 | 2 | 2.000 | 2.000 | 1.00 |  | cuda_graph |" in printed
    assert printed.count("| 2 | 2.000 | 2.000 | 1.00 | 4 of 4 | cuda_graph |") == 3
    assert [row["latency_median_ms"] for row in results["models"]["Net-B16"].values()] == [2] * 4


def test_the_speed_up_is_over_fp16_at_the_same_batch():
    def row(batch, ms):
        layers = {"quantised_layers": 3, "int8_layers": 2, "timed_with": "cuda_graph"}
        return {"batch": batch, "latency_median_ms": ms, "latency_p99_ms": 9, **layers}

    assert GPU["cells"](row(8, 2), row(8, 3))[3:5] == ["1.50", "2 of 3"]
    assert GPU["cells"](row(1, 2), row(8, 3))[3] == ""


def test_a_missing_or_failing_graph_does_not_stop_the_others(pretend, work, benchmark, capsys):
    pretend().failing["build"] = 0
    (work / "Net-B16/ours_auto_rtx.onnx").unlink()
    assert benchmark(work) == 1
    printed, errors = capsys.readouterr()
    assert "| FP16 |  | failed |" in printed
    assert printed.count("| 8 | 2.000 | 2.000 |  | 4 of 4 |") == 2
    assert "no implementation for node stem" in errors
    assert "ours_auto_rtx.onnx is missing. `python benchmarks/int8.py DATA" in errors


@pytest.mark.parametrize(
    ("machine", "options", "words"),
    [
        ({"package": None}, [], "Nothing was timed, since no GPU was found"),
        ({"version": None}, [], "tensorrt_rtx is not installed"),
        ({}, ["--backend", "tensorrt_rtx"], "pip install tensorrt-rtx"),
        ({}, ["--models", "Other"], "Other. `python benchmarks/int8.py DATA"),
    ],
)
def test_one_message_says_why_nothing_ran(
    pretend, work, benchmark, capsys, machine, options, words
):
    pretend(**machine)
    assert words in benchmark(work, *options)
    assert capsys.readouterr() == ("", "")
    assert not (work / "gpu.json").exists()


def test_an_empty_folder_says_how_to_fill_it(pretend, tmp_path, benchmark):
    pretend()
    assert f"`python benchmarks/int8.py DATA {tmp_path}`" in benchmark(tmp_path)


def kernel(kind, name, reads, writes):
    """Each tensor is a megabyte."""
    inputs, outputs = (
        tuple(LoggedTensor(each, (500, 500), "Float") for each in names)
        for names in (reads, writes)
    )
    return EngineLayer(name, kind, "", (), inputs, (), outputs)


def test_at_best_a_kernel_joins_one_layer_that_feeds_it_alone():
    kernels = [
        kernel("correlation", "first", "x", "a"),
        kernel("correlation", "shortcut", "x", "b"),
        kernel("kgen", "__myl_AddRelu", "ab", "c"),  # joins one of the two
        kernel("gemm", "product", "c", "d"),
        kernel("kgen", "__myl_Relu", "d", "e"),  # d has another reader
        kernel("correlation", "last", "de", "f"),
        kernel("kgen", "__myl_ReluSlic", "f", "g"),  # moves data
        kernel("kgen", "__myl_Cast", "g", "y"),  # follows no convolution
    ]
    expected = {"kernels": 7, "mb_listed": 18, "mb_at_best": 16, "engine_mb": 3}
    assert RTX_PLAN["cost_of"](kernels, 3_000_000) == expected


@needs_rtx
def test_the_plan_of_a_real_build(work):
    command = (sys.executable, ROOT / "benchmarks/rtx_plan.py", work / "Net-B16/ours_auto.onnx")
    *listing, last = run(*command, "--batch", 64, "-v").splitlines()
    cost, joined = json.loads(last), sum(" + kgen " in line for line in listing)
    assert sum("correlation" in line and "Int8[64x" in line for line in listing) == 4
    assert joined >= 2
    assert cost["kernels"] == len(listing) - 1 - joined
    assert 0 < cost["mb_at_best"] < cost["mb_listed"]


@needs_rtx
def test_the_plan_of_resnet18_in_fp16(real_data, tmp_path):
    model, _ = normalise(load_graph(real_data / "onnx/resnet18.onnx"), InputRequest())
    save_graph(to_fp16(model, observed(model, noise(1, 3, 224, 224))), tmp_path / "m.onnx")
    cost = RTX_PLAN["plan_cost"](tmp_path / "m.onnx", 8)
    expected = {"kernels": 25, "mb_listed": 137, "mb_at_best": 137, "engine_mb": 24.6}
    assert cost == pytest.approx(expected, rel=0.02)
