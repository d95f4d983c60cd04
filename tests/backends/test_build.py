"""Real builds by TensorRT-RTX, which needs no GPU."""

import numpy as np
import onnx_ir as ir
import pytest
from helpers import (
    GRAPHS,
    imported,
    layer_input_types,
    needs_rtx,
    noise,
    observed,
    onnx_proto,
    quantize_arrays,
    refused,
    sample_graph,
)

from narrowgauge.backends.graph_rules import fallback_warnings, quantized_layers, rule_faults
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.graphs import MULTIPLYING, save_graph
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max


def build(model, folder, **settings):
    save_graph(model, folder / "m.onnx")
    return TensorRT(**settings).build(folder / "m.onnx", folder, folder)


def in_int8(name, method, tuned_for="tensorrt", **options):
    model, samples = sample_graph(name)
    statistics, options = observed(model, samples), Int8Options(**options)
    return quantize_arrays(model, statistics, samples, method, options, tuned_for=tuned_for).model


@needs_rtx
@pytest.mark.parametrize(("precision", "logged"), [("fp32", "Float"), ("fp16", "Half")])
def test_float_graphs_build_in_their_own_precision(tmp_path, precision, logged):
    model, samples = sample_graph("residual")
    names = [layer.name for layer in weighted_layers(model.graph)]
    built = build(
        model if precision == "fp32" else to_fp16(model, observed(model, samples)), tmp_path
    )
    assert [built.precisions[name] for name in names] == [precision] * 4
    assert layer_input_types(tmp_path / "build.log") == [logged] * 4
    assert not built.warnings


# How many of a graph's layers each placement leaves in float: thin ones, and what RTX runs badly.
LEFT_IN_FLOAT = {
    ("grouped", "tensorrt"): 1,
    ("grouped", "tensorrt_rtx"): 2,
    ("transposed", "tensorrt_rtx"): 1,
}


def check_build(model, folder, *, count, float_type="fp16", refused_layers=()):
    built, quantized = build(model, folder), quantized_layers(model.graph)
    assert len(quantized) == count
    in_float = [layer for layer in quantized if built.precisions[layer] != "int8"]
    assert in_float == list(refused_layers)
    others = {node.name for node in model.graph if node.op_type in MULTIPLYING} - set(quantized)
    assert {built.precisions[name] for name in others} <= {float_type}
    assert not built.warnings


def weight_count(name):
    return sum(key[0] == "w" for key in GRAPHS[name][1])


@needs_rtx
@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("tuned_for", ["tensorrt", "tensorrt_rtx"])
@pytest.mark.parametrize(("method", "float_type"), [(Max(), "fp32"), (Auto(), "fp16")])
def test_every_quantised_layer_runs_in_int8(tmp_path, name, tuned_for, method, float_type):
    check_build(
        in_int8(name, method, tuned_for, float_type=float_type),
        tmp_path,
        count=weight_count(name) - LEFT_IN_FLOAT.get((name, tuned_for), 0),
        float_type=float_type,
        # TensorRT-RTX runs a ConvTranspose in float, with scales on either axis or with one scale.
        refused_layers=["up"] if (name, tuned_for) == ("transposed", "tensorrt") else [],
    )


@needs_rtx
@pytest.mark.parametrize("name", GRAPHS)
def test_with_extra_nodes_every_layer_is_quantised(tmp_path, name):
    check_build(
        in_int8(name, Auto(), extra_nodes=True),
        tmp_path,
        count=weight_count(name),
        refused_layers=["up"] if name == "transposed" else [],
    )


@needs_rtx
def test_an_excluded_layer_runs_in_fp16_among_int8_ones(tmp_path):
    first, *others = (layer.name for layer in weighted_layers(sample_graph("residual")[0].graph))
    precisions = build(in_int8("residual", Auto(), exclude=(first,)), tmp_path).precisions
    assert [precisions[name] for name in (first, *others)] == ["fp16", "int8", "int8", "int8"]


@needs_rtx
def test_widened_scales_are_logged_and_are_no_warning(tmp_path):
    assert build(in_int8("residual", Max()), tmp_path).warnings == ()
    assert "Converting conv weight scales to fp32" in (tmp_path / "build.log").read_text()


@needs_rtx
def test_a_target_that_falls_back_to_float_is_caught(tmp_path):
    model = in_int8("residual", Max())
    names = quantized_layers(model.graph)
    settings = {"workspace_mib": 256, "optimisation_level": 1}
    built = build(model, tmp_path, compute_capabilities=(86, 89), **settings)
    assert not fallback_warnings(names, built.precisions)
    built = build(model, tmp_path, compute_capabilities=(75,))
    (warning,) = fallback_warnings(names, built.precisions)
    assert f"4 quantised layers run in float: {', '.join(names)}" in warning


@needs_rtx
def test_a_graph_that_tensorrt_refuses_names_the_node(tmp_path):
    with refused("node 'odd'", "backend=onnxruntime"):
        build(imported("g (float[N,1,2,2] x) => (float[N,1] y) { [odd] y = Det(x) }"), tmp_path)
    assert not list(tmp_path.glob("*.engine"))


def one_conv(replacements=(), **changed):
    text = """g (float[1,32,8,8] x) => (float[1,32,8,8] y) {
        [q] a = QuantizeLinear(x, s, z)  [dq] d = DequantizeLinear(a, t, z)
        [wdq] v = DequantizeLinear<axis=0>(w, ws, wz)  [conv] y = Conv(d, v, b) }"""
    for old, new in replacements:
        text = text.replace(old, new)
    constants = {
        "s": np.float32(0.1),
        "t": np.float32(0.1),
        "z": np.int8(0),
        "w": (noise(32, 32, 1, 1) * 30).astype(np.int8),
        "ws": np.abs(noise(32)) + 0.1,
        "wz": np.zeros(32, np.int8),
        "b": noise(32),
    }
    model = ir.from_proto(onnx_proto(text, **constants | changed))
    ir.passes.common.ShapeInferencePass()(model)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    return model


PER_CHANNEL = np.abs(noise(32)) + 0.1
# The fault, what our check says of it, and whether TensorRT builds it and runs the layer in float.
BROKEN = {
    "zero point": (one_conv(z=np.int8(3)), "zero point is not 0", False),
    "zero scale": (one_conv(ws=np.r_[0, PER_CHANNEL[1:]].astype("f4")), "a scale is zero", False),
    "infinite scale": (one_conv(s=np.float32("inf"), t=np.float32("inf")), "infinite", False),
    "denormal scale": (one_conv(s=np.float32(1e-40), t=np.float32(1e-40)), "denormal", False),
    "two scales": (one_conv(t=np.float32(0.2)), "differs from that of 'q'", False),
    "uint8": (one_conv(z=np.uint8(0)), "uint8", False),
    "no zero point": (one_conv([(", z)", ")")]), "no zero point", False),
    "int32 bias": (
        one_conv(
            [("[conv]", "c = DequantizeLinear(b, s) [conv]"), ("v, b", "v, c")], b=np.ones(32, "i4")
        ),
        "biases must stay float",
        False,
    ),
    "activation channels": (
        one_conv(s=PER_CHANNEL, t=PER_CHANNEL, z=np.zeros(32, np.int8)),
        "a scale for each channel",
        True,
    ),
    "axis 1": (one_conv([("axis=0", "axis=1")]), "axis 1 and not 0", True),
    "no axis": (one_conv([("<axis=0>", "")]), "axis 1 and not 0", True),
    "weights only": (one_conv([("Conv(d", "Conv(x")]), "only one of its inputs", True),
    "activations only": (one_conv([("d, v", "d, f")], f=noise(32, 32, 1, 1)), "only one of", True),
}


def test_a_sound_graph_breaks_no_rule():
    assert rule_faults(one_conv().graph) == []


@pytest.mark.parametrize("fault", BROKEN)
def test_each_broken_graph_is_caught_before_the_build(fault):
    model, words, _ = BROKEN[fault]
    assert words in " ".join(rule_faults(model.graph))


@needs_rtx
@pytest.mark.parametrize("fault", [fault for fault in BROKEN if BROKEN[fault][2]])
def test_each_silent_fallback_is_caught_after_the_build(tmp_path, fault):
    model = BROKEN[fault][0]
    (warning,) = fallback_warnings(quantized_layers(model.graph), build(model, tmp_path).precisions)
    assert "run in float: conv" in warning
