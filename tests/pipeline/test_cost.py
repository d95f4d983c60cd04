"""`tuned_for`, and what the report says of INT8's cost."""

import html
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pandas as pd
import pytest
from helpers import noise, onnx_proto, pixels, run, save_image
from projects import (
    change,
    commit,
    give_stages_a_gpu,
    narrowgauge,
    repro,
    repro_in_processes,
    summary,
)

from narrowgauge import NarrowgaugeError, run_stage
from narrowgauge.common.graphs import load_graph
from narrowgauge.lint.verdict import lint
from narrowgauge.pipeline.results import cost_estimate

SEPARABLE = """separable (float[N,3,8,8] x) => (float[N,6] y) {
    [stem] a = Conv<pads=[1,1,1,1]>(x, w1)
    b = Relu(a)
    [depthwise] c = Conv<pads=[1,1,1,1], group=32>(b, w2)
    d = Relu(c)
    [pointwise] e = Conv(d, w3)
    f = GlobalAveragePool(e)
    g = Flatten(f)
    [thin] y = Gemm<transB=1>(g, w4)
}"""
SHAPES = {"w1": (32, 3, 3, 3), "w2": (32, 1, 3, 3), "w3": (32, 32, 1, 1), "w4": (6, 32)}


def terminal_and_page():
    page = html.unescape(Path("report/index.html").read_text())
    return Path("report/summary.txt").read_text(), page


def report_again():
    """The stage alone and in this process, so that lint can be replaced."""
    run_stage("report")


def float_layers():
    precisions = pd.read_csv("metrics/layers.csv", index_col="layer")["precision"]
    return precisions[precisions != "int8"].to_dict()


def test_tuned_for_reshapes_the_graph_and_reruns_nothing_before(project):
    weights = {name: noise(*shape) / 4 for name, shape in SHAPES.items()}
    onnx.save(onnx_proto(SEPARABLE, **weights), project.parent / "model.onnx")
    repro(project)
    assert float_layers() == {"thin": "fp16"}
    commit(project)

    # Its weights are random, so there is no accuracy to judge.
    change(project, compare={"least_share": None, "least_agreement": 50})
    change(project, tuned_for="tensorrt_rtx")
    assert repro(project) == {"quantize", "rank_layers", "build@int8", "evaluate@int8", "report"}
    assert float_layers() == {"depthwise": "fp16", "thin": "fp16"}
    assert "depthwise" not in terminal_and_page()[0]
    provenance = json.loads(Path("metrics/run.json").read_text())["provenance"]
    assert provenance["tuned for"] == "tensorrt_rtx"
    compared = narrowgauge("compare", "--format=markdown")
    assert '| tuned_for | "tensorrt" | "tensorrt_rtx" |' in compared
    assert "| HEAD | tensorrt | 8 |" in compared
    assert "| the workspace | tensorrt_rtx | 8 |" in compared

    change(project, calibration={"float_type": "fp32"})
    repro(project, "rank_layers")
    assert float_layers() == {"depthwise": "fp32", "thin": "fp32"}


def test_where_nothing_pays_the_verdict_and_the_export_are_fp16(project):
    text = """g (float[N,3,8,8] x) => (float[N,6] y) {
        a = LogSoftmax<axis=1>(x)  [lone] b = Conv(a, w)  c = LogSoftmax<axis=1>(b)
        d = GlobalAveragePool(c)  y = Flatten(d) }"""
    onnx.save(onnx_proto(text, w=noise(6, 3, 1, 1)), project.parent / "model.onnx")
    change(project, compare={"least_share": None, "least_agreement": 50})
    repro(project)
    assert float_layers() == {"lone": "fp16"}
    for said in (*terminal_and_page(), narrowgauge("compare", "--no-baseline")):
        assert "Ship FP16." in said
    assert "INT8 costs more than FP16 in every part" in terminal_and_page()[0]
    assert "to deploy fp16" in narrowgauge("export", "../out")


def test_the_estimate_is_lints_and_is_marked(project):
    verdict = lint(load_graph(Path("artifacts/onnx/int8.onnx")), "tensorrt")
    fp32, fp16, int8 = summary(project).values()
    assert not [key for key in fp32 if key.startswith("estimated")]
    assert fp16["estimated_bytes_moved"] == verdict.fp16_bytes_moved
    assert int8["estimated_relative_bytes"] == round(verdict.relative_bytes, 4)
    assert int8["estimated_relative_kernels"] == round(verdict.relative_kernels, 4)
    terminal, page = terminal_and_page()
    ratios = [f"{int8[f'estimated_relative_{name}']:.2f}" for name in ("bytes", "kernels")]
    assert terminal.splitlines()[3].split()[-2:] == ratios
    for text in (terminal, page):
        assert "estimated and not timed, for tensorrt at a batch of 8." in text


def test_a_fixed_batch_is_the_one_estimated(project):
    model = load_graph(Path("artifacts/onnx/int8.onnx"))

    def figures(batch):
        estimate = cost_estimate.CostEstimate()
        estimate.add("int8", model, "tensorrt", batch)
        return estimate.figures["int8"]

    small = figures(2)
    assert small["estimated_bytes_moved"] < figures(16)["estimated_bytes_moved"]
    model.graph.inputs[0].shape = ir.Shape([2, 3, 8, 8])
    assert figures(16) == small


def test_a_slow_graph_is_warned_of_with_lints_findings_as_text(project, monkeypatch):
    change(project, calibration={"extra_nodes": True, "float_type": "fp32"})
    repro(project)
    assert summary(project)["int8"]["estimated_faster"] is False
    verdict = lint(load_graph(Path("artifacts/onnx/int8.onnx")), "tensorrt")
    assert summary(project)["int8"]["lint_findings"] == len(verdict.findings) > 0
    terminal, page = terminal_and_page()
    for text in (terminal, page, narrowgauge("compare", "--no-baseline")):
        assert "INT8 is unlikely to beat FP16 on tensorrt" in text
    # The remedies move pairs, which is not for the user to do in a graph of ours.
    assert all(each.message in page and each.remedy not in page for each in verdict.findings)
    assert "-S ++calibration.extra_nodes=false -S ++calibration.float_type=fp16" in page

    many = [replace(verdict.findings[0], node=f"<b>node {number}.") for number in range(20)]
    monkeypatch.setattr(cost_estimate, "lint_for", lambda *_, **__: replace(verdict, findings=many))
    report_again()
    assert Path("report/index.html").read_text().count("&lt;b&gt;node") == 20


def test_the_report_goes_on_when_lint_cannot_judge(project, monkeypatch):
    def refusing(*arguments, **keywords):
        raise NarrowgaugeError("A shape is unknown.")

    before = summary(project)["int8"]
    monkeypatch.setattr(cost_estimate, "lint_for", refusing)
    report_again()
    assert summary(project)["int8"]["kl"] == before["kl"]
    assert not [key for each in summary(project).values() for key in each if "estimated" in key]
    for text in terminal_and_page():
        assert "lint cannot judge the graph: A shape is unknown." in text
        assert "est. bytes" not in text


@pytest.mark.slow
def test_timed_engines_from_another_builder(project, tmp_path, monkeypatch):
    """The doubles' engines all take the same time."""
    give_stages_a_gpu(tmp_path, monkeypatch)
    change(project, use={"backend": "tensorrt"}, backend={"opt_batch": 4}, tuned_for="tensorrt_rtx")
    repro_in_processes(project)
    assert summary(project)["int8"]["estimated_at_batch"] == 4
    for text in (*terminal_and_page(), run("narrowgauge", "compare", "--no-baseline")):
        assert "INT8 is not measurably faster than FP16: its speed-up is 1.00" in text
        assert "built by tensorrt, but tuned_for is tensorrt_rtx" in text
        assert "set tuned_for=tensorrt." in text


def test_an_unusual_calibration_image_is_named(project):
    for row in set(range(10)) - {3}:
        grey = pixels(9, 9, 3, seed=row) // 32 + np.uint8(124)
        save_image(project.parent / f"data/calibration{row}.png", grey)
    assert "report" in repro(project)
    for text in terminal_and_page():
        assert "far larger activations than usual: calibration3.png (" in text
