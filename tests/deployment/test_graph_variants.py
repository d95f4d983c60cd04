import numpy as np
import onnx
import onnx.reference
import onnx_ir as ir
import onnxruntime
import pytest
from helpers import noise, observed, onnx_proto, quantize_arrays, sample_graph

from narrowgauge.backends.variants.graph_variants import (
    CONVERSIONS,
    computes_in_fp16,
    for_tensorrt_8_5,
    kept_in_fp32,
    with_fp32_scales,
)
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.quantize.ranges import Max

# Of the operators below, those that builtin_op_importers.cpp of onnx-tensorrt 8.5 does not define.
NOT_IN_8_5 = {"Gelu", "GroupNormalization", "IsInf", "LayerNormalization", "Mish"}
WEIGHTS = {"s": noise(6, seed=1), "b": noise(6, seed=2), "wide": noise(4, 6, seed=3)}
WEIGHTS |= {"last": [-1], "grid": noise(2, 3, 3, 2), "step": np.float32(0.05)}


def graph(nodes, opset, kind="float"):
    text = f"g ({kind}[2,6,4,6] x) => ({kind}[] y) {{ {nodes} }}"
    proto = onnx_proto(text, opset, **{k: v for k, v in WEIGHTS.items() if k in nodes})
    proto.ir_version = 10
    for index, node in enumerate(proto.graph.node):
        node.name = f"node{index}"
    return ir.from_proto(onnx.shape_inference.infer_shapes(proto, strict_mode=True))


def variants(model):
    """The forms that differ, each under the first of its names."""
    found = {}
    for name, convert in CONVERSIONS.items():
        found.setdefault(graph_bytes(convert(model).clone()), (name, convert(model)))
    return dict(found.values())


def output(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (17, "y = LayerNormalization<epsilon=0.3>(x, s, b)"),
        (17, "y = LayerNormalization<axis=2>(x, wide)"),
        (19, "y = LayerNormalization<axis=-2, epsilon=1e-12>(x, wide, wide)"),
        (21, "y = GroupNormalization<num_groups=3>(x, s, b)"),
        (20, "y = Gelu(x)"),
        (20, 'y = Gelu<approximate="tanh">(x)'),
        (18, "y = Mish(x)"),
        (17, "r = Relu(x) l = Log(r) i = IsInf<detect_positive=0>(l) y = Cast<to=1>(i)"),
        (18, "y = ReduceMean<keepdims=0, noop_with_empty_axes=1>(x, last)"),
        (18, "p, q, y = Split<axis=1, num_outputs=3>(x)"),
        (18, "w = Concat<axis=2>(x, x) p, q, y = Split<axis=2, num_outputs=3>(w)"),
        (19, "y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)"),
        (20, 'y = GridSample<mode="linear">(x, grid)'),
        (21, "q = QuantizeLinear<output_dtype=3>(x, step) y = DequantizeLinear(q, step)"),
    ],
)
def test_8_5_gets_the_same_function_in_opset_17(opset, nodes):
    model = graph(nodes, opset)
    x = noise(2, 6, 4, 6) * 3 + 1
    wanted = output(model, x)
    older = for_tensorrt_8_5(model)
    onnx.checker.check_model(ir.to_proto(older), full_check=True)
    assert older.opset_imports[""] == 17
    assert not NOT_IN_8_5 & {node.op_type for node in older.graph}
    assert all(len(node.inputs) == 3 for node in older.graph if node.op_type.endswith("Linear"))
    np.testing.assert_allclose(output(older, x), wanted, atol=1e-5)
    assert np.array_equal(output(model, x), wanted)


def test_a_node_with_no_older_form_keeps_the_opset():
    model = graph("y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", 19)
    assert list(variants(model)) == ["as_made"]


@pytest.mark.parametrize("size", [0, 1e-3, 1, 5000])
def test_normalisation_holds_if_every_step_is_in_fp16(size):
    model = graph("y = LayerNormalization<epsilon=1e-12>(x, s, b)", 17)
    older = for_tensorrt_8_5(model)
    for value in older.graph.initializers.values():
        value.const_value = ir.tensor(np.float16(value.const_value.numpy()), name=value.name)
    x = np.float16(noise(2, 6, 4, 6) * size)
    (found,) = onnx.reference.ReferenceEvaluator(ir.to_proto(older)).run(None, {"x": x})
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, output(model, np.float32(x)), atol=0.02)


def test_an_int8_graph_keeps_its_integers_and_scales_and_loses_its_casts():
    model, samples = sample_graph("residual")
    made = quantize_arrays(model, observed(model, samples), samples, Max()).model
    older = with_fp32_scales(made)
    onnx.checker.check_model(ir.to_proto(older), full_check=True)
    assert (computes_in_fp16(made), computes_in_fp16(older)) == (True, False)
    assert "Cast" not in {node.op_type for node in older.graph}

    def constants(each):
        pairs = (node for node in each.graph if node.op_type == "DequantizeLinear")
        return [v.const_value.numpy().tolist() for n in pairs for v in n.inputs if v.const_value]

    assert constants(older) == constants(made) != []
    wanted = output(made, samples)
    np.testing.assert_allclose(output(older, samples), wanted, atol=0.02 * abs(wanted).max())
    assert list(variants(made)) == ["as_made", "fp32_scales"]
    assert list(variants(model)) == ["as_made"]


def test_fp16_edges_stay_and_what_was_in_fp32_is_named():
    nodes = "r = Relu(x) f = Cast<to=1>(r) n = LayerNormalization(f, s) y = Cast<to=10>(n)"
    model = graph(nodes, 17, "float16")
    found = variants(model)
    assert list(found) == ["as_made", "fp32_scales", "tensorrt_8_5"]
    assert kept_in_fp32(model, found["fp32_scales"]) == ["node2"]
    older = found["tensorrt_8_5"]
    free = [node.op_type for node in older.graph if node.name not in kept_in_fp32(model, older)]
    assert set(free) == {"Cast", "Relu"}
    x = np.float16(noise(2, 6, 4, 6))
    assert output(older, x).dtype == np.float16
    np.testing.assert_allclose(output(older, x), output(model, x), atol=0.01)
