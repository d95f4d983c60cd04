"""The float graph and the cache for DLA, run as NVIDIA says that TensorRT runs them.

By NVIDIA's qdq-translator (Deep-Learning-Accelerator-SW, ea61780), TensorRT rounds each tensor by
its scale in the cache, and each channel of a layer's weights by its largest magnitude over 127.
"""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import GRAPHS, observed, outputs_for, quantize_arrays, refused, sample_graph
from onnx import helper, numpy_helper
from target import loaded_engine

from narrowgauge.backends.implicit import implicit_form
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.graphs import activations, save_graph
from narrowgauge.lint.dla import lint_for_dla
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Max, Mse

CONVOLUTIONAL = [name for name in GRAPHS if name != "transformer"]


def for_dla(name, method, **options):
    model, samples = sample_graph(name, count=64)
    statistics = observed(model, samples)
    found = quantize_arrays(model, statistics, samples, method, Int8Options(**options), None, "dla")
    return model, samples, found


def as_tensorrt_runs_it(implicit):
    proto = ir.to_proto(implicit.model)
    graph = proto.graph
    constants = {each.name: each for each in graph.initializer}
    nodes = []

    def rounded(source, target):
        scale = numpy_helper.from_array(np.float32(implicit.scales[target]), f"{target}.scale")
        graph.initializer.append(scale)
        parameters = [scale.name, "zero"]
        nodes.append(helper.make_node("QuantizeLinear", [source, *parameters], [f"{target}.q"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{target}.q", *parameters], [target]))

    graph.initializer.append(numpy_helper.from_array(np.int8(0), "zero"))
    graph.input[0].name = "fed"
    rounded("fed", "x")
    for node in graph.node:
        nodes.append(node)
        is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
        if is_layer and node.input[1] in constants and node.name not in implicit.float_layers:
            weights = numpy_helper.to_array(constants[node.input[1]])
            others = tuple(n for n in range(weights.ndim) if n != (node.op_type != "Conv"))
            steps = abs(weights).max(axis=others, keepdims=True) / 127
            again = numpy_helper.from_array(np.rint(weights / steps) * steps, node.input[1])
            constants[node.input[1]].CopyFrom(again)
        # A product's bias is added inside its kernel.
        if (name := node.output[0]) in implicit.scales and node.op_type != "MatMul":
            node.output[0] = f"{name}.exact"
            rounded(node.output[0], name)
    whole = helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer)
    return ir.from_proto(helper.make_model(whole, ir_version=8, opset_imports=proto.opset_import))


@pytest.mark.parametrize("method", [Auto(), Max()], ids=["auto", "max"])
@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_they_are_the_model_that_was_measured(name, method):
    model, samples, quantized = for_dla(name, method)
    implicit = implicit_form(quantized.model)
    onnx.checker.check_model(ir.to_proto(implicit.model), full_check=True)
    # What follows the last layers, such as a detector's decoding, stays in floats.
    last = {"y"} if name in ("residual", "grouped") else set()
    assert (
        set(implicit.scales) == {value.name for value in activations(implicit.model.graph)} - last
    )
    assert {n.op_type for n in implicit.model.graph} <= {n.op_type for n in model.graph} | {"Relu"}
    assert len(implicit.model.graph) <= len(model.graph)
    graphs = (model, quantized.model, as_tensorrt_runs_it(implicit))
    exact, measured, on_dla = (outputs_for(each, samples)["y"] for each in graphs)
    assert np.mean(measured != on_dla) < 0.01
    assert 0 < np.linalg.norm(measured - exact) < 0.1 * np.linalg.norm(exact)
    assert "no_scale" not in [each.kind for each in lint_for_dla(quantized.model).findings]


def test_the_free_techniques_are_kept_and_lower_the_error():
    model, samples, fitted = for_dla("concatenation and pooling", Auto())
    plain = for_dla("concatenation and pooling", Mse())[2]
    used = {each for weights in fitted.scheme.layers.values() for each in weights.techniques}
    assert {"rescaling", "rounding", "reconstruction"} <= used
    graphs = (model, fitted.model, plain.model)
    exact, ours, theirs = (outputs_for(each, samples)["y"] for each in graphs)
    assert np.linalg.norm(ours - exact) < 0.9 * np.linalg.norm(theirs - exact)


def test_a_pool_keeps_its_inputs_scale():
    """NvInfer.h of 10.3, on IPoolingLayer: on DLA, their dynamic ranges must be equal."""
    implicit = implicit_form(for_dla("concatenation and pooling", Auto())[2].model)
    pools = [node for node in implicit.model.graph if node.op_type.endswith("Pool")]
    ends = [[implicit.scales[v.name] for v in (n.inputs[0], n.outputs[0])] for n in pools]
    assert [before == after for before, after in ends] == [True, True]


def without_second_layer():
    name = [node.name for node in sample_graph("residual")[0].graph if node.op_type == "Conv"][1]
    return name, *for_dla("residual", Max(), exclude=(name,))


def test_a_layer_that_is_left_out_is_named_for_the_builder():
    name, _, samples, quantized = without_second_layer()
    implicit = implicit_form(quantized.model)
    assert implicit.float_layers == [name]
    graphs = (quantized.model, as_tensorrt_runs_it(implicit))
    assert np.mean(np.not_equal(*(outputs_for(each, samples)["y"] for each in graphs))) < 0.01


def test_the_backend_builds_and_loads_for_a_core(pretend, tmp_path):
    gpu = pretend("10.0.1", dla_cores=2)
    name, _, samples, quantized = without_second_layer()
    save_graph(quantized.model, tmp_path / "int8.onnx")
    backend = TensorRT(library="tensorrt", dla_core=1)
    built = backend.build(tmp_path / "int8.onnx", tmp_path, tmp_path)
    (config,) = gpu.configs
    assert (config.default_device_type.name, config.DLA_core) == ("DLA", 1)
    assert {"INT8", "FP16", "GPU_FALLBACK"} <= config._flags
    scales = implicit_form(quantized.model).scales
    assert gpu.ranges == {key: (-127 * scale, 127 * scale) for key, scale in scales.items()}
    assert gpu.pinned == {name: "float16"}
    with loaded_engine(backend, built.engine) as engine:
        (found,) = engine.run_all([{"x": samples[:3]}])  # which is less than its one batch size
    assert (len(found["y"]), gpu.history[0]) == (3, "DLA core 1")
    assert [backend.for_precision(each).dla_core for each in ("fp32", "fp16")] == [None, 1]


@pytest.mark.parametrize(("version", "cores"), [("10.0.1", 1), ("11.4.0", 2)])
def test_a_core_that_is_not_there_is_refused(pretend, tmp_path, version, cores):
    pretend(version, dla_cores=cores)
    save_graph(sample_graph("residual")[0], tmp_path / "m.onnx")
    with refused("backend.dla_core is 1", "10.7"):
        TensorRT(library="tensorrt", dla_core=1).build(tmp_path / "m.onnx", tmp_path, tmp_path)
