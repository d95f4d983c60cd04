import sys

import pytest
from helpers import (
    RESIDUAL,
    imported,
    layer_input_types,
    needs_rtx,
    noise,
    observed,
    refused,
    residual_weights,
)

from narrowgauge.backends.auto import AutoBackend
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.graphs import save_graph
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.qdq import to_int8
from narrowgauge.quantize.ranges import Max


@needs_rtx
@pytest.mark.parametrize("expected", ["Float", "Half", "Int8"])
def test_each_graph_builds_in_its_own_precision(tmp_path, expected):
    model = imported(RESIDUAL, **residual_weights())
    statistics = observed(model, noise(4, 3, 8, 8))
    graphs = {
        "Float": model,
        "Half": to_fp16(model, statistics),
        "Int8": to_int8(model, statistics, Max()),
    }
    save_graph(graphs[expected], tmp_path / "m.onnx")
    assert AutoBackend().build(tmp_path / "m.onnx", tmp_path).stat().st_size > 1000
    # In float, the small Gemm is fused into an element-wise kernel.
    assert layer_input_types(tmp_path / "build.log") == [expected] * (
        3 if expected == "Int8" else 2
    )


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
