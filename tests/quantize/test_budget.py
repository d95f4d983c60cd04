import io
import re

import numpy as np
import onnx
import onnx_ir as ir
import pandas as pd
import pytest
from helpers import (
    RESIDUAL,
    imported,
    noise,
    observed,
    outputs_for,
    quantize_arrays,
    refused,
    residual_weights,
    sample_graph,
    sample_names,
)
from projects import change, project_of, repro, summary

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.backends.session import Session
from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.layer_table import layers_csv
from narrowgauge.evaluation.task import Truth
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Entropy, Max
from narrowgauge.quantize.sensitivity import sensitivities
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.outputs import Outputs


def with_one_fragile_layer():
    """`fragile` reads a huge feature that it ignores, beside the small ones that matter."""
    text = """g (float[N,1,1,8] x) => (float[N,6] y) {
        f = Flatten(x)  [first] a = MatMul(f, u)  [fragile] b = MatMul(a, v)
        [last] y = MatMul(b, w) }"""
    u, v = noise(8, 8), noise(8, 40, seed=1)
    u[:, 0], v[0] = u[:, 0] * 300, 0
    model = imported(text, u=u, v=v / 4, w=noise(40, 6, seed=2) / 6)
    return model, noise(200, 1, 1, 8, seed=3)


def quantized(model, samples, method=None, labels=None, **options):
    statistics = observed(model, samples)
    made = quantize_arrays(
        model, statistics, samples, method or Max(), Int8Options(**options), labels
    )
    onnx.checker.check_model(graph_bytes(made.model), full_check=True)
    return made


def ranked(model, scheme, samples, rows):
    truth = Truth(Manifest(names=sample_names(samples)))
    comparison = Comparison(model, image_feeds(model, samples), rows, Decoding(AutoTask()), truth)
    return sensitivities(model, scheme, comparison)


def classes(model, samples):
    return outputs_for(model, samples)["y"].argmax(axis=1)


def test_the_ranking_finds_the_layer_that_causes_the_error():
    model, samples = with_one_fragile_layer()
    found = ranked(model, quantized(model, samples).scheme, samples, range(32))
    assert found["fragile"].error > 100 * max(found["first"].error, found["last"].error)
    assert found["fragile"].snr_db < 10 < 30 < found["last"].snr_db
    assert found["last"].clipped_percent == 0


def test_a_layer_is_not_blamed_for_making_up_for_another():
    model, samples = with_one_fragile_layer()
    scheme = quantized(model, samples, Auto(rescaling=False)).scheme
    assert np.abs(scheme.layers["last"].weight_makeup).max() > 0.01
    found = ranked(model, scheme, samples, range(32))
    assert found["fragile"].error > 30 * found["last"].error


def test_clipping_and_snr_worked_out_by_hand():
    text = "g (float[N,1,1,4] x) => (float[N,4] y) { f = Flatten(x)  [only] y = MatMul(f, w) }"
    model = imported(text, w=np.eye(4, dtype=np.float32))
    scheme = quantized(model, np.float32([[[[127, 0, 0, 0]]]])).scheme
    (found,) = ranked(model, scheme, np.float32([[[[137, 0, 0, 0]]]]), [0]).values()
    assert found.clipped_percent == 25
    assert found.snr_db == pytest.approx(20 * np.log10(137 / 10), abs=1e-3)


def test_multiply_accumulates_worked_out_by_hand():
    model = imported(RESIDUAL, **residual_weights())
    expected = {"stem": 64 * 8 * 27, "body": 64 * 8 * 72, "head": 48}
    assert multiply_accumulates(model) == expected
    assert multiply_accumulates(sample_graph("transposed")[0])["up"] == 1024 * 32 * 4
    assert multiply_accumulates(sample_graph("transformer")[0])["attend"] == 16 * 16 * 32


@pytest.mark.parametrize("budget", [{"least_agreement": 95}, {"largest_drop": 5}])
def test_a_budget_keeps_in_fp16_the_layer_that_it_must_and_what_then_does_not_pay(budget):
    """Alone in INT8, `last` saves 560 bytes of weights and inputs, and its reformat moves 960."""
    model, samples = with_one_fragile_layer()
    labels = classes(model, samples)
    assert np.mean(classes(quantized(model, samples).model, samples) == labels) < 0.8
    made = quantized(model, samples, labels=labels.tolist(), **budget)
    assert made.scheme.kept_in_fp16 == ("fragile", "last")
    assert made.model.graph.node("fragile").inputs[1].dtype == ir.DataType.FLOAT16
    assert np.mean(classes(made.model, samples) == labels) >= 0.95


def test_a_budget_with_auto():
    model, samples = with_one_fragile_layer()
    made = quantized(model, samples, Auto(rescaling=False), least_agreement=95)
    assert made.scheme.kept_in_fp16 == ("fragile", "last")
    assert list(made.scheme.layers) == ["first"]


def test_a_budget_that_is_met_already_costs_nothing():
    assert not quantized(*with_one_fragile_layer(), least_agreement=2).scheme.kept_in_fp16


def test_a_budget_that_cannot_be_met_or_measured_says_so():
    text = "g (float[N,1,1,2] x) => (float[N,2] y) { f = Flatten(x)  y = MatMul(f, w) }"
    model, samples = imported(text, w=np.eye(2, dtype="f4")), np.float32([[[[1, 1.002]]]])
    with refused("cannot be met", "INT8, agreement is 0.00%", "FP16, agreement is 100.00%"):
        quantized(model, samples, least_agreement=50)
    with refused("needs labelled calibration samples"):
        quantized(model, samples, largest_drop=1)
    with refused("task is outputs", "model.output"):
        quantized(*sample_graph("residual"), least_agreement=50)


@pytest.mark.parametrize("method", [Max(), Auto()])
def test_layers_are_excluded_by_pattern_or_type(method):
    model, samples = imported(RESIDUAL, **residual_weights()), noise(16, 3, 8, 8)
    made = quantized(model, samples, method, exclude=("st*",), exclude_types=("Gemm",))
    assert list(made.scheme.layers) == ["body"]
    assert made.model.graph.node("stem").inputs[0].producer().op_type == "Cast"
    with refused("'stme' matches no layer", "stem, body, head"):
        quantized(model, samples, method, exclude=("stme",))
    with refused("no layer to quantise"):
        quantized(model, samples, method, exclude=("*",))


def test_the_remaining_layers_can_be_fp16():
    model, samples = sample_graph("transformer")
    made = quantized(model, samples, Auto(), float_type="fp16", exclude=("down",))
    types = {node.name: node.outputs[0].dtype for node in made.model.graph}
    assert types["attend"] == types["down"] == ir.DataType.FLOAT16
    expected, found = (outputs_for(each, samples)["y"] for each in (model, made.model))
    assert found.dtype == np.float32
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_a_plain_method_runs_no_forward_pass(monkeypatch):
    model, samples = imported(RESIDUAL, **residual_weights()), noise(16, 3, 8, 8)
    statistics = observed(model, samples)
    monkeypatch.delattr(Session, "__init__")
    scheme = quantize_arrays(model, statistics, samples, Entropy()).scheme
    assert {layer.techniques for layer in scheme.layers.values()} == {("entropy",)}


def test_the_table_is_ranked_and_names_stay_text():
    rows = [{"layer": "kept"}, {"layer": "=1+1", "error": 1.0}, {"layer": "a,b", "error": 2.0}]
    assert pd.read_csv(io.StringIO(layers_csv(rows)))["layer"].tolist() == ["a,b", "'=1+1", "kept"]


@pytest.mark.parametrize("task", ["embedding", "outputs"])
def test_a_budget_in_any_tasks_own_error(tmp_path, task):
    model, samples = with_one_fragile_layer()
    source, target = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    source.write_bytes(graph_bytes(model))
    errors = []
    for limit in (None, 0.05):
        quantize_model(source, target, samples, method="max", task=task, largest_output_error=limit)
        errors.append(evaluate_model(source, target, samples, task=task)["output_error"])
    assert errors[0] > 0.05 > errors[1] > 0.001


def test_a_budget_on_the_drop_of_another_tasks_metric(tmp_path):
    model, samples = with_one_fragile_layer()
    np.save(tmp_path / "x.npy", samples)
    settings = ["dataset=arrays", "dataset.calibration=x.npy", "dataset.evaluation=x.npy"]
    settings += ["preprocess=plain", "task=embedding", "calibration=max"]
    project = project_of(tmp_path, ir.to_proto(model), *settings)
    repro(project)
    assert summary(project)["int8"]["drop"] > 0.002
    change(project, calibration={"largest_drop": 0.002})
    repro(project)
    assert 0 < summary(project)["int8"]["drop"] < 0.002


def test_a_limit_too_fine_for_the_samples_is_refused_with_how_many_it_needs():
    model, samples = with_one_fragile_layer()
    labels = classes(model, samples).tolist()
    with refused("largest_drop=2 is too fine", "at least 75 "):
        quantized(model, samples[:73], labels=labels[:73], largest_drop=2)
    with refused("least_agreement=99.5 is too fine", "at least 300 "):
        quantized(model, samples, least_agreement=99.5)
    assert quantized(model, samples[:75], labels=labels[:75], largest_drop=2).scheme.layers


def test_a_budget_is_judged_on_samples_that_chose_nothing(caplog):
    """Every third sample is held back. Those that are made faint are what INT8 cannot hold."""
    model, samples = with_one_fragile_layer()
    caplog.set_level("INFO")
    assert not quantized(model, samples, least_agreement=85).scheme.warnings
    assert "is met: agreement is" in caplog.text
    samples[2:39:3] /= 1000
    (warning,) = quantized(model, samples, least_agreement=85).scheme.warnings
    assert re.search("=85 is not met: .*95% interval .* on 66 ", warning)
    samples[2::3] /= 1000
    with refused("least_agreement=85 is not met", "95% interval", "held back"):
        quantized(model, samples, least_agreement=85)


def test_an_output_error_has_an_interval_too(caplog):
    caplog.set_level("INFO")
    model, samples = with_one_fragile_layer()
    options = Int8Options(largest_output_error=0.1)
    statistics, feeds = observed(model, samples), image_feeds(model, samples)
    truth = Truth(Manifest(names=sample_names(samples)))
    settings = {"placement": ForTensorRT(), "decoding": Decoding(Outputs()), "truth": truth}
    made = quantize(model, statistics, feeds, Max(), options=options, **settings)
    figures = re.search(r"error is (\S+) \(95% interval (\S+) to (\S+)\)", caplog.text).groups()
    error, low, high = map(float, figures)
    exact, found = (outputs_for(each, samples[2::3])["y"] for each in (model, made.model))
    assert error == pytest.approx(np.linalg.norm(found - exact) / np.linalg.norm(exact), rel=0.01)
    assert 0 < low < error < high < 2 * error
