"""The three patterns that went wrong in real engines of transformers: never made, and reported."""

import numpy as np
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
    rtx_kernels,
)

from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.lint.verdict import lint
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.number_formats import FP8, INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plan import make_plan
from narrowgauge.quantize.ranges import Max

TANH = "i = Add(a, k)  j = Mul(i, slope)  t = Tanh(j)  p = Add(t, one)  m = Mul(a, half)"
GELUS = {
    "operator": "g = Gelu(a)",
    "operator with tanh": 'g = Gelu<approximate="tanh">(a)',
    "pytorch": "d = Div(a, root)  e = Erf(d)  p = Add(e, one)  m = Mul(a, p)  g = Mul(m, half)",
    "keras": "m = Mul(half, a)  d = Mul(a, over)  e = Erf(d)  p = Add(one, e)  g = Mul(m, p)",
    "unfolded": "r = Sqrt(two)  d = Div(a, r)  e = Erf(d)  p = Sum(one, e)  m = Mul(half, p)"
    "  g = Mul(a, m)",
    "tanh with Pow": f"c = Pow(a, three)  k = Mul(c, cubic)  {TANH}  g = Mul(m, p)",
    "tanh with Mul": f"sq = Mul(a, a)  c = Mul(sq, a)  k = Mul(cubic, c)  {TANH}  g = Mul(p, m)",
    "sigmoid": "d = Mul(a, quick)  e = Sigmoid(d)  g = Mul(a, e)",
}
OTHERS = {"relu": "g = Relu(a)", "silu": "e = Sigmoid(a)  g = Mul(a, e)", "tanh": "g = Tanh(a)"}
SCALARS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "root": 2**0.5, "over": 0.5**0.5}
SCALARS |= {"cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "quick": 1.702}
SCALARS = {name: np.float32(value) for name, value in SCALARS.items()}
RUNTIMES = ["tensorrt", "tensorrt_rtx"]


def transformer(activation=GELUS["pytorch"]):
    """A patch embedding and an MLP, whose hidden channels differ enough to want factors."""
    text = f"""g (float[N,3,32,32] x) => (float[N,16,64] y) {{
        [patches] tiles = Conv<strides=[8,8]>(x, wp)  flat = Reshape(tiles, rows)
        tokens = Transpose<perm=[0,2,1]>(flat)  n = LayerNormalization(tokens, gain, gain)
        [up] u = MatMul(n, wu)  a = Add(u, bias)  {activation}
        [down] v = MatMul(g, wd)  y = Add(tokens, v) }}"""
    sizes = np.where(np.arange(128) % 16, 1, 40).astype("f4")
    model = imported(
        text,
        20,
        wp=noise(64, 3, 8, 8) / 14,
        rows=[0, 64, 16],
        gain=np.ones(64, "f4"),
        wu=noise(64, 128, seed=1) * sizes / 8,
        bias=noise(128),
        wd=noise(128, 64, seed=2) / sizes[:, None] / 11,
        **SCALARS,
    )
    return model, noise(16, 3, 32, 32, seed=3)


def quantized(block, method, tuned_for="tensorrt", **options):
    model, samples = block
    arguments = (method, Int8Options(**options), None, tuned_for)
    return quantize_arrays(model, observed(model, samples), samples, *arguments).model


def plan_of(model, number_format=INT8, **options):
    options = Int8Options(ignore_cost=True, **options)
    return make_plan(model, options, PLACEMENTS["tensorrt"], (), number_format)


def names(plan):
    return [layer.name for layer in plan.layers]


def findings(model, tuned_for="tensorrt"):
    found = lint(model, tuned_for).findings
    return [(each.kind, each.node) for each in found if each.kind != "fp32_remainder"]


def added_arithmetic(block, model):
    counts = [sum(n.op_type in ("Mul", "Sub") for n in each.graph) for each in (block[0], model)]
    return counts[1] - counts[0]


@pytest.mark.parametrize("tuned_for", RUNTIMES)
@pytest.mark.parametrize("spelling", ["operator", "pytorch", "tanh with Pow"])
def test_the_default_graph_has_none_of_them(spelling, tuned_for):
    block = transformer(GELUS[spelling])
    model = quantized(block, Auto(), tuned_for)
    layers = set(quantized_layers(model.graph))
    assert layers - ({"patches"} if tuned_for == "tensorrt_rtx" else set()) == {"up", "down"}
    assert added_arithmetic(block, model) == 0
    assert findings(model, tuned_for) == []
    exact, found = (outputs_for(each, block[1])["y"] for each in (block[0], model))
    assert np.linalg.norm(found - exact) < 0.25 * np.linalg.norm(exact)


@pytest.mark.parametrize("tuned_for", RUNTIMES)
def test_another_activation_still_gets_its_factors(tuned_for):
    block = transformer(OTHERS["silu"])
    assert added_arithmetic(block, quantized(block, Auto(), tuned_for)) > 0


def test_extra_nodes_may_follow_gelu_and_lint_says_so():
    kinds = [kind for kind, _ in findings(quantized(transformer(), Auto(), extra_nodes=True))]
    assert {"node_after_gelu", "slow_layer"} <= set(kinds)
    assert "float_after_gelu" not in kinds


@pytest.mark.parametrize("spelling", GELUS)
def test_however_the_second_product_stays_fp16_the_first_does_too(spelling):
    model, _ = transformer(GELUS[spelling])
    plan = plan_of(model)
    assert names(plan) == ["up", "down"]
    assert names(plan.without(["down"])) == names(plan.with_precisions({"down": "fp16"})) == []
    assert names(plan.without(["up"])) == ["down"]
    assert names(plan_of(model, exclude=("down",), extra_nodes=True)) == ["patches"]


@pytest.mark.parametrize("activation", OTHERS)
def test_before_other_activations_it_need_not(activation):
    assert names(plan_of(transformer(OTHERS[activation])[0]).without(["down"])) == ["up"]


def test_the_fault_was_not_seen_in_fp8():
    assert names(plan_of(transformer()[0], FP8).without(["down"])) == ["up"]


CHAIN = """g (float[N,8,32] x) => (float[N,8,32] y) {
    [first] a = MatMul(x, w)  b = Gelu(a)  [second] c = MatMul(b, w)  d = Gelu(c)
    [third] y = MatMul(d, w) }"""


def test_a_float_layer_takes_a_whole_chain_with_it_and_a_warning_says_why():
    model, samples = imported(CHAIN, 20, w=noise(32, 32) / 6), noise(4, 8, 32)
    options = Int8Options(exclude=("third",))
    made = quantize_arrays(model, observed(model, samples), samples, Max(), options)
    assert not made.scheme.layers
    assert "a product before GELU" in made.scheme.warnings[0]


def foreign(activation, end):
    """An MLP as another tool might quantise it, up to the activation's result `g`."""
    text = f"""g (float[N,8,32] x) => (float[N,8,32] y) {{
        w = DequantizeLinear(integers, s, z)
        xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
        [up] u = MatMul(xd, w)  a = Add(u, bias)  {activation}  {end} }}"""
    constants = {"integers": np.ones((32, 32), "i1"), "s": np.float32(0.5), "z": np.int8(0)}
    constants |= {"bias": noise(32), "floats": noise(32, 32), "same": np.array([0, 8, 32])}
    return ir.from_proto(onnx_proto(text, 20, **constants, **SCALARS))


INT8_READER = "hq = QuantizeLinear(h, s, z)  hd = DequantizeLinear(hq, s, z)  y = MatMul(hd, w)"
ENDS = {
    f"h = Reshape(g, same)  {INT8_READER}": [],
    f"[shift] h = Sub(g, bias)  {INT8_READER}": [("node_after_gelu", "shift")],
    f"[factor] h = Mul(bias, g)  {INT8_READER}": [("node_after_gelu", "factor")],
    "h = Reshape(g, same)  y = MatMul(h, floats)": [("float_after_gelu", "up")],
    "y = Identity(g)": [("float_after_gelu", "up")],
}


@pytest.mark.parametrize("activation", GELUS | OTHERS)
def test_lint_reports_them_in_any_graph_and_only_for_gelu(activation):
    for end, expected in ENDS.items():
        found = findings(foreign((GELUS | OTHERS)[activation], end))
        about_gelu = [each for each in found if "gelu" in each[0]]
        assert about_gelu == (expected if activation in GELUS else []), end


def test_an_int8_patch_embedding_is_reported_and_costs_its_padding():
    model, samples = transformer()
    plan = plan_of(model)
    forced = plan.with_precisions({"patches": "int8"})
    # Three channels are padded to 32 by a kernel of its own, which reads and writes int8.
    assert ({"patches"}, 8 * 32 * 32 * (3 + 32)) in forced.cost.kernels
    assert forced.cost.total > 2 * plan.cost.total
    made = quantized((model, samples), Max(), extra_nodes=True)
    (slow,) = (each for each in lint(made, "tensorrt").findings if each.kind == "slow_layer")
    assert slow.node == "patches"
    assert "32 channels" in slow.message


@needs_rtx
def test_tensorrt_rtx_pads_int8_patches_to_four_channels_so_it_may_have_them(tmp_path):
    text = "g (float[N,3,64,64] x) => (float[N,64,4,4] y) { y = Conv<strides=[16,16]>(x, w) }"
    block = imported(text, w=noise(64, 3, 16, 16) / 28), noise(2, 3, 64, 64)
    model = quantized(block, Max(), "tensorrt_rtx", ignore_cost=True)
    (layer,) = (each for each in rtx_kernels(model, tmp_path)[0] if each.kind == "correlation")
    assert (layer.inputs[0].shape, layer.inputs[0].datatype) == ((2, 4, 64, 64), "Int8")
    assert findings(model, "tensorrt_rtx") == []


@needs_rtx
def test_the_builder_runs_gelu_and_the_q_as_one_kernel_between_int8_products(tmp_path):
    kernels, _ = rtx_kernels(quantized(transformer(), Max(), "tensorrt_rtx"), tmp_path)
    first, second = (n for n, each in enumerate(kernels) if each.kind == "gemm")
    assert second == first + 2
    assert [kernels[n].inputs[0].datatype for n in (first, second)] == ["Int8", "Int8"]
