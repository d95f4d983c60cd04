import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import (
    GRAPHS,
    imported,
    needs_rtx,
    noise,
    observed,
    outputs_for,
    quantize_arrays,
    rtx_kernels,
    sample_graph,
)
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.common.graphs import operand
from narrowgauge.lint.verdict import lint
from narrowgauge.quantize.auto import rounding
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.fp16 import half_weights
from narrowgauge.quantize.number_formats import FP8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Entropy, Max, Mse

E4M3 = ml_dtypes.float8_e4m3fn
LEVELS = np.unique(np.arange(256, dtype=np.uint8).view(E4M3).astype(np.float32))[:-1]


def in_fp8(model, samples, method):
    statistics, options = observed(model, samples), Int8Options(ignore_cost=True)
    return quantize_arrays(model, statistics, samples, method, options, number_format=FP8)


def error(model, quantized, samples):
    exact, found = (outputs_for(each, samples)["y"] for each in (model, quantized))
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def roundings(values):
    """By the format, and by the compiled rounding of weights with no error to pass on."""
    compiled = values.reshape(1, -1, 1).copy()
    rounding._round_block(compiled.copy(), compiled, np.zeros((1, 1, 1), "f4"), 448, 2.0**-9, 0.125)
    return FP8.round(values), FP8.stored_weights(values).astype("f4"), compiled.ravel()


def test_every_level_and_every_tie_rounds_as_in_ml_dtypes():
    assert (len(LEVELS), LEVELS[-1]) == (253, FP8.highest)
    ties = (LEVELS[:-1] + LEVELS[1:]) / 2
    values = np.concatenate([LEVELS, ties, np.nextafter(ties, 999), np.nextafter(ties, -999)])
    for found in roundings(values):
        assert np.array_equal(found, values.astype(E4M3).astype("f4"))


@given(st.lists(st.floats(-448, 448, width=32), min_size=1))
def test_any_value_rounds_as_in_ml_dtypes(values):
    values = np.float32(values)
    for found in roundings(values):
        assert np.array_equal(found, values.astype(E4M3).astype("f4"))


def test_what_is_beyond_the_range_saturates_and_is_no_nan():
    values = np.float32([449, 470, 1e9, -np.inf])
    assert FP8.stored_weights(values).tolist() == [448, 448, 448, -448]
    FP8.saturate(values)
    assert values.tolist() == [448, 448, 448, -448]


def test_a_scale_too_small_for_fp16_is_raised_without_rounding_again():
    levels = FP8.stored_weights(np.float32([[448, -52, 9], [448, -52, 9]]))
    scales = np.float32([[2**-9], [1.25 * 2**-18]])
    raised, stored = half_weights(levels, scales, FP8)
    assert stored.min() >= np.finfo(np.float16).tiny
    assert np.array_equal(raised * stored, levels * scales)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_graph_is_valid_and_near_the_float_one(name):
    model, samples = sample_graph(name)
    quantized = in_fp8(model, samples, Auto()).model
    onnx.checker.check_model(ir.to_proto(quantized), full_check=True)
    pairs = [node for node in quantized.graph if node.op_type.endswith("uantizeLinear")]
    assert {node.inputs[2].dtype for node in pairs} == {ir.DataType.FLOAT8E4M3FN}
    assert 0.003 < error(model, quantized, noise(8, 16, 8, 8) + 1) < 0.2


def test_auto_beats_plain_rounding_with_the_same_nodes():
    model, samples = sample_graph("squeeze-excite", count=64)
    fitted, plain = (in_fp8(model, samples, method).model for method in (Auto(), Mse()))
    assert [each.op_type for each in fitted.graph] == [each.op_type for each in plain.graph]
    unseen = noise(32, 16, 8, 8) + 1
    assert error(model, fitted, unseen) < 0.9 * error(model, plain, unseen)


@pytest.mark.parametrize(("method", "reach"), [(Max(), 1), (Mse(), 2), (Entropy(), 2)])
def test_only_a_method_that_names_a_range_clips(method, reach):
    model = imported("g (float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }", w=noise(32, 32))
    samples = noise(64, 32, seed=1) ** 3
    graph = in_fp8(model, samples, method).model.graph
    (scale,) = (operand(node, 1) for node in graph if node.op_type == "QuantizeLinear")
    assert 448 * float(scale) == pytest.approx(reach * abs(samples).max(), rel=1e-3)


def mixed_network():
    text = """g (float[N,3,16,16] x) => (float[N,16] y) {
        [stem] a = Conv(x, w0)  b = Relu(a)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        [depthwise] c = Conv<group=64, pads=[1,1,1,1]>(p, w1)
        [wide] d = Conv<pads=[3,3,3,3]>(c, w2)  e = Relu(d)
        [first] f = Conv<pads=[1,1,1,1]>(e, w3)  g = Relu(f)
        [second] h = Conv<pads=[1,1,1,1]>(g, w3)  i = Add(h, e)  j = Relu(i)
        [third] k = Conv(j, w4)  m = GlobalAveragePool(k)  n = Flatten(m)
        [head] y = Gemm(n, w5) }"""
    shapes = [
        (64, 3, 1, 1),
        (64, 1, 3, 3),
        (64, 64, 7, 7),
        (64, 64, 3, 3),
        (64, 64, 1, 1),
        (64, 16),
    ]
    weights = {f"w{n}": noise(*shape, seed=n) / 20 for n, shape in enumerate(shapes)}
    return in_fp8(imported(text, **weights), noise(8, 3, 16, 16), Max()).model


def test_only_the_layers_with_an_fp8_kernel_get_pairs():
    """Model Optimizer 0.49, graph_selection.py: over 16 channels, and at most 32 taps."""
    model = mixed_network()
    assert quantized_layers(model.graph) == ["first", "second", "third"]
    readers = {n.op_type for d in model.graph if d.op_type[:2] == "De" for n in d.successors()}
    assert readers == {"Conv", "Add"}
    verdict = lint(model, "tensorrt")
    assert (verdict.precision, verdict.findings) == ("fp8", ())


def test_lint_names_a_layer_with_no_fp8_kernel():
    text = "g (float[N,32,8,8] x) => (float[N,32,8,8] y) { [only] y = Conv<group=32>(x, w) }"
    model = in_fp8(imported(text, w=noise(32, 1, 1, 1)), noise(4, 32, 8, 8), Max()).model
    (found,) = (each for each in lint(model, "tensorrt").findings if each.kind == "slow_layer")
    assert (found.node, "no FP8 kernel" in found.message) == ("only", True)


@needs_rtx
@pytest.mark.parametrize("target", [89, 120])
def test_the_build_log_shows_those_layers_in_fp8(tmp_path, target):
    _, built = rtx_kernels(mixed_network(), tmp_path, target)
    layers = ("stem", "depthwise", "wide", "first", "second", "third", "head")
    assert [name for name in layers if built.precisions.get(name) == "fp8"] == list(layers[3:6])
