"""Small graphs whose kernels and bytes are worked out by hand."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import onnx_proto, refused

from narrowgauge.common.graphs import graph_bytes
from narrowgauge.lint.verdict import lint

# The values in a tensor of 1x32x8x8, and in the weights of a 1x1 convolution of it.
T, W = 2048, 1024
SHAPE = "[1,32,8,8]"


def graph(body, dtype="float16", shape=SHAPE, **changed):
    """From `x` to `y`. `b = Pair(a, s)` stands for a Q and a DQ, and `w` is INT8 weights."""
    body = re.sub(
        r"(\w+) = Pair\((\w+), (\w+)\)",
        r"[q_\1] \1_q = QuantizeLinear(\2, \3, z)  [dq_\1] \1 = DequantizeLinear(\1_q, \3, z)",
        body,
    )
    real = np.float16 if dtype == "float16" else np.float32
    constants = {
        "s": real(0.5),
        "other": real(0.25),
        "z": np.int8(0),
        "integers": np.ones((32, 32, 1, 1), np.int8),
        "scales": np.ones(32, real),
        "zeros": np.zeros(32, np.int8),
        "floats": np.ones((32, 32, 1, 1), real),
        "border": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    }
    text = f"""g ({dtype}{shape} x) => ({dtype}[?,?,?,?] y) {{
        w = DequantizeLinear<axis=0>(integers, scales, zeros)  {body} }}"""
    return ir.from_proto(onnx_proto(text, 19, **constants | changed))


def between(middle, **options):
    """The nodes from `a` to `b`, between two INT8 convolutions. `d` is the first one's input."""
    ends = "d = Pair(x, s)  [first] a = Conv(d, w)  {}  e = Pair(b, s)  [last] y = Conv(e, w)"
    return graph(ends.format(middle), **options)


def found(model, tuned_for="tensorrt"):
    return sorted((each.kind, each.node, each.bytes) for each in lint(model, tuned_for).findings)


def test_a_sound_graph_and_its_cost():
    verdict = lint(between("b = Relu(a)"), "tensorrt")
    assert verdict.findings == ()
    # Q reads FP16, and the last convolution writes it.
    assert (verdict.kernels, verdict.bytes_moved) == (3, 3 * T + (2 * T + W) + (3 * T + W))
    assert (verdict.fp16_kernels, verdict.fp16_bytes_moved) == (2, 2 * (4 * T + 2 * W))
    assert (verdict.relative_kernels, verdict.relative_bytes) == (1.5, 0.9)
    assert not verdict.is_likely_faster
    assert [(each.tensor, each.bytes) for each in verdict.expected_floats] == [("y", 2 * T)]


BLOCK = "p = Pair(a, s)  c = Conv(p, w)  [add] b = Add(c, {})"
POOL = "[pool] b = AveragePool<kernel_shape=[2,2], strides=[2,2]>({})"
CONCAT = "c = Conv(d, w)  p = Pair(a, s)  r = Pair(c, {})  [join] b = Concat<axis=2>(p, r)"
SOUND = {
    "paired skip": (BLOCK.format("p"), 4),
    "skip with an equal pair of its own": ("r = Pair(a, s)" + BLOCK.format("r"), 4),
    "paired pool": ("p = Pair(a, s)" + POOL.format("p"), 4),
    "Q moves up": ("m = MaxPool<kernel_shape=[2,2]>(a)  b = Transpose<perm=[0,1,3,2]>(m)", 5),
    "DQ moves down": ("p = Pair(a, s)  m = MaxPool<kernel_shape=[2,2]>(p)  b = Conv(m, w)", 5),
    "Q moves up through a pool's Pad": (
        "c = Pad(a, border)  b = MaxPool<kernel_shape=[3,3]>(c)",
        5,
    ),
    "Concat of one scale": (CONCAT.format("s"), 4),
    "Q moves up through Concat": ("c = Conv(d, w)  b = Concat<axis=2>(a, c)", 4),
    "Pad after the DQ": ("p = Pair(a, s)  c = Pad(p, border)  b = Conv(c, w)", 4),
    "rescaled SiLU": ("g = Sigmoid(a)  m = Mul(a, g)  n = Mul(m, other)  b = Sub(n, s)", 3),
    "Add after SiLU": ("g = Sigmoid(a)  m = Mul(a, g)  p = Pair(m, s)  b = Add(p, d)", 4),
}


@pytest.mark.parametrize("case", SOUND)
def test_what_fuses_is_no_finding(case):
    middle, kernels = SOUND[case]
    verdict = lint(between(middle), "tensorrt")
    assert (verdict.findings, verdict.kernels) == ((), kernels)


FAULTY = {
    "float skip": (BLOCK.format("a"), [("float_skip", "add", 2 * T)] * 2),
    "rescaled skip": (
        "r = Mul(p, other)" + BLOCK.format("r"),
        [("float_skip", "add", 2 * T)] * 2,
    ),
    "unpaired pool": (
        POOL.format("a"),
        [("unpaired_pool", "pool", 2 * T // 4), ("unpaired_pool", "pool", 2 * T)],
    ),
    "Pad before Q": (
        "[pad] b = Pad(a, border)",
        [("pad", "pad", 2 * T), ("pad", "pad", 2 * 32 * 10 * 10)],
    ),
    "Pad with a shifted zero": (
        "[pad] b = Pad(a, border, s)",
        [("pad", "pad", 2 * T), ("pad", "pad", 2 * 32 * 10 * 10)],
    ),
    "Pad between pairs": (
        "p = Pair(a, s)  [pad] b = Pad(p, border)",
        [("pad", "pad", T + 32 * 10 * 10)],
    ),
    "Concat of two scales": (CONCAT.format("other"), [("scales_differ", "join", T + T)]),
    "two scales on a tensor": (
        "r = Pair(a, other)" + BLOCK.format("r"),
        [("scales_differ", "q_p", 2 * T)],
    ),
    "unpaired product": (
        "p = Pair(a, s)  c = Conv(p, w)  r = Pair(c, s)  [gate] b = Mul(a, r)",
        [("float_tensor", "gate", 2 * T)],
    ),
    "pair before ReLU": ("p = Pair(a, s)  [relu] b = Relu(p)", [("unfused_node", "relu", T + T)]),
    "pair before Add": (
        "p = Pair(a, other)  [add] b = Add(p, d)",
        [("unfused_node", "add", 3 * T)],
    ),
    "pair before Softmax": (
        "p = Pair(a, s)  b = Softmax(p)",
        [("needless_pair", "dq_p", T + 2 * T)],
    ),
    "only weights": ("[conv] b = Conv(a, w)", [("float_layer", "conv", 4 * T + 2 * W)]),
    "wide float layer": ("[conv] b = Conv(a, floats)", [("float_layer", "conv", 4 * T + 2 * W)]),
    "wrong axis": (
        "v = DequantizeLinear<axis=1>(integers, scales, zeros)  [conv] b = Conv(d, v)",
        [("float_layer", "conv", 4 * T + 2 * W), ("needless_pair", "dq_d", 3 * T)],
    ),
}


@pytest.mark.parametrize("case", FAULTY)
def test_each_fault_is_found_with_its_node_and_bytes(case):
    middle, findings = FAULTY[case]
    assert found(between(middle)) == findings


def test_a_broken_rule_is_named_once_for_a_pair_and_rules_out_a_gain():
    chain = "".join(f"p{i} = Pair(c{i}, s)  c{i + 1} = Conv(p{i}, w)  " for i in range(6))
    body = f"c0 = Identity(x)  {chain}  y = Identity(c6)"
    assert lint(graph(body), "tensorrt").is_likely_faster
    shifted = graph(body, z=np.int8(3))
    assert found(shifted) == [("broken_rule", f"q_p{i}", T) for i in range(6)]
    assert not lint(shifted, "tensorrt").is_likely_faster


@pytest.mark.parametrize(
    ("scale", "dtype", "is_fault"),
    [(np.float16(1e-7), "float16", False), (np.float32(1e-40), "float", True)],
)
def test_only_float32_denormals_are_faults(scale, dtype, is_fault):
    assert bool(found(between("b = Relu(a)", dtype=dtype, s=scale))) == is_fault


def test_floats_around_softmax_are_listed_and_are_a_finding_only_in_fp32():
    middle = "[softmax] b = Softmax(a)"
    verdict = lint(between(middle), "tensorrt")
    assert verdict.findings == ()
    assert [(e.tensor, e.bytes) for e in verdict.expected_floats] == [(n, 2 * T) for n in "aby"]
    # Two tensors, each written and read.
    assert found(between(middle, dtype="float")) == [("fp32_remainder", "softmax", 4 * 4 * T)]
    assert found(between("b = Relu(a)", dtype="float")) == []


def test_a_thin_layer_in_fp16_is_by_design():
    assert found(between("b = Conv<group=32>(a, thin)", thin=np.ones((32, 1, 1, 1), "f2"))) == []


def test_a_float_output_does_not_excuse_the_float_skips_before_it():
    body = f"d = Pair(x, s)  a = Conv(d, w)  {BLOCK.format('a')}  y = Relu(b)"
    assert found(graph(body)) == [("float_skip", "add", 2 * T)]


def test_fp16_has_none_of_the_nodes_that_a_quantiser_added():
    shifted = between(
        """r = Relu(a)  padded = Pad(r, border)  lower = Sub(padded, s)  p = Pair(lower, s)
        c = Conv(p, v)  other_pair = Pair(r, s)  skip = Add(other_pair, s)  b = Add(c, skip)
        v = DequantizeLinear<axis=0>(wide, scales, zeros)""",
        wide=np.ones((32, 32, 3, 3), np.int8),
    )
    verdict = lint(shifted, "tensorrt")
    # Three convolutions read one tensor each and write one, and the second's weights are 3x3.
    assert (verdict.fp16_kernels, verdict.fp16_bytes_moved) == (3, 2 * (6 * T + 11 * W))
    assert lint(between("b = Pad(a, border, s)"), "tensorrt").fp16_kernels == 2


def depthwise(activation):
    return between(
        f"""v = DequantizeLinear<axis=0>(single, scales, zeros)  p = Pair(a, s)
        [depthwise] c = Conv<group=32, pads=[1,1,1,1]>(p, v)  [act] b = {activation}(c)""",
        single=np.ones((32, 1, 3, 3), np.int8),
    )


def test_a_depthwise_kernel_takes_only_a_clamp():
    assert found(depthwise("Relu")) == []
    assert found(depthwise("HardSwish")) == [("float_tensor", "act", 2 * T)]


def test_rtx_widens_a_depthwise_layers_input():
    assert found(depthwise("HardSwish"), "tensorrt_rtx") == [
        ("slow_layer", "depthwise", 4 * T + 32 * 9 + T)
    ]
    classic, rtx = (lint(depthwise("Relu"), name) for name in ("tensorrt", "tensorrt_rtx"))
    # One more kernel reads T and writes 4T, and the layer reads 3T more.
    assert (rtx.kernels - classic.kernels, rtx.bytes_moved - classic.bytes_moved) == (1, 8 * T)


def test_rtx_runs_a_transposed_convolution_in_float():
    model = between(
        """v = DequantizeLinear<axis=1>(integers, scales, zeros)  p = Pair(a, s)
        [up] b = ConvTranspose(p, v)"""
    )
    assert found(model) == []
    assert ("slow_layer", "up", 2 * T + 2 * W + T) in found(model, "tensorrt_rtx")


@pytest.mark.parametrize("case", ["pair before ReLU", "pair before Add"])
def test_pointwise_nodes_are_free_under_rtx(case):
    verdict = lint(between(FAULTY[case][0]), "tensorrt_rtx")
    assert (verdict.findings, verdict.kernels) == ((), 3)


def test_rtx_still_writes_a_float_skip_beside_its_int8_copy():
    assert found(between(BLOCK.format("a")), "tensorrt_rtx") == [("float_tensor", "add", 2 * T)]


def test_nodes_without_a_name_of_their_own_are_known_by_their_output():
    model = between(FAULTY["pair before ReLU"][0])
    for name, expected in (("", "Relu -> b"), ("node", "node -> b")):
        for node in model.graph:
            node.name = name
        assert found(model) == [("unfused_node", expected, 2 * T)]


def test_the_model_is_left_as_it_is():
    model = between("b = Pad(unsorted, border)  unsorted = Relu(a)", shape="[N,32,H,W]")
    before = graph_bytes(model)
    lint(model, "tensorrt")
    assert graph_bytes(model) == before


def test_batch_and_size_fill_only_dynamic_dimensions():
    verdict = lint(between("b = Relu(a)", shape="[N,32,H,8]"), "tensorrt", batch=3, size=16)
    assert verdict.input_shapes == {"x": (3, 32, 16, 8)}
    assert verdict.bytes_moved == 6 * 8 * T + 2 * W


def test_a_pytorch_export_with_computed_parameters_and_two_inputs():
    text = """g (float[N,32] x, float[N,32] more) => (float[N,32] y) {
        s0 = Constant<value=float {0.5}>()  s = Identity(s0)
        z0 = Constant<value=int32 {0}>()  z = Cast<to=3>(z0)
        total = Add(x, more)  q = QuantizeLinear(total, s, z)  d = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(w, s, z)  wd = DequantizeLinear(wq, s, z)  wt = Transpose(wd)
        y = MatMul(d, wt) }"""
    proto = onnx_proto(text, 10, w=np.ones((32, 32), "f4"))
    # Old exporters list the weights among the inputs.
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [32, 32]))
    verdict = lint(ir.from_proto(proto), "tensorrt")
    assert verdict.findings == ()
    assert verdict.bytes_moved == 8 * 32 * (4 + 4 + 1) + 8 * 32 * (1 + 4) + W


def test_casts_at_the_edges_add_no_kernel_to_int8_and_two_to_fp16():
    body = "h = Cast<to=10>(x)  d = Pair(h, s)  c = Conv(d, w)  y = Cast<to=1>(c)"
    model = graph(body, dtype="float", s=np.float16(0.5), scales=np.ones(32, "f2"))
    verdict = lint(model, "tensorrt")
    assert (verdict.findings, verdict.kernels, verdict.fp16_kernels) == ((), 2, 3)
    assert (verdict.bytes_moved, verdict.fp16_bytes_moved) == (10 * T + W, 16 * T + 2 * W)


E5M2_ZERO = np.zeros((), ir.DataType.FLOAT8E5M2.numpy())
UNJUDGED = {
    "QOperator": graph("q = QuantizeLinear(x, s, z)  y = ConvInteger(q, integers)"),
    "8-bit integer or E4M3": graph("d = Pair(x, s)  y = Conv(d, floats)", z=E5M2_ZERO),
    "shapes of the graph's tensors": between("b = vendor.Mystery(a)"),
    "computes nothing": graph("y = Pair(x, s)"),
    "lacks an input": between("b = Conv(a)"),
    "cannot be read": between("b = Add(a, y)"),
}


@pytest.mark.parametrize("words", UNJUDGED)
def test_what_cannot_be_judged_is_an_error(words):
    with refused(words):
        lint(UNJUDGED[words], "tensorrt")
