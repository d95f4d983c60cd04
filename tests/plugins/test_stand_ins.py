"""A function or a library computes a plugin's node, and the node stays in every graph."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import noise, onnx_proto, outputs_for, refused, residual_weights
from manual import documented
from projects import narrowgauge
from with_plugins import compiled, plugin_of, squashing

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.backends.variants.graph_variants import CONVERSIONS
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graphs import dimensions, load_graph, save_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.models.normalise import normalise

SAMPLES = noise(16, 3, 8, 8)
QUICK = {"method": "max", "ignore_cost": True}


def squash_function(domain="vendor", name="Squash"):
    """Its opset is older than any graph's that we make, and ReduceMean has changed since."""
    return f"""<domain: "{domain}", opset_import: ["": 13]> {name} <floor: float = 7> (x) => (y) {{
        floor = Constant<value_float: float = @floor>()
        axes = Constant<value_ints=[0]>()  floors = Unsqueeze(floor, axes)
        mean = ReduceMean<axes=[0]>(floors)  size = Abs(x)  sum = Add(size, mean)  y = Div(x, sum)
    }}"""


def normalised(proto, **asked):
    return normalise(ir.from_proto(proto), InputRequest(**asked))[0]


def check_quantised(path, stand_ins=()):
    """Against the model with ONNX's own operator for that formula."""
    model = load_graph(path)
    assert {"stem", "body"} <= set(quantized_layers(model.graph))
    for convert in CONVERSIONS.values():
        save_graph(convert(model), variant := path.with_name("variant.onnx"))
        node, made = plugin_of(variant), plugin_of(path)
        assert (node.domain, node.attribute) == (made.domain, made.attribute)
        found = evaluate_model(squashing("Softsign"), variant, SAMPLES, stand_ins=stand_ins)
        assert 0 < found["kl"] < 1e-3
    assert onnx.load(variant).opset_import[0].version == 17
    options = [word for each in stand_ins for word in ("--stand-in", each)]
    assert "error" not in narrowgauge("lint", path, *options, status=None)


@pytest.mark.parametrize("domain", ["vendor", ""])
def test_a_function_in_the_model(tmp_path, domain):
    call = f'{domain}.Squash<floor=1.0, plugin_version="1", dtype=10>'.lstrip(".")
    proto = squashing(call, functions=squash_function(domain))
    quantize_model(proto, tmp_path / "int8.onnx", SAMPLES, ignore_cost=True)
    node = plugin_of(tmp_path / "int8.onnx")
    assert (node.domain, node.attribute) == (domain, proto.graph.node[1].attribute)
    check_quantised(tmp_path / "int8.onnx")


def test_a_function_with_no_sign_of_a_plugin_is_replaced_by_its_nodes():
    with refused("vendor::Squash", "version 13"):
        normalised(squashing(functions=squash_function()))
    model = normalised(squashing(functions=squash_function().replace(": 13", ": 17")))
    assert "Abs" in {node.op_type for node in model.graph}
    assert not model.metadata_props


@pytest.mark.parametrize("name", ["squash.onnxtxt", "function.onnx"])
def test_a_function_in_a_file(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".onnx":
        onnx.save(squashing(functions=squash_function().replace("= 7", "= 1")), path)
    else:
        path.write_text(documented("docs/plugins.md", "<ir_version"), "utf-8-sig", newline="\r\n")
    quantize_model(squashing(), tmp_path / "int8.onnx", SAMPLES, **QUICK, stand_ins=[path])
    check_quantised(tmp_path / "int8.onnx")


def test_an_operator_library(tmp_path):
    library, int8 = compiled(tmp_path / "libops.so", "ONNX_RUNTIME"), tmp_path / "int8.onnx"
    quantize_model(squashing(), int8, SAMPLES, ignore_cost=True, stand_ins=[library])
    check_quantised(int8, [library])
    assert b"libops" not in int8.read_bytes()
    with refused("'squash'", "vendor.Squash", "stand_ins"):
        evaluate_model(int8, int8, SAMPLES)
    with refused("'squash'", "vendor.Other", "stand_ins"):
        quantize_model(squashing("vendor.Other"), int8, SAMPLES, stand_ins=[library])


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        ("absent.so", None, ["does not exist"]),
        ("plugin.so", b"\x7fELF", ["backend.plugins"]),
        ("cut.so", b"RegisterCustomOps", ["cannot load the operator library"]),
        ("cut.onnx", b"\x08", ["cannot be read"]),
        ("typo.onnxtxt", b"Squash (", ["cannot be read"]),
        ("other.onnx", b"", ["no function or graph", "(Squash)"]),
    ],
)
def test_a_stand_in_of_no_use_is_refused(tmp_path, name, content, parts):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with refused(name, *parts):
        quantize_model(squashing(), tmp_path / "out.onnx", SAMPLES, stand_ins=[tmp_path / name])
    with refused("'squash'", "vendor.Squash", "model.stand_ins"):
        quantize_model(squashing(), tmp_path / "out.onnx", SAMPLES)


def test_a_function_with_too_few_inputs_is_refused():
    text = "g (float[1,1,2,2] x) => (float[1,1,2,2] y) { [n] y = vendor.A_TRT(x, x) }"
    with refused("'n'", "2 inputs", "has 1"):
        normalised(onnx_proto(text + squash_function(name="A_TRT")))


def test_a_fixed_batch_is_kept_and_sizes_that_vary_stay_so():
    function = squash_function(name="Squash_TRT")
    assert fixed_batch(normalised(squashing("vendor.Squash_TRT", None, 2, function)).graph) == 2
    text = "g (float[N,3,H,W] x) => (float[N,3,H,W] y) { a = vendor.Squash_TRT(x)  y = Relu(a) }"
    model = normalised(onnx_proto(text + function), height=16, width=16, max_size=(32, 32))
    assert dimensions(model.graph.node(0).outputs[0]) == [None, 3, None, None]


def test_an_fp16_models_function_is_widened_with_it():
    function = """<domain: "vendor", opset_import: ["": 17]> Half_TRT (x) => (y) {
        half = Constant<value=float16 {14336}>()  y = Mul(x, half) }"""
    text = "g (float16[N,3,8,8] x) => (float16[N,3,8,8] y) { a = vendor.Half_TRT(x) y = Neg(a) }"
    model = normalised(onnx_proto(text + function))
    np.testing.assert_allclose(outputs_for(model, SAMPLES)["y"], SAMPLES / -2, rtol=2e-3, atol=1e-6)


# One level of 4x4 places, with two heads of 4 channels, which each read one point for each query.
DEFORMABLE = """g (float[N,3,8,8] x) => (float[N,4,32] y) {
    [stem] a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1, b1)
    b = Transpose<perm=[0,2,3,1]>(a)  values = Reshape(b, by_head)
    c = Sigmoid(b)  d = Reshape(c, by_point)
    points, shares, spare = Split<axis=-1>(d, parts)
    [attention] e = vendor.MultiscaleDeformableAttnPlugin_TRT(values, sides, starts, points, shares)
    f = Reshape(e, by_query)  [head] y = MatMul(f, w) }
<domain: "vendor", opset_import: ["": 16]>
MultiscaleDeformableAttnPlugin_TRT (values, sides, starts, points, shares) => (y) {
    as_maps = Constant<value_ints=[-1,4,4,4]>()  as_grid = Constant<value_ints=[-1,16,1,2]>()
    apart = Constant<value_ints=[-1,2,4,16]>()  as_shares = Constant<value_ints=[0,0,0,1]>()
    one = Constant<value_float=1.0>()
    a = Transpose<perm=[0,2,3,1]>(values)  maps = Reshape(a, as_maps)
    b = Transpose<perm=[0,2,1,3,4,5]>(points)  c = Reshape(b, as_grid)
    d = Add(c, c)  grid = Sub(d, one)
    e = GridSample<mode="bilinear">(maps, grid)  f = Reshape(e, apart)
    g = Transpose<perm=[0,3,1,2]>(f)  h = Reshape(shares, as_shares)  y = Mul(g, h) }"""


def test_deformable_attention_has_int8_layers_on_both_sides(tmp_path):
    weights = {name: residual_weights()[name] for name in ("w1", "b1")}
    shapes = {"by_head": [0, 16, 2, 4], "by_point": [0, 16, 2, 1, 1, 4], "by_query": [0, 4, 32]}
    levels = {"sides": np.int32([[4, 4]]), "starts": np.int32([0]), "parts": [2, 1, 1]}
    proto = onnx_proto(DEFORMABLE, 20, **weights, **shapes, **levels, w=noise(32, 32))
    quantize_model(proto, int8 := tmp_path / "int8.onnx", SAMPLES, ignore_cost=True)
    assert quantized_layers(load_graph(int8).graph) == ["stem", "head"]
    assert len(plugin_of(int8, "attention").input) == 5
    assert 0 < evaluate_model(proto, int8, SAMPLES, task="outputs")["output_error"] < 0.05
