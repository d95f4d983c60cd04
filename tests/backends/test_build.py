import re
import sys

import pytest
from helpers import (
    GRAPHS,
    RESIDUAL,
    imported,
    layer_input_types,
    needs_rtx,
    noise,
    observed,
    refused,
    residual_weights,
    sample_graph,
)

from narrowgauge.backends.auto import AutoBackend
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.graphs import save_graph
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.int8 import quantise
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max


@needs_rtx
@pytest.mark.parametrize("expected", ["Float", "Half", "Int8"])
def test_each_graph_builds_in_its_own_precision(tmp_path, expected):
    model = imported(RESIDUAL, **residual_weights())
    statistics = observed(model, noise(4, 3, 8, 8))
    graphs = {
        "Float": model,
        "Half": to_fp16(model, statistics),
        "Int8": quantise(model, statistics, [], Max()).model,
    }
    save_graph(graphs[expected], tmp_path / "m.onnx")
    assert AutoBackend().build(tmp_path / "m.onnx", tmp_path).stat().st_size > 1000
    # In float, the small Gemm is fused into an element-wise kernel.
    assert layer_input_types(tmp_path / "build.log") == [expected] * (
        3 if expected == "Int8" else 2
    )


@needs_rtx
@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(
    ("method", "float_type"), [(Max(), "fp32"), (Auto(), "fp32"), (Auto(), "fp16")]
)
def test_every_quantised_layer_runs_in_int8(tmp_path, name, method, float_type):
    model, samples = sample_graph(name)
    options = Int8Options(float_type=float_type)
    made = quantise(model, observed(model, samples), samples, method, options)
    save_graph(made.model, tmp_path / "m.onnx")
    TensorRT().build(tmp_path / "m.onnx", tmp_path)
    log = (tmp_path / "build.log").read_text()
    in_int8 = "".join(re.findall(r"^Name: .*?Inputs: [^}]*Datatype: Int8.*", log, re.MULTILINE))
    in_float = [layer for layer in made.scheme.layers if f"[ONNX Layer: {layer}]" not in in_int8]
    # TensorRT-RTX runs a ConvTranspose in float, with scales on either axis or with one scale.
    assert in_float == (["up"] if name == "transposed" else [])
    assert "[WARNING]" not in log


@needs_rtx
def test_a_graph_that_tensorrt_refuses_names_the_node(tmp_path):
    model = imported("g (float[N,1,2,2] x) => (float[N,1] y) { [odd] y = Det(x) }")
    save_graph(model, tmp_path / "m.onnx")
    with refused("odd", "backend=onnxruntime"):
        TensorRT().build(tmp_path / "m.onnx", tmp_path)
    assert not list(tmp_path.glob("*.engine"))


def test_without_tensorrt_only_auto_falls_back(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    assert AutoBackend().describe() == "onnxruntime"
    assert AutoBackend().build(tmp_path / "m.onnx", tmp_path) is None
    with refused("pip install tensorrt-rtx"):
        TensorRT().describe()
