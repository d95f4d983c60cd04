"""Lint against engines that NVIDIA built and timed. Their graphs are rebuilt here from scratch."""

import csv
import json
import re
from functools import cache

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from narrowgauge.lint.verdict import lint


class Network:
    """Writes a graph as pytorch-quantization exports it, with torchvision's names for the layers.

    Constants are nodes, float weights go through a Q and a DQ, batch norms are not folded, and each
    reader has a pair of its own.
    """

    def __init__(self, pairs_skips, pairs_pool):
        self.pairs_skips, self.pairs_pool = pairs_skips, pairs_pool
        self.nodes, self.scales = [], {}
        self.random = np.random.default_rng(0)

    def node(self, op_type, *inputs, name="", **attributes):
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def constant(self, array, dtype=np.float32):
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(array, dtype)))

    def noise(self, *shape):
        return self.constant(self.random.random(shape, np.float32))

    def pair(self, x, channels=(), **axis):
        scale = self.scales.setdefault(x, self.random.uniform(0.01, 0.1, channels))
        for op_type in ("QuantizeLinear", "DequantizeLinear"):
            zero = self.constant(np.zeros(channels), np.int8)
            x = self.node(op_type, x, self.constant(scale), zero, **axis)
        return x

    def conv(self, name, x, inputs, outputs, size, stride=1, group=1):
        weights = self.pair(self.noise(outputs, inputs // group, size, size), outputs, axis=0)
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
        x = self.node("Conv", self.pair(x), weights, name=name, **geometry)
        return self.node("BatchNormalization", x, *(self.noise(outputs) for _ in range(4)))

    def relu6(self, x):
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def skip(self, x):
        return self.pair(x) if self.pairs_skips else x

    def finish(self, name, x, channels):
        x = self.node("GlobalAveragePool", self.pair(x) if self.pairs_pool else x)
        x = self.pair(self.node("Flatten", x))
        weights = self.pair(self.noise(1000, channels), 1000, axis=0)
        y = self.node("Gemm", x, weights, self.noise(1000), name=name, transB=1)
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, 224, 224])],
            [helper.make_tensor_value_info(y, TensorProto.FLOAT, ["N", 1000])],
        )
        opsets = [helper.make_opsetid("", 13)]
        return ir.from_proto(helper.make_model(graph, opset_imports=opsets, ir_version=7))


def resnet18(net):
    x = net.node("Relu", net.conv("conv1", "x", 3, 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inputs = 64
    for stage, outputs in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = outputs // inputs
            y = net.node("Relu", net.conv(f"{block}.conv1", x, inputs, outputs, 3, stride))
            y = net.conv(f"{block}.conv2", y, outputs, outputs, 3)
            if stride > 1:
                x = net.conv(f"{block}.downsample.0", x, inputs, outputs, 1, stride)
            x, inputs = net.node("Relu", net.node("Add", y, net.skip(x))), outputs
    return net.finish("fc", x, 512)


def mobilenet_v2(net):
    x = net.relu6(net.conv("features.0.0", "x", 3, 32, 3, 2))
    x = net.relu6(net.conv("features.1.conv.0.0", x, 32, 32, 3, group=32))
    x = net.conv("features.1.conv.1", x, 32, 16, 1)
    stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    blocks = [(width, 1 if i else stride) for width, count, stride in stages for i in range(count)]
    inputs = 16
    for number, (outputs, stride) in enumerate(blocks, 2):
        name, wide = f"features.{number}.conv", 6 * inputs
        y = net.relu6(net.conv(f"{name}.0.0", x, inputs, wide, 1))
        y = net.relu6(net.conv(f"{name}.1.0", y, wide, wide, 3, stride, group=wide))
        y = net.conv(f"{name}.2", y, wide, outputs, 1)
        x, inputs = net.node("Add", net.skip(x), y) if inputs == outputs else y, outputs
    return net.finish("classifier.1", net.relu6(net.conv("features.18.0", x, 320, 1280, 1)), 1280)


# The network, whether its skips and its pool have pairs, and the kinds of finding that follow.
SKIPS, POOL = "float_skip", "unpaired_pool"
ENGINES = {
    "resnet18-a100-int8-float-skips": (resnet18, False, False, {SKIPS, POOL}),
    "resnet18-a100-int8-skips": (resnet18, True, False, {POOL}),
    "resnet18-a100-int8-skips-pool": (resnet18, True, True, set()),
    "mobilenetv2-titan-int8-float-skips": (mobilenet_v2, False, False, {SKIPS, POOL}),
    "mobilenetv2-titan-int8-skips": (mobilenet_v2, True, False, {POOL}),
}
FP16 = "resnet18-a100-fp16"


@cache
def verdict_of(engine, batch):
    network, pairs_skips, pairs_pool, _ = ENGINES[engine]
    return lint(network(Network(pairs_skips, pairs_pool)), "tensorrt", batch)


class Measured:
    def __init__(self, folder):
        self.folder = folder
        with (folder / "latency.csv").open() as file:
            self.rows = {row["engine"]: row for row in csv.DictReader(file)}

    def layers(self, engine):
        listed = json.loads((self.folder / f"{engine}.graph.json").read_text())["Layers"]
        return [layer for layer in listed if layer["LayerType"] != "NoOp"]

    def milliseconds(self, engine):
        return float(self.rows[engine]["median_compute_ms"])

    def verdict(self, engine):
        return verdict_of(engine, int(self.rows[engine]["batch"]))


@pytest.fixture
def measured(real_data):
    return Measured(real_data / "engine-profiles")


@pytest.mark.parametrize("engine", ENGINES)
def test_each_layer_writes_the_type_that_it_did_in_the_engine(measured, engine):
    real = {
        match[1]: "Int8" in layer["Outputs"][0]["Format/Datatype"]
        for layer in measured.layers(engine)
        if (match := re.match(r"(\S+)\.weight \+", layer["Name"]))
    }
    assert {layer.node: layer.writes_int8 for layer in measured.verdict(engine).layers} == real


@pytest.mark.parametrize("engine", ENGINES)
def test_the_kernels_are_the_engines_but_for_changes_of_layout(measured, engine):
    # The builder adds these where the fastest tactics of two float layers disagree on the layout.
    real = [each for each in measured.layers(engine) if not each["Name"].startswith("Reformatting")]
    assert measured.verdict(engine).kernels == len(real)


@pytest.mark.parametrize("engine", [name for name in ENGINES if name.startswith("resnet18")])
def test_every_placement_is_compared_with_the_real_fp16_engine(measured, engine):
    layers, verdict = measured.layers(FP16), measured.verdict(engine)
    tensors = [tensor for layer in layers for tensor in layer["Inputs"] + layer["Outputs"]]
    moved = sum(
        np.prod(tensor["Dimensions"]) * (2 if "FP16" in tensor["Format/Datatype"] else 4)
        for tensor in tensors
    )
    moved += sum(2 * layer["Weights"]["Count"] for layer in layers if "Weights" in layer)
    assert (verdict.fp16_kernels, verdict.fp16_bytes_moved) == (len(layers), moved)


@pytest.mark.parametrize("network", ["resnet18", "mobilenetv2"])
@pytest.mark.parametrize("cost", ["bytes_moved", "kernels"])
def test_placements_rank_as_their_times_do(measured, network, cost):
    engines = sorted((name for name in ENGINES if network in name), key=measured.milliseconds)
    costs = [getattr(measured.verdict(engine), cost) for engine in engines]
    assert costs == sorted(set(costs))


@pytest.mark.parametrize("engine", [name for name in ENGINES if name.startswith("resnet18")])
def test_int8_is_likely_faster_only_where_it_was(measured, engine):
    was_faster = measured.milliseconds(engine) < measured.milliseconds(FP16)
    assert measured.verdict(engine).is_likely_faster == was_faster


@pytest.mark.parametrize("engine", ENGINES)
def test_the_findings_are_what_nvidia_went_on_to_mend(measured, engine):
    kinds = {each.kind for each in measured.verdict(engine).findings}
    assert kinds - {"fp32_remainder"} == ENGINES[engine][3]
