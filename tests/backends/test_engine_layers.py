"""Each node's precision, from the inspector's account of real and made-up engines."""

import json
import re

import pytest

from narrowgauge.backends.graph_rules import fallback_warnings
from narrowgauge.evaluation.engines import share_in
from narrowgauge.runner.engine_layers import precisions_from_inspector

INT8_GEMM = "sm80_xmma_gemm_i8f32_i8i32_f32_tn_n"
HALF_GEMM = "sm80_xmma_gemm_f16f16_f16f32_f32_tn_n"
# Each real engine's precision, and how many convolutions and matrix products its model has.
PROFILES = {
    "resnet18-a100-fp32": ("fp32", 21),
    "resnet18-a100-fp16": ("fp16", 21),
    "resnet18-a100-int8-float-skips": ("int8", 21),
    "resnet18-a100-int8-skips": ("int8", 21),
    "resnet18-a100-int8-skips-pool": ("int8", 21),
    "mobilenetv2-titan-int8-float-skips": ("int8", 53),
    "mobilenetv2-titan-int8-skips": ("int8", 53),
    "resnet50-rtx3090-fp32": ("fp32", 54),
    "resnet50-rtx3090-fp16": ("fp16", 54),
    "resnet50-rtx3090-int8": ("int8", 54),
}
# As PyTorch and tf2onnx name them. The latter names a convolution for its bias if it folds that in.
WEIGHTED = re.compile(
    r"(Conv|Gemm)_+\d+|resnet50/\w+/(Conv2D|MatMul)|resnet50/quant_conv1_conv/BiasAdd"
)


def layer(kind, inputs, *nodes, **fields):
    return {
        "LayerType": kind,
        "Inputs": [{"Format/Datatype": each} for each in inputs],
        "Metadata": "\x1e".join(f"[ONNX Layer: {node}]" for node in nodes),
        **fields,
    }


def precisions(*layers):
    return precisions_from_inspector(json.dumps({"Layers": layers}))


def real(folder, name):
    return precisions_from_inspector((folder / f"engine-profiles/{name}.graph.json").read_text())


@pytest.mark.parametrize("name", PROFILES)
def test_every_weighted_layer_of_a_real_engine_is_found(real_data, name):
    precision, count = PROFILES[name]
    found = real(real_data, name)
    assert [found[node] for node in found if WEIGHTED.fullmatch(node)] == [precision] * count
    assert not [node for node in found if re.search(r" \+ |PWN|Reformatting", node)]


def test_a_real_engines_tails_and_float_layers(real_data):
    found = real(real_data, "mobilenetv2-titan-int8-float-skips")
    # The first Add reads an FP16 residual, within an INT8 convolution.
    expected = {"Clip_16": "int8", "Add_144": "int8", "GlobalAveragePool_843": "fp16"}
    assert {node: found[node] for node in expected} == expected


def test_the_layer_that_multiplies_has_the_last_word():
    found = precisions(
        layer("CaskConvActPool", ["Row major Int8 format"], "a[0]", "relu"),
        layer("Reformat", ["Row major linear FP32"], "a[0]"),
        layer("CaskGemmConvolution", ["Channel major FP16 format where channel % 8 == 0"], "b"),
        layer("kgen", ["Int8"], "c"),
        {"LayerType": "Constant", "Inputs": []},
    )
    assert found == {"a[0]": "int8", "relu": "int8", "b": "fp16", "c": "unknown"}
    assert share_in("int8", found, {"a[0]": 30, "b": 60, "c": 30}) == 25
    assert "not shown to run in INT8: c, d" in fallback_warnings(["c", "d"], found)[0]


@pytest.mark.parametrize(
    ("kind", "inputs", "fields", "expected"),
    [
        ("fusion", ["Half", "Int8"], {"TacticName": INT8_GEMM}, "int8"),
        ("fusion", ["Int8"], {"TacticName": INT8_GEMM}, "int8"),
        ("fusion", ["Half", "Int8", "Int8"], {"Name": "__myl_FcAdd_myl0_3"}, "int8"),
        ("correlation", ["Half", "Int8"], {"Constants": [{"Datatype": "Int8"}]}, "int8"),
        # An int8 residual, int8 weights alone, and an input that is only dequantised.
        ("fusion", ["Int8", "Half"], {"TacticName": HALF_GEMM}, "fp16"),
        ("gemm", ["Half"], {"Constants": [{"Datatype": "Int8"}]}, "fp16"),
        ("fusion", ["Int8"], {"TacticName": HALF_GEMM}, "unknown"),
        ("fusion", ["Int8", "Int8"], {"Name": "__myl_CastMulAdd_myl0_3"}, "unknown"),
    ],
)
def test_a_fused_layer_has_the_precision_of_its_operands(kind, inputs, fields, expected):
    assert precisions(layer(kind, inputs, "product", **fields)) == {"product": expected}


def test_a_fusion_outranks_the_kernel_after_it():
    fused = layer("fusion", ["Half", "Int8"], "product", TacticName=INT8_GEMM)
    assert precisions(fused, layer("kgen", ["Float"], "product")) == {"product": "int8"}


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("a + b + PWN(c)", ["a", "b", "c"]),
        ("a + PWN(PWN(PWN(b), c), d) || e", ["a", "b", "c", "d", "e"]),
        ("f(x) + PWN(g(y)) + (Unnamed Layer* 3) [X]", ["f(x)", "g(y)", "(Unnamed Layer* 3) [X]"]),
        ("Reformatting CopyNode for Input Tensor 0 to a + b", []),
    ],
)
def test_without_metadata_the_name_gives_the_nodes(name, nodes):
    assert list(precisions(layer("CaskConvolution", ["Int8"], Name=name))) == nodes


def test_metadata_outranks_the_name():
    assert precisions(layer("gemm", ["Half"], "a + b", Name="a + b")) == {"a + b": "fp16"}


@pytest.mark.parametrize("information", ['{"Layers": ["names only"]}', "{}", "not JSON"])
def test_an_account_without_details_gives_nothing(information):
    assert precisions_from_inspector(information) == {}
