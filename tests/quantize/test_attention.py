"""Attention stays one kernel, by TensorRT-RTX's own build log, and its norms stay safe."""

import numpy as np
import onnx_ir as ir
import pytest
from helpers import (
    attention_block,
    imported,
    needs_rtx,
    noise,
    observed,
    outputs_for,
    quantize_arrays,
    rtx_kernels,
)

from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.common.graphs import Editor, producer
from narrowgauge.cost import attention
from narrowgauge.lint.verdict import lint
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.number_formats import FP8, INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max

SPELT_OUT = """
    mean = ReduceMean<axes=[-1]>(x)  centred = Sub(x, mean)  [square] squares = Pow(centred, two)
    [variance] variance = ReduceMean<axes=[-1]>(squares)  more = Add(variance, epsilon)
    deviation = Sqrt(more)  scaled = Div(centred, deviation)"""


def quantized(block, number_format=INT8, wanted=None, method=None, tuned_for="tensorrt"):
    model, samples = block
    options = Int8Options(attention=wanted)
    statistics = observed(model, samples)
    arguments = (method or Max(), options, None, tuned_for, number_format)
    return quantize_arrays(model, statistics, samples, *arguments).model


def fused_in(model, folder):
    kernels, _ = rtx_kernels(model, folder)
    return [each.inputs[0].datatype for each in kernels if each.is_attention]


def kinds(model):
    return [each.kind for each in lint(model, "tensorrt").findings]


@needs_rtx
@pytest.mark.parametrize("tuned_for", ["tensorrt", "tensorrt_rtx"])
@pytest.mark.parametrize(
    ("number_format", "wanted", "kernel"),
    [(INT8, None, "Half"), (INT8, True, "Int8"), (FP8, None, "FP8"), (FP8, False, "Half")],
)
def test_it_is_one_kernel_in_each_precision(tmp_path, number_format, wanted, kernel, tuned_for):
    model = quantized(attention_block(), number_format, wanted, Auto(), tuned_for)
    kernels, built = rtx_kernels(model, tmp_path)
    (place,) = (n for n, each in enumerate(kernels) if each.is_attention)
    assert kernels[place].inputs[0].datatype == kernel
    assert "projection" in kernels[place + 1].nodes  # with no kernel that transposes before it
    asked = quantized_layers(model.graph)
    assert ("projection" in asked) == ("scores" in asked) == (kernel != "Half")
    assert {built.precisions[name] for name in asked} == {number_format.name}
    assert kinds(model) == []


@needs_rtx
@pytest.mark.parametrize("masked", [None, -100, -np.inf, np.finfo("f4").min])
def test_it_is_one_kernel_in_the_fp16_graph_whatever_its_mask(tmp_path, masked):
    mask = None if masked is None else np.where(np.tri(48), 0, masked)
    model, samples = attention_block(mask=mask)
    half = to_fp16(model, observed(model, samples))
    assert fused_in(half, tmp_path) == ["Half"]
    exact, found = (outputs_for(each, samples)["y"] for each in (model, half))
    np.testing.assert_allclose(found, exact, atol=0.02)


@needs_rtx
@pytest.mark.parametrize(
    ("number_format", "tokens", "head", "kernel"),
    [(INT8, 512, 16, "Int8"), (INT8, 48, 64, "Int8"), (FP8, 32, 48, "FP8"), (FP8, 600, 256, "FP8")],
)
def test_the_kernel_exists_at_our_limits(tmp_path, number_format, tokens, head, kernel):
    model = quantized(attention_block(tokens, head), number_format, wanted=True)
    assert fused_in(model, tmp_path) == [kernel]


@needs_rtx
@pytest.mark.parametrize(("tokens", "head"), [(513, 32), (48, 48), (48, 128)])
def test_beyond_them_pairs_would_undo_the_fusion(tmp_path, monkeypatch, tokens, head):
    block = attention_block(tokens, head)
    assert fused_in(quantized(block, wanted=True), tmp_path) == ["Half"]
    with monkeypatch.context() as patch:
        patch.setattr(attention.Attention, "has_kernel_in", lambda *_: True)
        forced = quantized(block, wanted=True)
    assert fused_in(forced, tmp_path) == []
    assert "unfused_attention" in kinds(forced)


@needs_rtx
def test_lint_and_the_builder_agree_that_three_pairs_are_too_few(tmp_path):
    model = quantized(attention_block(), wanted=True)
    mixing = model.graph.node("mixing")
    mixing.replace_input_with(0, producer(producer(mixing, 0), 0).inputs[0])
    Editor(model).finish()
    assert fused_in(model, tmp_path) == []
    assert "unfused_attention" in kinds(model)


def test_a_norm_that_is_spelt_out_survives_inputs_far_beyond_those_seen():
    text = f"g (float[N,8,64] x) => (float[N,8,64] scaled) {{ {SPELT_OUT} }}"
    model = imported(text, two=np.float32(2), epsilon=np.float32(1e-5))
    half = to_fp16(model, observed(model, noise(4, 8, 64)))
    assert half.graph.node("variance").outputs[0].dtype == ir.DataType.FLOAT
    large = 300 * noise(2, 8, 64, seed=1)  # whose squares FP16 cannot hold
    exact, found = (outputs_for(each, large)["scaled"] for each in (model, half))
    np.testing.assert_allclose(found, exact, atol=0.01)


def test_a_fused_norm_sums_in_fp32_whatever_the_export_said():
    model, samples = attention_block()
    for node in (each for each in model.graph if each.op_type == "LayerNormalization"):
        node.attributes.add(ir.AttrInt64("stash_type", int(ir.DataType.FLOAT16)))
    half = to_fp16(model, observed(attention_block()[0], samples))
    norms = [node for node in half.graph if node.op_type == "LayerNormalization"]
    assert [node.attributes.get_int("stash_type", 1) for node in norms] == [1, 1]


@pytest.mark.parametrize(
    ("pick", "is_picked"),
    [("Gather<axis=1>(a, zero)", True), ("Slice(a, zeros, ones, ones)", True), ("Relu(a)", False)],
)
def test_a_class_token_counts_for_more_than_one_row(pick, is_picked):
    text = f"g (float[N,50,4] x) => (float[] y) {{ a = MatMul(x, w)  y = {pick} }}"
    model = imported(text, w=noise(4, 4), zero=0, zeros=[0], ones=[1])
    tokens = np.arange(50, dtype="f4")[None, :, None].repeat(4, axis=2)
    rows = Linear(*weighted_layers(model.graph)).patches([tokens], 50)[0, :, 0]
    assert (rows == 0).sum() == (10 if is_picked else 1)


def test_what_only_waited_for_the_batch_is_folded_on_import():
    text = """g (float[N,3,4,4] x) => (float[N,3,4,4] y) {
        shape = Shape(x)  first = Slice(shape, zero, one)  rest = Slice(shape, one, four)
        ones = ConstantOfShape<value=int64[1] {1}>(one)  is_open = Equal(first, minus)
        batch = Where(is_open, ones, first)  wanted = Concat<axis=0>(batch, rest)
        same = Expand(x, wanted)  size = Shape(same)  sides = Slice(size, one, four)
        target = Concat<axis=0>(one, sides)  positions = Resize(table, , , target)
        count = Cast<to=1>(first)  scaled = Mul(same, count)  y = Add(scaled, positions) }"""
    table = noise(1, 3, 2, 2)
    model = imported(text, table=table, zero=[0], one=[1], four=[4], minus=[-1])
    assert "Resize" not in [node.op_type for node in model.graph]
    x = noise(3, 3, 4, 4)
    np.testing.assert_allclose(
        outputs_for(model, x)["y"], 3 * x + table.repeat(2, 2).repeat(2, 3), 1e-6
    )
