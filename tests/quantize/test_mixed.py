"""One graph with layers in FP16, INT8 and FP8."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import (
    GRAPHS,
    imported,
    needs_rtx,
    noise,
    observed,
    outputs_for,
    refused,
    rtx_kernels,
    sample_graph,
    sample_names,
)

from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import graph_bytes, producer
from narrowgauge.cost.kernels import precision_of
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.verdict import lint
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.number_formats import FP8, INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max, Mse
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.tuned import TunedPlan
from narrowgauge.tasks.outputs import Outputs

MIX = {"first": "int8", "second": "fp8", "third": "fp16", "fourth": "int8"}


def mixed(model, samples, method, precisions, **options):
    defaults = {layer.name: "int8" for layer in weighted_layers(model.graph)}
    made = quantize(
        model,
        observed(model, samples),
        image_feeds(model, samples),
        method,
        options=Int8Options(**options),
        placement=ForTensorRT(),
        decoding=Decoding(Outputs()),
        truth=Truth(Manifest(names=sample_names(samples))),
        chosen=TunedPlan(layers=defaults | precisions),
        number_format=FP8 if "fp8" in precisions.values() else INT8,
    )
    onnx.checker.check_model(graph_bytes(made.model), full_check=True)
    return made


def operand_precisions(model, layer):
    return {precision_of(producer(model.graph.node(layer), index)) or "fp16" for index in (0, 1)}


def error(model, quantized, samples):
    exact, found = (outputs_for(each, samples)["y"] for each in (model, quantized))
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def chain():
    text = """g (float[N,32,8,8] x) => (float[N,32,8,8] y) {
        [first] a = Conv(x, w0)  b = Relu(a)  [second] c = Conv(b, w1)  d = Relu(c)
        [third] e = Conv(d, w2)  f = Relu(e)  [fourth] y = Conv(f, w3) }"""
    weights = {f"w{n}": noise(32, 32, 1, 1, seed=n) / 4 for n in range(4)}
    return imported(text, **weights), noise(64, 32, 8, 8, seed=9)


def test_the_graph_computes_each_layer_in_its_own_format():
    text = """g (float[N,32] x) => (float[N,32] y) {
        [first] a = MatMul(x, u)  [second] y = MatMul(a, v) }"""
    u, v, x = noise(32, 32), noise(32, 32, seed=1), noise(20, 32, seed=2)
    made = mixed(imported(text, u=u, v=v), x, Max(), {"second": "fp8"}, float_type="fp32")

    def int8(values, peak):
        return np.rint(values / (peak / 127)) * (peak / 127)

    def fp8(values, peak):
        levels = np.clip(values / (peak / 448), -448, 448).astype(ml_dtypes.float8_e4m3fn)
        return levels.astype("f4") * (peak / 448)

    a = int8(x, abs(x).max()) @ int8(u, abs(u).max(axis=0))
    expected = fp8(a, abs(x @ u).max()) @ fp8(v, abs(v).max(axis=0))
    np.testing.assert_allclose(outputs_for(made.model, x)["y"], expected, atol=1e-3)


def test_auto_fits_a_mix_and_the_scheme_and_lint_keep_it(tmp_path):
    model, samples = chain()
    fitted, plain = (mixed(model, samples, method, MIX) for method in (Auto(), Mse()))
    assert {name: operand_precisions(fitted.model, name) for name in MIX} == {
        name: {precision} for name, precision in MIX.items()
    }
    unseen = noise(32, 32, 8, 8, seed=10)
    assert error(model, fitted.model, unseen) < error(model, plain.model, unseen) < 0.06
    fitted.scheme.save(tmp_path / "scheme.npz")
    stored = Scheme.load(tmp_path / "scheme.npz").layers
    assert [each.number_format.name for each in stored.values()] == ["int8", "fp8", "int8"]
    assert stored["second"].integers.dtype == ml_dtypes.float8_e4m3fn
    assert "range_selection" in set(stored["fourth"].techniques) - set(stored["second"].techniques)
    assert lint(fitted.model, "tensorrt").precision == "int8+fp8"


@needs_rtx
def test_tensorrt_builds_each_layer_in_its_format(tmp_path):
    _, built = rtx_kernels(mixed(*chain(), Max(), MIX).model, tmp_path)
    assert {name: built.precisions[name] for name in MIX} == MIX


@pytest.mark.parametrize("name", GRAPHS)
def test_any_one_tensor_of_any_block_can_be_fp8(name):
    """Skip branches and copies then lie between the formats, and so do rescaled channels."""
    model, samples = sample_graph(name)
    layers = weighted_layers(model.graph)
    in_int8 = dict.fromkeys(mixed(model, samples, Max(), {}).scheme.layers, "int8")
    for tensor in dict.fromkeys(layer.activation for layer in layers):
        in_fp8 = {layer.name: "fp8" for layer in layers if layer.activation is tensor}
        made = mixed(model, samples, Auto(), in_fp8)
        for layer, precision in (in_int8 | in_fp8).items():
            assert operand_precisions(made.model, layer) == {precision}
        assert error(model, made.model, samples) < 0.1


def test_what_cannot_be_mixed_is_refused():
    text = """g (float[N,32] x) => (float[N,32] y) {
        [left] a = MatMul(x, w)  [right] b = MatMul(x, v)  y = Sub(a, b) }"""
    model, samples = imported(text, w=noise(32, 32), v=noise(32, 32, seed=1)), noise(4, 32)
    with refused("'left' and 'right' read the same tensor"):
        mixed(model, samples, Max(), {"right": "fp8"})
    with refused("'middle' cannot be in 'fp8'", "left, right"):
        mixed(model, samples, Max(), {"middle": "fp8"})
    with refused("'int4', which is none of"):
        mixed(model, samples, Max(), {"left": "int4"})
