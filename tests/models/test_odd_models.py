"""A valid model is quantised or refused with a reason, and only for what prevents the work."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from helpers import imported, needs_rtx, noise, observed, onnx_proto, outputs_for, pixels, refused
from projects import failed_repro, project_of, repro, summary

from narrowgauge import evaluate_model, quantize_model, run_stage
from narrowgauge.backends.graph_rules import quantized_layers, rule_faults
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.pipeline.table import steps
from narrowgauge.quantize.fp16 import to_fp16

ARRAYS = ["dataset=arrays", "dataset.calibration=c.npy", "dataset.evaluation=e.npy"]
# Models this small would otherwise stay in FP16.
WHOLE = "calibration.ignore_cost=true"
X = "float[N,16,4,4] x"
WEIGHTS = {
    "w": noise(16, 16, 1, 1) / 4,
    "v": noise(16, 16, 1, 1, seed=1) / 4,
    "m": noise(256, 8) / 16,
    "zero": np.float32(0),
    "least": np.float32(-np.inf),
    "three": 3,
    "yes": True,
    "rows": [0, 16, 16],
    "gates": noise(1, 32, 16) / 4,
    "state": noise(1, 32, 8) / 4,
}
LOOP = """Loop(three, yes, a) <body = step (int64 i, bool go, float[N,16,4,4] s)
    => (bool on, float[N,16,4,4] out) { on = Identity(go)  u = Conv(s, v)  out = Tanh(u) }>"""
BRANCH = """If(up) <then_branch = t () => (float[N,16,4,4] p) { p = Conv(a, v) },
    else_branch = e () => (float[N,16,4,4] q) { q = Conv(a, v) }>"""
# The outputs, and the nodes after `a = Conv(x, w)`.
ODD = {
    "a masked softmax": (
        "float[N,16,4,4] y",
        "k = Less(x, zero) h = Where(k, least, a) j = Concat<axis=1>(h, a) s = Softmax<axis=1>(j)"
        "first, rest = Split<axis=1>(s) y = Conv(first, v)",
    ),
    "NaN that is masked": (
        "float[N,16,4,4] y",
        "r = Sqrt(x) k = Less(x, zero) h = Where(k, a, r) y = Conv(h, v)",
    ),
    "minus infinity before a pool": (
        "float[N,16,4,4] y",
        "k = Less(x, zero) h = Where(k, least, a) p = MaxPool<kernel_shape=[1,1]>(h)"
        "r = Relu(p) y = Conv(r, v)",
    ),
    "an infinite output": ("float[N,16,4,4] y", "k = Less(x, zero) y = Where(k, least, a)"),
    "duplicate names": ("float[N,16,4,4] y", "[same] r = Relu(a) [same] y = Conv(r, v)"),
    "a loop": ("float[N,16,4,4] y", f"y = {LOOP}"),
    "a branch": (
        "float[N,16,4,4] y",
        f"s = ReduceSum<keepdims=0>(a) up = Less(zero, s) y = {BRANCH}",
    ),
    "an LSTM": (
        "float[N,1,16,8] y",
        "t = Reshape(a, rows) u = Transpose<perm=[1,0,2]>(t)"
        "h = LSTM<hidden_size=8>(u, gates, state) y = Transpose<perm=[2,1,0,3]>(h)",
    ),
    "an Einsum": ("float[N,16,16] y", 'y = Einsum<equation="nchw,ndhw->ncd">(a, x)'),
    "class ids": ("int64[N,4,4] y", "y = ArgMax<axis=1, keepdims=0>(a)"),
    "booleans": ("bool[N,16,4,4] y", "y = Less(a, zero)"),
    "a scalar": ("float y", "y = ReduceMean<keepdims=0>(a)"),
    "a number a sample": ("float[N] y", "y = ReduceMax<axes=[1,2,3], keepdims=0>(a)"),
    "doubles": ("double[N,16,4,4] y", "y = Cast<to=11>(a)"),
    "the input again": ("float[N,16,4,4] a, float[N,16,4,4] y", "y = Identity(x)"),
    "the input itself": ("float[N,16,4,4] a, float[N,16,4,4] x", ""),
    "a constant": ("float[N,16,4,4] a, float[256,8] y", "y = Neg(m)"),
    "a shape": ("float[N,16,4,4] a, int64[4] y", "y = Shape(a)"),
    "nothing": ("float[N,16,4,4] a, int64[4,K] y", "k = Less(a, least) y = NonZero(k)"),
    "zeros": ("float[N,16,4,4] y", "z = Mul(a, zero) y = Conv(z, v)"),
    "an unused branch": ("float[N,16,4,4] a", "unused = Conv(a, v)"),
    "a sequence within": (
        "float[N,16,4,4] y",
        "s = SplitToSequence<axis=1>(a) c = ConcatFromSequence<axis=1>(s) y = Conv(c, v)",
    ),
}
REFUSED = {
    "a sequence": ("seq(float[N,1,4,4]) y", "y = SplitToSequence<axis=1>(a)", "no tensor"),
    "text": ("string[N,16,4,4] y", "y = Cast<to=8>(a)", "no numbers"),
}


def proto_of(outputs, nodes):
    return onnx_proto(f"g ({X}) => ({outputs}) {{ [first] a = Conv(x, w) {nodes} }}", **WEIGHTS)


def project_for(folder, proto, samples, evaluation=None, *settings):
    np.save(folder / "c.npy", samples)
    np.save(folder / "e.npy", samples if evaluation is None else evaluation)
    return project_of(folder, proto, *ARRAYS, WHOLE, "preprocess=plain", *settings)


@pytest.mark.parametrize("name", ODD)
def test_it_is_quantised_and_evaluated(tmp_path, name):
    onnx.save(proto_of(*ODD[name]), source := tmp_path / "m.onnx")
    samples = noise(32, 16, 4, 4)
    quantize_model(source, tmp_path / "q.onnx", samples, task="outputs", ignore_cost=True)
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
    found = evaluate_model(source, tmp_path / "q.onnx", samples, task="outputs")
    assert found["output_error"] < 0.1
    assert "infinite" not in found


@pytest.mark.slow
@pytest.mark.parametrize("name", ODD)
def test_it_goes_through_the_pipeline(tmp_path, monkeypatch, name):
    """The stages are called in their order, since DVC never looks into a model."""
    monkeypatch.chdir(project := project_for(tmp_path, proto_of(*ODD[name]), noise(8, 16, 4, 4)))
    precisions = ["fp32", "fp16", "int8"]
    for stage, item in steps(precisions):
        run_stage(stage.name, *filter(None, [item]))
    assert list(summary(project)) == precisions


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_the_reason(tmp_path, name):
    *graph, reason = REFUSED[name]
    onnx.save(proto_of(*graph), tmp_path / "m.onnx")
    with refused(reason):
        quantize_model(tmp_path / "m.onnx", tmp_path / "q.onnx", noise(8, 16, 4, 4))


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("a loop", 3 * 16 * 16 * 16),
        ("a branch", 16 * 16 * 16),
        ("an LSTM", 16 * 32 * (16 + 8)),
        ("an Einsum", 16 * 16 * 16),
    ],
)
def test_all_the_arithmetic_is_counted(name, cost):
    outputs, nodes = ODD[name]
    model = imported(f"g ({X}) => ({outputs}) {{ [first] a = Conv(x, w) {nodes} }}", **WEIGHTS)
    costs = multiply_accumulates(model)
    assert (costs.pop("first"), *costs.values()) == (16 * 16 * 16, cost)


def test_attention_is_counted():
    text = "g (float[N,2,5,8] x) => (float[N,2,5,8] y) { [it] y = Attention(x, x, x) }"
    each = 2 * 5 * 5 * 8
    assert multiply_accumulates(imported(text, opset=23)) == {"it/products": each, "it/mixed": each}


NORMS = {
    "clipped": "l = ReduceL2<axes=[1]>(r) c = Clip(l, eps) y = Div(r, c)",
    "expanded": "l = ReduceL2<axes=[1]>(r) c = Max(l, eps) s = Shape(r) e = Expand(c, s)"
    "y = Div(r, e)",
    "added": "q = Mul(r, r) l = ReduceMean<axes=[1]>(q) c = Add(l, eps) s = Sqrt(c) y = Div(r, s)",
    "reciprocal": "l = ReduceL2<axes=[1]>(r) c = Add(l, eps) i = Reciprocal(c) y = Mul(r, i)",
    "logarithm": "c = Add(r, eps) y = Log(c)",
    "a small factor": "t = Mul(r, large) s = Mul(t, small) y = Mul(s, large)",
}


@pytest.mark.parametrize("name", NORMS)
def test_fp16_keeps_a_small_constant(name):
    text = f"g ({X}) => (float[N,16,4,4] y) {{ a = Conv(x, w) r = Abs(a) {NORMS[name]} }}"
    constants = {"eps": 1e-12, "large": 5e3, "small": 2e-8}
    model = imported(text, w=WEIGHTS["w"], **{k: np.float32(v) for k, v in constants.items()})
    samples = noise(8, 16, 4, 4)
    half = to_fp16(model, observed(model, samples))
    samples[..., 0] = 0  # a black border, which calibration did not see
    expected, found = (outputs_for(each, samples)["y"] for each in (model, half))
    assert np.isfinite(found).all()
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    assert (
        half.graph.node(next(n.name for n in model.graph)).outputs[0].dtype == ir.DataType.FLOAT16
    )


def test_an_overflow_is_blamed_on_the_precision_and_not_the_recipe(tmp_path):
    proto = proto_of("float[N,256] y", "e = Exp(a) y = Flatten(e)")
    samples = noise(8, 16, 4, 4)
    said = failed_repro(project_for(tmp_path, proto, samples, 6 * samples))
    assert "FP32 graph is sound there" in said
    assert "recipe's" not in said


LATE_CAST = """g (uint8[N,8,8,3] x) => (float[N,4,1,1] y) {
    t = Transpose<perm=[0,3,1,2]>(x)  c = Cast<to=1>(t)  y = Conv(c, w) }"""


def test_bytes_are_cast_before_they_are_moved():
    weights = noise(4, 3, 8, 8)
    model = imported(LATE_CAST, w=weights)
    assert [node.op_type for node in model.graph] == ["Cast", "Transpose", "Conv"]
    images = pixels(2, 8, 8, 3)
    original = onnxruntime.InferenceSession(onnx_proto(LATE_CAST, w=weights).SerializeToString())
    assert np.array_equal(outputs_for(model, images)["y"], *original.run(None, {"x": images}))


def test_patterns_that_tensorrt_takes_are_no_fault():
    """A float layer shares another's DQ, and an attribute gives the type for a zero point."""
    text = f"""g ({X}) => (float[N,16,4,4] y, float[N,16,4,4] z) {{
        q = QuantizeLinear<output_dtype=3>(x, s)  d = DequantizeLinear(q, s)
        k = DequantizeLinear(integers, s)  [quantised] y = Conv(d, k)  z = Conv(d, w) }}"""
    constants = {"s": np.float32(0.1), "integers": np.ones((16, 16, 1, 1), np.int8)}
    proto = onnx.shape_inference.infer_shapes(onnx_proto(text, 21, w=WEIGHTS["w"], **constants))
    graph = ir.from_proto(proto).graph
    assert (rule_faults(graph), quantized_layers(graph)) == ([], ["quantised"])


@needs_rtx
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recipe", "share"),
    [
        ("fp16-epsilon", "plain", None),
        ("subgraph-int8-share", "plain", 6.7),
        ("uint8-transpose", "raw", None),
    ],
)
def test_the_known_faults_reach_engines(real_data, tmp_path, name, recipe, share):
    folder = real_data / "faults" / name
    arrays = (np.load(folder / each) for each in ("c.npy", "e.npy"))
    settings = [f"preprocess={recipe}", "backend=tensorrt_rtx", "task=outputs"]
    repro(project := project_for(tmp_path, onnx.load(folder / "m.onnx"), *arrays, *settings))
    found = summary(project)
    assert found["fp16"]["output_error"] < 0.01
    assert (project / "artifacts/engines/int8/int8.engine").exists()
    assert share is None or found["int8"]["int8_share"] == pytest.approx(share, abs=0.05)
