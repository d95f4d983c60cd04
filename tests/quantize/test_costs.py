"""The one cost, estimated or measured, and what placement does with it."""

import numpy as np
import pytest
from helpers import (
    GRAPHS,
    attention_block,
    imported,
    needs_rtx,
    noise,
    observed,
    quantize_arrays,
    rtx_kernels,
    sample_graph,
)

from narrowgauge.lint.verdict import lint
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.number_formats import FP8, INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plan import make_plan
from narrowgauge.quantize.ranges import Max

# The values in a batch of eight 32x8x8 tensors, and in the weights of a 1x1 convolution of them.
T, W = 8 * 2048, 1024
CHAIN = "[a] a = Conv(x, w)  [b] b = Conv(a, w)  s = LogSoftmax(b)"
LONE = "[lone] c = Conv(s, w)  y = LogSoftmax(c)"


def network(*parts):
    text = f"g (float[N,32,8,8] x) => (float[N,32,8,8] y) {{ {'  '.join(parts)} }}"
    return imported(text, w=noise(32, 32, 1, 1) / 6), noise(8, 32, 8, 8)


def plan_of(model, samples, tuned_for="tensorrt", number_format=INT8, **options):
    tensors = observed(model, samples).tensors
    placement = PLACEMENTS[tuned_for]
    return make_plan(model, Int8Options(**options), placement, tensors, number_format)


def quantized(model, samples, tuned_for="tensorrt", number_format=INT8, **options):
    arguments = (Max(), Int8Options(**options), None, tuned_for, number_format)
    return quantize_arrays(model, observed(model, samples), samples, *arguments)


@pytest.mark.parametrize("number_format", [INT8, FP8], ids=["int8", "fp8"])
@pytest.mark.parametrize("tuned_for", ["tensorrt", "tensorrt_rtx"])
@pytest.mark.parametrize("name", [*GRAPHS, "attention"])
def test_a_plan_costs_what_lint_finds_in_its_graph(name, tuned_for, number_format):
    block = attention_block() if name == "attention" else sample_graph(name)
    plan = plan_of(*block, tuned_for, number_format)
    verdict = lint(quantized(*block, tuned_for, number_format).model, tuned_for)
    assert (len(plan.cost.kernels), plan.cost.total) == (verdict.kernels, verdict.bytes_moved)
    assert verdict.relative_bytes <= 1


def test_a_layer_between_two_float_kernels_stays_fp16():
    block = network(CHAIN, LONE)
    every = plan_of(*block, ignore_cost=True)
    # A Q reads FP16 and writes int8, and the layer reads that and writes FP16.
    assert every.cost.of(["lone"]) == 3 * T + (3 * T + W)
    assert every.without(["lone"]).cost.of(["lone"]) == 4 * T + 2 * W
    assert list(quantized(*block).scheme.layers) == ["a", "b"]
    assert list(quantized(*block, ignore_cost=True).scheme.layers) == ["a", "b", "lone"]


def test_where_nothing_pays_the_graph_is_fp16_and_says_so():
    made = quantized(*network("s = LogSoftmax(x)", LONE))
    verdict = lint(made.model, "tensorrt")
    assert (verdict.precision, verdict.relative_bytes, verdict.findings) == ("fp16", 1, ())
    assert "its graph is FP16" in made.scheme.warnings[0]


def test_a_spelt_out_norm_is_fp32_in_the_baseline_as_in_the_fp16_graph():
    text = """g (float[N,8,64] x) => (float[N,8,64] y) {
        a = MatMul(x, w)  mean = ReduceMean<axes=[-1]>(a)  c = Sub(a, mean)  s = Pow(c, two)
        v = ReduceMean<axes=[-1]>(s)  d = Sqrt(v)  n = Div(c, d)  y = MatMul(n, w) }"""
    model, samples = imported(text, w=noise(64, 64), two=np.float32(2)), noise(4, 8, 64)
    real = lint(to_fp16(model, observed(model, samples)), "tensorrt").bytes_moved
    assert lint(quantized(model, samples).model, "tensorrt").fp16_bytes_moved == real


@needs_rtx
def test_a_layer_norm_writes_int8_as_the_builder_has_it(tmp_path):
    text = """g (float[N,48,64] x) => (float[N,48,64] y) {
        [norm] n = LayerNormalization(x, g, g)  y = MatMul(n, w) }"""
    model = quantized(imported(text, g=noise(64), w=noise(64, 64)), noise(4, 48, 64)).model
    kernels, _ = rtx_kernels(model, tmp_path)
    (norm,) = (each for each in kernels if "norm" in each.nodes)
    assert [each.datatype for each in norm.outputs] == ["Int8"]
    assert lint(model, "tensorrt").kernels == 3  # the input's Cast, the norm and the product
