"""The rules of NVIDIA's guide, read off the graphs that are deployed."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import GRAPHS, imported, noise, observed, quantize_arrays, sample_graph

from narrowgauge.common.graphs import constant, graph_bytes
from narrowgauge.lint.verdict import lint
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Mse

METHODS = pytest.mark.parametrize("method", [Mse(), Auto()], ids=["mse", "auto"])


def quantized(model, samples, method, tuned_for="tensorrt", **options):
    statistics = observed(model, samples)
    made = quantize_arrays(
        model, statistics, samples, method, Int8Options(**options), tuned_for=tuned_for
    )
    onnx.checker.check_model(graph_bytes(made.model), full_check=True)
    return made


def nodes(made, op_type):
    return [node for node in made.model.graph if node.op_type == op_type]


def makers(node):
    return [value.producer().op_type for value in node.inputs]


@METHODS
@pytest.mark.parametrize("tuned_for", ["tensorrt", "tensorrt_rtx"])
@pytest.mark.parametrize("name", GRAPHS)
def test_lint_finds_nothing_to_mend(name, tuned_for, method):
    made = quantized(*sample_graph(name), method, tuned_for)
    assert lint(made.model, tuned_for).findings == ()


@METHODS
@pytest.mark.parametrize("name", ["residual", "transposed", "concatenation and pooling"])
def test_nothing_is_added_but_pairs_and_the_casts_at_the_edges(name, method):
    model, samples = sample_graph(name)
    made = quantized(model, samples, method)
    before, after = (Counter(node.op_type for node in each.graph) for each in (model, made.model))
    assert set(after - before) == {"QuantizeLinear", "DequantizeLinear", "Cast"}
    assert after["Cast"] == 2
    inner = {value.dtype for node in made.model.graph for value in node.outputs if value.uses()}
    assert inner == {ir.DataType.FLOAT16, ir.DataType.INT8}
    assert made.model.opset_imports[""] >= 19


@METHODS
def test_each_residual_add_reads_a_dq_and_so_does_a_projection_shortcut(method):
    text, shapes = GRAPHS["residual"]
    text = text.replace("y = Add(f, g)", "h = Add(f, g)  y = Conv(h, w3)")
    model = imported(text, **{name: noise(*shape) / 8 for name, shape in shapes.items()})
    additions = nodes(quantized(model, noise(16, 16, 8, 8), method), "Add")
    assert [sorted(makers(each)) for each in additions] == [["Conv", "DequantizeLinear"]] * 2


@METHODS
def test_pools_and_squeeze_excite_products_read_pairs(method):
    made = quantized(*sample_graph("squeeze-excite"), method)
    assert [makers(pool) for pool in nodes(made, "GlobalAveragePool")] == [["DequantizeLinear"]] * 2
    (product,) = (node for node in nodes(made, "Mul") if node.outputs[0].name == "m")
    assert makers(product) == ["DequantizeLinear"] * 2


@METHODS
def test_the_inputs_of_a_concat_share_one_scale(method):
    (concat,) = nodes(quantized(*sample_graph("concatenation and pooling"), method), "Concat")
    assert makers(concat) == ["DequantizeLinear"] * 2
    assert len({float(constant(value.producer().inputs[1])) for value in concat.inputs}) == 1


def test_an_interpolating_resize_reads_a_pair_only_between_layers():
    text = """g (float[N,16,4,4] x) => (float[N,16,16,16] y) {
        a = Conv(x, w)  b = Resize<mode="linear">(a, , twice)
        c = Conv(b, w)  y = Resize<mode="linear">(c, , twice) }"""
    model = imported(text, w=noise(16, 16, 1, 1), twice=np.float32([1, 1, 2, 2]))
    made = quantized(model, noise(4, 16, 4, 4), Mse())
    sources = [node.inputs[0].producer().op_type for node in nodes(made, "Resize")]
    assert sources == ["DequantizeLinear", "Conv"]


@pytest.mark.parametrize(
    ("settings", "in_int8"),
    [
        ({}, ["wide", "depthwise"]),
        ({"tuned_for": "tensorrt_rtx"}, ["wide"]),
        ({"extra_nodes": True}, ["thin", "wide", "depthwise", "head"]),
    ],
)
def test_layers_where_int8_does_not_pay_stay_in_fp16(settings, in_int8):
    text = """g (float[N,3,4,4] x) => (float[N,2] y) {
        [thin] a = Conv(x, w0)  r = Relu(a)  [wide] b = Conv<pads=[1,1,1,1]>(r, w1)  s = Relu(b)
        [depthwise] c = Conv<group=32>(s, w2)  f = Flatten(c)  [head] y = MatMul(f, w3) }"""
    shapes = {"w0": (12, 3, 1, 1), "w1": (32, 12, 3, 3), "w2": (32, 1, 4, 4), "w3": (32, 2)}
    model = imported(text, **{name: noise(*shape) for name, shape in shapes.items()})
    made = quantized(model, noise(4, 3, 4, 4), Mse(), **settings)
    assert list(made.scheme.layers) == in_int8
    for name in {"thin", "wide", "depthwise", "head"} - set(in_int8):
        assert constant(made.model.graph.node(name).inputs[1]).dtype == np.float16


def test_extra_nodes_have_a_cost_that_lint_shows():
    model, samples = sample_graph("residual", count=64)
    usual, extra = (
        lint(quantized(model, samples, Auto(), extra_nodes=each).model, "tensorrt")
        for each in (False, True)
    )
    assert "pad" in {finding.kind for finding in extra.findings}
    assert extra.bytes_moved > 1.5 * usual.bytes_moved
    assert extra.fp16_bytes_moved == pytest.approx(usual.fp16_bytes_moved, rel=0.01)
