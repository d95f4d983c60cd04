"""Faults that are planted in the double of TensorRT are found, and mended where a type can."""

from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest
from doubles import Fault
from helpers import noise, onnx_proto
from planted import NAN, Subject, of_blocks, planted

from narrowgauge.backends.session import Session
from narrowgauge.common.model_input import InputRequest
from narrowgauge.diagnosis.locating import locate
from narrowgauge.diagnosis.parts import unrounded
from narrowgauge.models.normalise import normalise

HALF = ("fp16",)


def searched(gpu, folder, precision, *faults, subject=None):
    subject = subject or of_blocks(4)
    gpu.faults = faults
    return subject.search(precision, subject.trials(folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "kind"),
    [(1, "NaN in FP16"), (2, "wrong in INT8"), (4, "only while fused"), (6, "in FP32")],
)
def test_the_nodes_are_named_among_300_in_12_builds(pretend, tmp_path, seed, kind):
    precision, fault = planted(kind, seed)
    gpu = pretend()
    found = searched(gpu, tmp_path, precision, fault, subject=of_blocks())
    assert found.faults == [list(filter(None, (fault.node, fault.fused_with)))]
    assert len(gpu.configs) <= 12  # with the remedy
    if kind == "in FP32":
        assert found.wider == {}
        assert [node.name for node in found.unmended.model.graph] == [fault.node]
    else:
        wide = "fp16" if precision == "int8" else "fp32"
        assert (found.wider, found.unmended) == ({fault.fused_with or fault.node: wide}, None)


class Chain:
    """Stands for both the cutter and the trials, where each of 300 nodes reads the one before."""

    def __init__(self, first, last):
        self.order = list(range(300))
        self.at_fault = self.order[first : last + 1]
        self.builds = 1  # the whole graph's

    def ancestors(self, node):
        return set(range(node + 1))

    def ends(self, nodes):
        return {nodes[-1]}

    def part(self, nodes, watched=()):
        return SimpleNamespace(nodes=nodes, outputs=[*watched, nodes[-1]])

    def wrong_nodes(self, part, title):
        self.builds += 1
        *fused, last = self.at_fault
        is_struck = set(self.at_fault) <= set(part.nodes) and set(fused).isdisjoint(part.outputs)
        return [node for node in part.outputs if is_struck and node >= last]


@pytest.mark.parametrize("fused", [0, 1])
def test_no_place_takes_more_than_ten_builds_to_name(fused):
    for first in range(300 - fused):
        chain = Chain(first, first + fused)
        assert locate(chain, chain) == chain.at_fault
        assert chain.builds <= 10


@pytest.mark.parametrize("version", ["11.4.0", "8.6.1"])
def test_two_faults_are_mended_each_in_the_type_that_it_needs(pretend, tmp_path, version):
    faults = Fault("conv1", ("int8", "fp16"), NAN), Fault("conv3", ("int8",), -3)
    found = searched(pretend(version), tmp_path, "int8", *faults)
    assert found.faults == [["conv1"], ["conv3"]]
    assert (found.wider, found.unmended) == ({"conv1": "fp32", "conv3": "fp16"}, None)


@pytest.mark.parametrize(
    "fault",
    [
        Fault("tanh0", HALF, -3, "sin0"),
        Fault("gate0", HALF, -3, "leaky0"),
        Fault("flip1", HALF, -3, "conv2"),  # whose result two more nodes read
    ],
    ids=lambda fault: fault.node,
)
def test_a_fault_that_an_output_would_hide_is_found(pretend, tmp_path, fault):
    found = searched(pretend(), tmp_path, "fp16", fault)
    (nodes,) = found.faults
    assert (nodes[0], nodes[-1], found.unmended) == (fault.node, fault.fused_with, None)
    assert len(found.wider) == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_sound_engine_takes_one_build(pretend, tmp_path, precision):
    gpu = pretend()
    found = searched(gpu, tmp_path, precision)
    assert (found.parting, found.faults, len(gpu.configs)) == (None, [], 1)


def test_a_search_that_is_cut_short_repeats_no_finished_build(pretend, tmp_path):
    gpu, fault = pretend(), Fault("leaky2", HALF, NAN)
    searched(gpu, tmp_path / "whole", "fp16", fault)
    needed = len(gpu.configs)

    def interrupt():
        if len(gpu.configs) == needed + 4:
            raise KeyboardInterrupt

    gpu.while_building = interrupt
    with pytest.raises(KeyboardInterrupt):
        searched(gpu, tmp_path, "fp16", fault)
    assert searched(gpu, tmp_path, "fp16", fault).wider == {"leaky2": "fp32"}
    assert len(gpu.configs) == 2 * needed + 1


def test_a_part_that_does_not_build_is_passed_over(pretend, tmp_path):
    gpu = pretend()
    gpu.fails = lambda call: call == "build" and len(gpu.configs) in (2, 4)
    assert searched(gpu, tmp_path, "fp16", Fault("gate2", HALF, NAN)).unmended is None


WITHOUT_BATCH = """rows (float[N,6,4] x) => (float[N,6,4] y) {
    [shape] s = Shape(x)
    [fold] r = Reshape(x, rows)
    [mix] m = MatMul(r, weights)
    [bend] t = Tanh(m)
    [turn] u = Transpose(t)
    [wave] w = Sin(u)
    [back] b = Transpose(w)
    [unfold] y = Reshape(b, s)
}"""


@pytest.mark.parametrize(("node", "batch"), [("bend", "N"), ("wave", "N"), ("wave", 1), ("mix", 4)])
def test_inner_tensors_need_no_batch_axis(pretend, tmp_path, node, batch):
    text = WITHOUT_BATCH.replace("[N,", f"[{batch},")
    proto = onnx_proto(text, rows=[-1, 4], weights=noise(4, 4))
    model, _ = normalise(ir.from_proto(proto), InputRequest(keep_batch=True))
    subject = Subject(model, noise(8, 6, 4))
    found = searched(pretend(), tmp_path, "fp16", Fault(node), subject=subject)
    assert found.faults == [[node]]
    assert Session(found.unmended.model).run_once(found.unmended.feed)


def test_the_unrounded_graph_keeps_the_clipping_of_a_pair():
    text = """pair (float[N,3] x) => (float[N,3] y) {
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero)
    }"""

    model = ir.from_proto(onnx_proto(text, scale=np.float32(0.5), zero=np.int8(0)))
    (found,) = Session(unrounded(model)).run({"x": np.float32([[-70, 0.3, 70]])}).values()
    assert found[0] == pytest.approx([-64, 0.3, 63.5])
