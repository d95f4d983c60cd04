import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import (
    RESIDUAL,
    imported,
    needs_rtx,
    noise,
    onnx_proto,
    outputs_for,
    refused,
    residual_weights,
    rtx_kernels,
)
from onnxruntime import quantization
from projects import project_of, repro

from narrowgauge import quantize_model
from narrowgauge.backends.graph_rules import quantized_layers, rule_faults
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.lint.verdict import lint
from narrowgauge.models.dequantize import dequantize, given_precision, is_quantized
from narrowgauge.models.normalise import normalise
from narrowgauge.models.onnx_file import read_onnx
from narrowgauge.placement.layers import weighted_layers

SAMPLES = noise(16, 3, 8, 8)


def by_onnx_runtime(path, **options):
    class Reader:
        feeds = iter([{"x": SAMPLES}])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(
        onnx_proto(RESIDUAL, **residual_weights()), path, Reader(), **options
    )
    return ir.load(path)


@pytest.mark.parametrize(
    "options",
    [{}, {"per_channel": True}, {"extra_options": {"AddQDQPairToWeight": True}}],
)
def test_another_tools_model_stays_as_it_is_and_gets_a_float_reference(tmp_path, options):
    given = by_onnx_runtime(tmp_path / "q.onnx", **options)
    assert is_quantized(given)
    expected = outputs_for(given, SAMPLES)["y"]
    model = normalise(given, InputRequest())[0]
    assert np.array_equal(outputs_for(model, SAMPLES)["y"], expected)
    reference = dequantize(model)
    assert not is_quantized(reference)
    original = ir.from_proto(onnx_proto(RESIDUAL, **residual_weights()))
    found = outputs_for(reference, SAMPLES)["y"]
    np.testing.assert_allclose(found, outputs_for(original, SAMPLES)["y"], atol=0.06)


def test_integer_operators_are_refused(tmp_path):
    given = by_onnx_runtime(tmp_path / "q.onnx", quant_format=quantization.QuantFormat.QOperator)
    with refused("QLinearConv", "Q/DQ form"):
        is_quantized(given)


def trained_with_pairs(after_dq, axis=0, stored=(32, 16)):
    text = f"""g (float[N,8,16] x) => (float[N,8,32] y) {{
        xq = QuantizeLinear(x, step, zero)  xd = DequantizeLinear(xq, step, zero)
        wq = QuantizeLinear<axis={axis}>(w, steps, zeros)
        wd = DequantizeLinear<axis={axis}>(wq, steps, zeros)
        {after_dq}  [layer] y = MatMul(xd, t) }}"""
    count = stored[axis]
    constants = {"step": np.float32(0.03), "zero": np.int8(0), "shape": [16, 32]}
    constants |= {"steps": np.full(count, 0.03, "f4"), "zeros": np.zeros(count, "i1")}
    return imported(text, w=noise(*stored), **constants)


@pytest.mark.parametrize(
    "after_dq",
    [
        "t = Transpose(wd)",
        "u = Transpose<perm=[1,0]>(wd)  v = Cast<to=1>(u)  t = Identity(v)",
        "u = Transpose(wd)  t = Reshape(u, shape)",
    ],
)
def test_weights_behind_a_transpose_break_no_rule(after_dq):
    model = trained_with_pairs(after_dq)
    assert rule_faults(model.graph) == []
    assert quantized_layers(model.graph) == ["layer"]
    assert [layer.name for layer in weighted_layers(dequantize(model).graph)] == ["layer"]


@needs_rtx
@pytest.mark.parametrize("axis", [0, 1])
def test_the_axis_of_the_scales_is_followed_as_the_builder_does(tmp_path, axis):
    model = trained_with_pairs("t = Transpose(wd)", axis)
    is_int8 = rtx_kernels(model, tmp_path)[1].precisions["layer"] == "int8"
    assert is_int8 == (axis == 0) == (rule_faults(model.graph) == [])
    assert is_int8 == lint(model, "tensorrt").layers[0].runs_in_int8


def with_tensorrt_pairs(opset):
    text = """g (float[N,32,4,4] x) => (float[N,32,4,4] y) <uint8[N,32,4,4] xq> {
        step = Constant<value=float {0.125}>()
        xq = trt.TRT_FP8QuantizeLinear(x, step)  xd = trt.TRT_FP8DequantizeLinear(xq, step)
        wq = trt.TRT_FP8QuantizeLinear(w, step)  wd = trt.TRT_FP8DequantizeLinear(wq, step)
        [layer] y = Conv(xd, wd) }"""
    proto = onnx_proto(text, opset, w=noise(32, 32, 1, 1))
    proto.opset_import.append(onnx.helper.make_opsetid("trt", 1))
    return proto


@pytest.mark.parametrize("opset", [13, 17, 21])
def test_tensorrts_own_fp8_pairs_are_understood(tmp_path, opset):
    onnx.save(with_tensorrt_pairs(opset), path := tmp_path / "m.onnx")
    verdict = lint(load_graph(path), "tensorrt")
    assert (verdict.precision, verdict.layers[0].runs_in_int8) == ("fp8", True)
    assert not verdict.breaks_rules
    model = normalise(read_onnx(path), InputRequest())[0]
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert given_precision(model) == "fp8"
    x = noise(2, 32, 4, 4, seed=1)
    rounded, weights = (
        (each * 8).astype(ir.DataType.FLOAT8E4M3FN.numpy()).astype("f4") / 8
        for each in (x, noise(32, 32))
    )
    expected = np.einsum("oc,nchw->nohw", weights, rounded)
    np.testing.assert_allclose(outputs_for(model, x)["y"], expected, atol=1e-4)
    with refused("quantised already"):
        quantize_model(path, tmp_path / "q.onnx", x)


@pytest.mark.slow
def test_a_model_that_came_in_fp8_is_the_projects_fp8_graph(tmp_path):
    np.save(tmp_path / "x.npy", noise(4, 32, 4, 4))
    data = [f"dataset.{split}={tmp_path}/x.npy" for split in ("calibration", "evaluation")]
    settings = ["dataset=arrays", *data, "preprocess=plain", "precisions=[fp32,int8,fp8]"]
    repro(project := project_of(tmp_path, with_tensorrt_pairs(17), *settings, "task=outputs"))
    graphs = {name: load_graph(project / f"artifacts/onnx/{name}.onnx") for name in ("int8", "fp8")}
    assert [given_precision(each) for each in graphs.values()] == list(graphs)
    assert graphs["fp8"].graph.initializers["step"].const_value.numpy() == 0.125
    assert "quantised already, in FP8" in (project / "report/summary.txt").read_text()


def test_the_reference_of_a_quantised_fp16_model_is_fp32(tmp_path):
    quantize_model(
        onnx_proto(RESIDUAL, **residual_weights()), tmp_path / "q.onnx", SAMPLES, method="max"
    )
    reference = dequantize(normalise(read_onnx(tmp_path / "q.onnx"), InputRequest())[0])
    assert {value.dtype for node in reference.graph for value in node.outputs} == {
        ir.DataType.FLOAT
    }
    assert len(weighted_layers(reference.graph)) == 3
