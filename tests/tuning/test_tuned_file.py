"""tuned.yaml as people edit it, and the graphs that its `wider` gives."""

import onnx_ir as ir
import pytest
from helpers import RESIDUAL, imported, noise, observed, refused, residual_weights, sample_names

from narrowgauge.common.feeds import image_feeds
from narrowgauge.configuration.tuned_file import read_tuned, write_tuned
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Truth
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.quantizer import Quantizer
from narrowgauge.quantize.ranges import Mse
from narrowgauge.quantize.tuned import Tuned, TunedPlan, model_hash
from narrowgauge.tasks.auto import AutoTask

LAYERS = {"12": "int8", "no": "fp16", "null": "int8", "${é}: #1": "fp8", "/a/Conv": "int8"}
PLAN = TunedPlan(device="=Orin", techniques=("attention",), layers=LAYERS)
TUNED = Tuned("sha256:0", PLAN, {"fp16": {"1e3": "fp32"}})


def read_edited(tmp_path, edit):
    path = tmp_path / "tuned.yaml"
    write_tuned(path, TUNED)
    path.write_bytes(edit(path.read_text()).encode())
    return read_tuned(path)


@pytest.mark.parametrize(
    "edit",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "  \r\n\r\n"),
        lambda text: text.replace("int8", "INT8").replace("fp16", "Fp16"),
        lambda text: text.replace("'12'", "12").replace("'no'", "no"),
        lambda text: text.replace("speed: ''", "speed:"),
    ],
)
def test_it_is_read_however_it_was_saved(tmp_path, edit):
    assert read_edited(tmp_path, edit) == TUNED


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Conv: int8", "Conv: int4", "plan.layers./a/Conv is 'int4'"),
        ("Conv: int8", "Conv: int8\n    /a/Conv: fp16", "'/a/Conv' is there twice"),
        ("    /a/Conv", "\t/a/Conv", "line "),
        ("layers:", "layer:", "Did you mean layers?"),
        ("- attention", "- magic", "'magic'"),
        (": fp32", ": int8", "wider.fp16.1e3 is 'int8'"),
        ("  fp16:\n", "  fp32:\n", "wider has 'fp32'"),
        ("model: sha256:0\n", "", "model is missing"),
        ("format_version: 1", "format_version: 2", "Upgrade narrowgauge"),
        ("format_version: 1\n", "", "format_version"),
    ],
)
def test_a_wrong_edit_is_refused_by_its_cause(tmp_path, old, new, cause):
    with refused("tuned.yaml", cause):
        read_edited(tmp_path, lambda text: text.replace(old, new))


def test_an_empty_file_is_refused_and_a_missing_one_is_no_plan(tmp_path):
    assert read_tuned(tmp_path / "tuned.yaml") is None
    with refused("holds no"):
        read_edited(tmp_path, lambda text: "")


def test_it_is_bound_to_the_weights_and_the_names():
    model, other = (imported(RESIDUAL, **residual_weights(seed)) for seed in (0, 1))
    with refused("another model"):
        Tuned(model_hash(other)).require_for(model, "tuned.yaml")
    with refused("the layer 'skip'"):
        Tuned(model_hash(model), TunedPlan(layers={"skip": "int8"})).require_for(model, "")
    with refused("the node 'skpi'"):
        Tuned(model_hash(model), wider={"int8": {"skpi": "fp16"}}).require_for(model, "")


def test_named_nodes_are_held_in_a_wider_type():
    model, samples = imported(RESIDUAL, **residual_weights()), noise(8, 3, 8, 8)

    def graphs(wider):
        quantizer = Quantizer(
            model=model,
            statistics=observed(model, samples),
            samples=image_feeds(model, samples),
            method=Mse(),
            options=Int8Options(ignore_cost=True),
            placement=ForTensorRT(),
            decoding=Decoding(AutoTask()),
            truth=Truth(Manifest(names=sample_names(samples))),
            wider=wider,
        )
        int8 = quantizer.quantized(quantizer.default_plan(INT8), INT8)
        return quantizer.in_fp16().graph, int8.model.graph

    def held_in(graph, name):
        node = graph.node(name)
        makers = {value.producer().op_type for value in node.inputs if value.producer()}
        return "int8" if "DequantizeLinear" in makers else node.outputs[0].dtype

    half, single = ir.DataType.FLOAT16, ir.DataType.FLOAT
    names = ("stem", "body", "skip")
    assert [[held_in(g, name) for name in names] for g in graphs({})] == [[half] * 3, ["int8"] * 3]
    wider = {"fp16": {"body": "fp32"}, "int8": {"stem": "fp32", "skip": "fp16"}}
    assert [[held_in(graph, name) for name in names] for graph in graphs(wider)] == [
        [half, single, half],
        [single, "int8", half],
    ]
