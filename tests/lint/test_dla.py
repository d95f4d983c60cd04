"""DLA's limits, each tried on both of its sides.

The operators are those marked native in operators/README.md of NVIDIA's repository
Deep-Learning-Accelerator-SW (ea61780). The sizes are from TensorRT 10.3's NvInfer.h, and the limit
of 8,192 on any dimension from the guide's page "DLA Supported Layers and Restrictions".
"""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import noise, observed, onnx_proto, quantize_arrays, sample_graph, shell
from manual import documented
from projects import narrowgauge

from narrowgauge.lint.dla import lint_for_dla
from narrowgauge.quantize.ranges import Max

CONSTANTS = {
    **{f"k{size}": noise(4, 4, size, 1) for size in (1, 3, 32, 33)},
    "grouped": noise(4, 2, 2, 2),
    **{f"x{factor}": np.float32([1, 1, factor, factor]) for factor in (4, 5)},
    "half": np.float32([1, 1, 1.5, 1.5]),
    **{name: [number] for number, name in enumerate(["zero", "one", "two"])},
    "rows": [0, 4, -1],
    "line": [0, 1, 1, -1],
    "wide": [0, 2, 1, -1],
}
# What DLA runs, what it does not, and the words that say why.
CASES = [
    ("Conv(x, k32)", "Conv(x, k33)", "up to 32"),
    ("Conv<strides=[8,8]>(x, k1)", "Conv<strides=[9,1]>(x, k1)", "strides reach 9"),
    ("Conv<pads=[2,0,2,0]>(x, k3)", "Conv<pads=[3,0,0,0]>(x, k3)", "not less than its kernel"),
    ("ConvTranspose(x, k3)", "ConvTranspose<pads=[1,0,1,0]>(x, k3)", "pads reach 1"),
    ("ConvTranspose(x, grouped)", "ConvTranspose<group=2>(x, grouped)", "grouped"),
    ("MaxPool<kernel_shape=[8,8]>(x)", "MaxPool<kernel_shape=[9,9]>(x)", "reach 9"),
    ("AveragePool<kernel_shape=[7,7]>(x)", "GlobalAveragePool(x)", "no GlobalAveragePool"),
    ("Sigmoid(x)", "HardSwish(x)", "no HardSwish"),
    ("Mul(x, x)", "MatMul(x, x)", "not a constant"),
    ("Concat<axis=1>(x, x)", "Concat<axis=2>(x, x)", "along the channels"),
    ("Slice(x, zero, two, one)", "Slice(x, zero, two, one, two)", "steps of 1"),
    ("Slice(x, zero, one, two)", "Slice(x, zero, one, zero)", "batch"),
    ('Resize<mode="linear">(x, , x4)', 'Resize<mode="linear">(x, , x5)', "up to 4"),
    ("Resize(x, , x5)", "Resize(x, , half)", "whole factors"),
    ("LRN<size=5>(x)", "LRN<size=11>(x)", "3, 5, 7 or 9"),
    ("Softmax<axis=1>(x)", "Softmax<axis=0>(x)", "batch"),
    ("Transpose<perm=[0,2,3,1]>(x)", "Reshape(x, rows)", "3 dimensions"),
    ("Reshape(x, wide)", "Reshape(x, line)", "up to 8192"),
]


def graph(node):
    return onnx_proto(f"g (float[N,4,64,64] x) => (float[] y) {{ [it] y = {node} }}", **CONSTANTS)


@pytest.mark.parametrize(("runs", "falls_back", "words"), CASES, ids=[case[1] for case in CASES])
def test_a_limit(runs, falls_back, words):
    assert lint_for_dla(ir.from_proto(graph(runs))).findings == ()
    (found,) = lint_for_dla(ir.from_proto(graph(falls_back))).findings
    assert (found.node, found.kind) == ("it", "gpu_fallback")
    assert words in found.message


def test_a_graph_for_the_gpu_lacks_scales_that_dla_needs():
    model, samples = sample_graph("residual")
    quantized = quantize_arrays(model, observed(model, samples), samples, Max()).model
    assert {each.kind for each in lint_for_dla(quantized).findings} == {"no_scale"}


def test_the_command(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(graph("Relu(x)"), path)
    said = shell(documented("docs/lint.md", "narrowgauge lint model.onnx"), cwd=tmp_path)
    assert "Nothing to mend" in said
    assert "DLA can run 1 of 1 node" in said
    onnx.save(graph("Erf(x)"), path)
    found = json.loads(narrowgauge("lint", path, "--tuned-for=dla", "--format=json", status=1))
    assert [each["node"] for each in found["findings"]] == ["it"]
    assert (found["nodes"], found["nodes_on_dla"]) == (1, 0)
