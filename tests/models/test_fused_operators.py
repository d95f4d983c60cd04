"""The fused operators of opsets 23 and 24, against ONNX's reference and TensorRT-RTX's builder."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import (
    imported,
    needs_rtx,
    noise,
    observed,
    onnx_proto,
    outputs_for,
    quantize_arrays,
    refused,
    rtx_kernels,
)
from onnx.reference import ReferenceEvaluator

from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.model_input import InputRequest
from narrowgauge.lint.verdict import lint
from narrowgauge.models.normalise import normalise
from narrowgauge.quantize.number_formats import FP8, INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max

TOKENS, WIDTH = 32, 64
CONSTANTS = {
    **{f"w{name}": noise(WIDTH, WIDTH, seed=ord(name)) / np.float32(8) for name in "qkvo"},
    **{f"w{name}2": noise(WIDTH, 32, seed=ord(name)) / np.float32(8) for name in "kv"},
    "gain": 1 + noise(WIDTH) / 9,
    "split": [0, TOKENS, -1, 16],
    "join": [0, TOKENS, WIDTH],
    "band": np.tri(TOKENS, k=3, dtype=bool),
    "strict": np.tri(TOKENS, k=-1, dtype=bool),  # whose first query sees no key
    "bias": noise(4, TOKENS, TOKENS),
    "angles": np.cos(noise(TOKENS, 8)),
    "places": np.arange(TOKENS)[None],
    "limit": np.float32(1),
    "last": [-1],
    "keys_axis": [0, 1, 1, TOKENS],
}
PADDING = """mean = ReduceMean(x, last) is_kept = Less(mean, limit)
    padding = Reshape(is_kept, keys_axis)"""
PAIRED = {
    "plain": "a = Attention(q, k, v)",
    "causal and scaled": "a = Attention<is_causal=1, scale=0.1>(q, k, v)",
    "a mask": "a = Attention(q, k, v, band)",
    "a bias, and causal": "a = Attention<is_causal=1>(q, k, v, bias)",
    "a query with no key": "a = Attention(q, k, v, strict)",
    "a mask from the data": f"{PADDING} whole = And(padding, band) a = Attention(q, k, v, whole)",
    "grouped": "a = Attention(q, k2, v2)",
    "three dimensions": "j = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q0, k20, v20)",
    "rotated": "r = RotaryEmbedding(q, angles, angles, places)  a = Attention(r, k, v)",
}
OTHERS = {
    "capped": "a = Attention<softcap=2.0>(q, k, v)",
    "with a cache": "a, kept_k, kept_v = Attention(q, k, v, , k, v)",
    "with its scores": "b, , , s = Attention(q, k, v)  c = MatMul(s, v)  a = Add(b, c)",
    "interleaved": "a = RotaryEmbedding<interleaved=1>(q, angles, angles, places)",
    "swish": "b = Swish(q)  a = Swish<alpha=1.7>(b)",
}


def block(nodes, batch=1):
    heads = "".join(
        f" {n}0 = MatMul(n, w{n}) {n}1 = Reshape({n}0, split) {n} = Transpose<perm=[0,2,1,3]>({n}1)"
        for n in ("q", "k", "v", "k2", "v2")
    )
    if "j =" not in nodes:
        nodes += " t = Transpose<perm=[0,2,1,3]>(a)  j = Reshape(t, join)"
    shape = f"float[{batch},{TOKENS},{WIDTH}]"
    text = f"""g ({shape} x) => ({shape} y) {{ n = RMSNormalization(x, gain) {heads}
        {nodes}  [projection] y = MatMul(j, wo) }}"""
    return onnx_proto(text, 24, **CONSTANTS)


def normalised(proto):
    return normalise(ir.from_proto(proto), InputRequest())[0]


SAMPLES = noise(4, TOKENS, WIDTH, seed=5)
SAMPLES[:, 20:] += 2  # which the mask from the data takes for padding


@pytest.mark.parametrize("name", PAIRED | OTHERS)
def test_plain_nodes_give_what_the_standard_says_at_any_batch(name):
    proto = block((PAIRED | OTHERS)[name])
    reference = ReferenceEvaluator(proto)
    expected = np.concatenate([reference.run(None, {"x": each[None]})[0] for each in SAMPLES])
    model = normalised(proto)
    assert all(onnx.defs.has(node.op_type, 22) for node in model.graph)
    assert fixed_batch(model.graph) is None
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    np.testing.assert_allclose(outputs_for(model, SAMPLES)["y"], expected, atol=1e-4)


def quantized(model, number_format, **options):
    statistics = observed(model, SAMPLES)
    arguments = (Max(), Int8Options(**options), None, "tensorrt_rtx", number_format)
    return quantize_arrays(model, statistics, SAMPLES, *arguments)


@needs_rtx
@pytest.mark.parametrize("name", PAIRED)
def test_fp32_builds_and_fp8_is_one_kernel(tmp_path, name):
    model = normalised(block(PAIRED[name]))
    rtx_kernels(model, tmp_path)
    fp8 = quantized(model, FP8)
    kernels, built = rtx_kernels(fp8.model, tmp_path)
    assert [each.inputs[0].datatype for each in kernels if each.is_attention] == ["FP8"]
    assert {built.precisions[layer] for layer in quantized_layers(fp8.model.graph)} == {"fp8"}
    assert fp8.scheme.warnings == ()
    assert lint(fp8.model, "tensorrt_rtx").findings == ()
    exact, found = (outputs_for(each, SAMPLES)["y"] for each in (model, fp8.model))
    assert np.linalg.norm(found - exact) < 0.15 * np.linalg.norm(exact)


@needs_rtx
@pytest.mark.parametrize("name", OTHERS)
def test_the_others_build_too(tmp_path, name):
    model = normalised(block(OTHERS[name]))
    rtx_kernels(model, tmp_path)
    fp8 = quantized(model, FP8)
    assert rtx_kernels(fp8.model, tmp_path)[1].precisions["projection"] == "fp8"
    is_named = any("more steps than a scale" in each for each in fp8.scheme.warnings)
    assert is_named == ("Attention" in OTHERS[name])


def test_a_causal_mask_follows_a_dynamic_size():
    text = """g (float[N,3,H,W] x) => (float[N,T,3] y) { f = Reshape(x, flat)
        t = Transpose<perm=[0,2,1]>(f)
        y = Attention<q_num_heads=1, kv_num_heads=1, is_causal=1>(t, t, t) }"""
    proto = onnx_proto(text, 23, flat=[0, 3, -1])
    request = InputRequest(height=4, width=4, min_size=(2, 2), max_size=(8, 8))
    model = normalise(ir.from_proto(proto), request)[0]
    x = noise(2, 3, 5, 7)
    (expected,) = ReferenceEvaluator(proto).run(None, {"x": x})
    np.testing.assert_allclose(outputs_for(model, x)["y"], expected, atol=1e-5)


def test_attention_that_stays_in_float_is_named():
    model = normalised(block("[narrow] j = Attention<q_num_heads=8, kv_num_heads=8>(q0, k0, v0)"))
    (warning,) = quantized(model, FP8).scheme.warnings
    assert "narrow/mixed stays in float, since TensorRT has no FP8 kernel" in warning
    assert quantized(model, INT8).scheme.warnings == ()
    without = normalised(block(OTHERS["swish"]))
    assert "no attention" in quantized(without, INT8, attention=True).scheme.warnings[0]


@pytest.mark.parametrize(
    ("node", "opset", "kind", "cause"),
    [
        ("Relu(x)", 99, "float", "Upgrade onnxruntime"),
        ("Add(x, one)", 17, "float", "not valid ONNX"),
        ("Swish(x)", 17, "float", "not valid ONNX"),
        ("Conv(x, x)", 17, "double", "in that type"),
        ("vendor.Mine(x)", 17, "float", "custom operator"),
    ],
)
def test_a_graph_that_cannot_be_loaded_gets_its_own_remedy(node, opset, kind, cause):
    text = f"g ({kind}[1,1,2,2] x) => ({kind}[1,1,?,?] y) {{ y = {node} }}"
    with refused(cause):
        outputs_for(ir.from_proto(onnx_proto(text, opset, one=1)), noise(1, 1, 2, 2))
    with refused(cause):
        imported(text, opset, one=1)


def test_a_norm_keeps_a_tiny_epsilon():
    text = "g (float[N,4] x) => (float[N,4] y) { y = RMSNormalization<epsilon=1e-9>(x, gain) }"
    model = imported(text, 23, gain=np.ones(4, "f4"))
    assert outputs_for(model, np.zeros((1, 4), "f4"))["y"].tolist() == [[0, 0, 0, 0]]


def test_attention_in_a_branch_is_spelt_out_too():
    text = """g (float[N,2,5,8] x) => (float[N,2,5,8] y) {
        peak = ReduceMax<keepdims=0>(x)  is_lit = Greater(peak, zero)
        y = If(is_lit) <then_branch = a () => (float[N,2,5,8] t) { t = Attention(x, x, x) },
            else_branch = b () => (float[N,2,5,8] e) { e = Swish(x) }> }"""
    model = imported(text, 24, zero=np.float32(0))
    assert all(onnx.defs.has(node.op_type, 22) for node in model.graph.all_nodes())
    x = noise(2, 2, 5, 8)
    weights = np.exp(x @ x.swapaxes(2, 3) / 8**0.5)
    expected = weights / weights.sum(axis=3, keepdims=True) @ x
    np.testing.assert_allclose(outputs_for(model, x)["y"], expected, atol=1e-5)


def test_a_quantised_model_is_not_refused_for_the_last_bits_of_its_attention():
    text = """g (float16[N,2,32,16] x) => (float16[N,2,32,16] y) { a = Attention(x, x, x)
        q = QuantizeLinear(a, step, zero)  y = DequantizeLinear(q, step, zero) }"""
    model = imported(text, 23, step=np.float16(0.01), zero=np.int8(0))
    assert fixed_batch(model.graph) is None
    assert "Attention" not in [node.op_type for node in model.graph]
