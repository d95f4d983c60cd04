import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import (
    RESIDUAL,
    imported,
    noise,
    observed,
    outputs_for,
    quantize_arrays,
    refused,
    residual_weights,
)

from narrowgauge.common.graphs import constant, graph_bytes
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max

LINEAR = "g (float[N,1,1,{0}] x) => (float[N,{1}] y) {{ f = Flatten(x)  y = MatMul(f, w) }}"
CONV = "g (float[N,1,2,2] x) => (float[N,2,2,2] y) { y = Conv(x, w, b) }"


def int8(model, samples, **options):
    statistics = observed(model, samples)
    quantized = quantize_arrays(model, statistics, samples, Max(), Int8Options(**options)).model
    onnx.checker.check_model(graph_bytes(quantized), full_check=True)
    return quantized


def fp16(model, samples):
    converted = to_fp16(model, observed(model, samples))
    onnx.checker.check_model(graph_bytes(converted), full_check=True)
    ends = [*converted.graph.inputs, *converted.graph.outputs]
    originals = [*model.graph.inputs, *model.graph.outputs]
    assert [(end.name, end.dtype) for end in ends] == [(end.name, end.dtype) for end in originals]
    return converted


@pytest.mark.parametrize(("float_type", "dtype"), [("fp16", np.float16), ("fp32", np.float32)])
def test_the_int8_graph_keeps_tensorrts_rules(float_type, dtype):
    model = imported(RESIDUAL, **residual_weights())
    before = graph_bytes(model)
    graph = int8(model, noise(8, 3, 8, 8), float_type=float_type).graph
    assert graph_bytes(model) == before
    for name, channels in (("stem", 8), ("body", 8), ("head", 6)):
        activation, weights, bias = graph.node(name).inputs
        dequantize, quantize = activation.producer(), activation.producer().inputs[0].producer()
        assert (quantize.op_type, dequantize.op_type) == ("QuantizeLinear", "DequantizeLinear")
        assert quantize.inputs[1:] == dequantize.inputs[1:]
        scale, zero = map(constant, quantize.inputs[1:])
        assert (scale.shape, zero.dtype, zero) == ((), np.int8, 0)
        integers, scales, zeros = map(constant, weights.producer().inputs)
        assert (integers.dtype, scales.shape, zeros.dtype) == (np.int8, (channels,), np.int8)
        assert not zeros.any()
        assert weights.producer().attributes["axis"].value == 0
        assert (np.abs(integers).reshape(channels, -1).max(axis=1) == 127).all()
        assert constant(bias).dtype == scale.dtype == scales.dtype == dtype
    assert graph.node("skip").inputs[1] is graph.node("body").inputs[0]
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["x", "y"]


def test_int8_matches_integer_arithmetic():
    weights, samples = noise(16, 5), noise(20, 1, 1, 16, seed=1)
    model = int8(imported(LINEAR.format(16, 5), w=weights), samples, float_type="fp32")
    found = outputs_for(model, samples)["y"]
    step, steps = np.abs(samples).max() / 127, np.abs(weights).max(axis=0) / 127
    expected = np.rint(samples[:, 0, 0] / step) @ np.rint(weights / steps) * step * steps
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_int8_does_not_saturate_at_full_scale():
    text = """g (float[N,1,1,64] x) => (float[N,4] y) {
        f = Flatten(x)  h = MatMul(f, w)  y = MatMul(h, v) }"""
    model = imported(text, w=np.ones((64, 64), np.float32), v=np.ones((64, 4), np.float32))
    samples = np.ones((2, 1, 1, 64), np.float32)
    np.testing.assert_allclose(outputs_for(int8(model, samples), samples)["y"], 4096, rtol=1e-5)


def test_a_transposed_convolution_has_a_scale_for_each_output_channel():
    text = """g (float[N,3,4,4] x) => (float[N,8,8,8] y) {
        [up] y = ConvTranspose<strides=[2,2]>(x, w, b) }"""
    model = imported(text, w=noise(3, 8, 2, 2), b=noise(8))
    dequantize = int8(model, noise(2, 3, 4, 4)).graph.node("up").inputs[1].producer()
    assert constant(dequantize.inputs[1]).shape == (8,)
    assert dequantize.attributes["axis"].value == 1


@pytest.mark.parametrize("weight", [1e-7, 1e-40, 0])
def test_tiny_weights_leave_the_bias(weight):
    model = imported(CONV, w=np.full((2, 1, 1, 1), weight, np.float32), b=np.float32([5, -4.5]))
    samples = noise(2, 1, 2, 2)
    found = outputs_for(int8(model, samples), samples)["y"]
    np.testing.assert_allclose(found[0, :, 0, 0], [5, -4.5], atol=1e-5)


def test_a_dead_tensor_is_named_and_gets_a_usable_scale(caplog):
    model = int8(
        imported(CONV, w=noise(2, 1, 1, 1), b=noise(2)), np.zeros((2, 1, 2, 2), np.float32)
    )
    assert "'x' is zero" in caplog.text
    assert constant(model.graph.initializers["x_scale_float16"]) == np.float16(1 / 127)


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1e5, 1e9])
def test_values_beyond_fp16_keep_their_accuracy_in_the_int8_graph(size):
    text = """g (float[N,16,2,2] x) => (float[N,16,2,2] y) {
        a = Conv(x, w)  r = Relu(a)  y = Conv(r, v) }"""
    weights = {"w": noise(16, 16, 1, 1) * size, "v": noise(16, 16, 1, 1, seed=1) / size}
    model, samples = imported(text, **weights), noise(8, 16, 2, 2)
    expected, found = (outputs_for(each, samples)["y"] for each in (model, int8(model, samples)))
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_a_model_without_weights_is_not_passed_off_as_int8():
    model = imported("g (float[N,1,2,2] x) => (float[N,1,2,2] y) { y = Relu(x) }")
    with refused("nothing to quantise"):
        int8(model, noise(1, 1, 2, 2))


def test_fp16_rounds_between_layers():
    text = "g (float[N,1,1,1] x) => (float[N,1,1,1] y) { s = Add(x, big)  y = Sub(s, big) }"
    samples = np.float32([0.3, 1.3, 3.3]).reshape(3, 1, 1, 1)
    model = fp16(imported(text, big=np.float32([2048])), samples)
    assert outputs_for(model, samples)["y"].ravel().tolist() == [0, 2, 4]


def test_fp16_stores_half_weights_and_stays_close():
    model, samples = imported(RESIDUAL, **residual_weights()), noise(4, 3, 8, 8)
    converted = fp16(model, samples)
    stored = {constant(value).dtype.name for value in converted.graph.initializers.values()}
    assert stored - {"int64"} == {"float16"}
    error = np.abs(outputs_for(converted, samples)["y"] - outputs_for(model, samples)["y"]).max()
    assert 0 < error < 0.01


def test_fp16_keeps_in_fp32_what_would_overflow():
    text = """g (float[N,1,1,1] x) => (float[N,1,1,1] y) {
        [square] s = Mul(x, x)  [root] r = Sqrt(s)  [negate] y = Neg(r) }"""
    samples = np.full((1, 1, 1, 1), 1000, np.float32)
    model = fp16(imported(text), samples)
    assert outputs_for(model, samples)["y"].item() == -1000
    assert model.graph.node("negate").outputs[0].dtype == ir.DataType.FLOAT16


@pytest.mark.parametrize("weight", [1e-3, 1e3])
def test_fp16_guards_a_tensor_that_only_a_relu_reads_at_both_ends_of_its_range(weight):
    text = "g (float[N,1,1,1] x) => (float[N,1,1,1] y) { a = Conv(x, w)  y = Relu(a) }"
    samples = np.full((1, 1, 1, 1), weight, np.float32)
    model = fp16(imported(text, w=samples), samples)
    assert outputs_for(model, samples)["y"].item() == pytest.approx(weight**2, rel=2e-3)


def test_fp16_with_float_only_inputs_casts_branches_and_several_outputs():
    text = """g (uint8[N,1,2,2] x)
        => (float[N,1,4,4] large, float[N,1,4,4] y, int64[N,1,1,4] best) {
        f = Cast<to=1>(x)  large = Resize(f, , scales)  best = ArgMax<axis=2>(large)
        top = ReduceMax<keepdims=0>(f)  lit = Greater(top, limit)
        y = If(lit) <then_branch = a () => (float[N,1,4,4] p) { p = Neg(large) },
                     else_branch = b () => (float[N,1,4,4] q) { q = Abs(large) }> }"""
    model = imported(text, scales=np.float32([1, 1, 2, 2]), limit=np.float32(1))
    samples = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    expected, found = outputs_for(model, samples), outputs_for(fp16(model, samples), samples)
    assert all(np.array_equal(found[name], expected[name]) for name in ("large", "y", "best"))
