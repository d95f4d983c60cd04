"""What each release stored still opens, whole."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_as_tensorrt_does, refused, run
from projects import change, commit, narrowgauge, repro, summary

from narrowgauge import BatchStream
from narrowgauge.common.array_files import save_arrays
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.stored_format import StoredFormat
from narrowgauge.configuration.tuned_file import read_tuned
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.devices.carried import CarriedFile
from narrowgauge.devices.records import attached_records
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.pipeline.results.record import Record
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.tuned import model_hash

STORED = sorted((ROOT / "tests/stored").glob("*.zip"))


def test_each_release_is_kept():
    assert {"0.1.0", "0.2.0", metadata.version("narrowgauge")} <= {path.stem for path in STORED}


@pytest.mark.parametrize("archive", STORED, ids=lambda path: path.stem)
def test_a_stored_project(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(project := tmp_path / "project")
    artifacts, stored = project / "artifacts", summary(project)

    batches = artifacts / "batches/evaluation"
    tensors, labels = next(iter(BatchStream(batches, 100)))
    remainder = np.fromfile(batches / "remainder.batch", "<f4", count=2 * 3 * 8 * 8, offset=16)
    assert np.array_equal(tensors.ravel(), np.append(read_as_tensorrt_does(batches)[0], remainder))
    assert labels.tolist() == Manifest.load(batches).labels == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3]
    assert Statistics.load(artifacts / "statistics.npz").tensors["x"].counts.sum() == 10 * 3 * 8 * 8
    (scheme,) = map(Scheme.load, [*artifacts.glob("scheme.npz"), *artifacts.glob("schemes/*")])
    assert set(scheme.layers) == {"stem", "body", "head"}
    assert scheme.layers["stem"].number_format == INT8
    predictions = Predictions.load(artifacts / "predictions/int8.npz")
    results = Record.load("it", Path.read_bytes, "").results
    assert (predictions.task, results.metric.name) == ("classification", "top1")
    assert predictions.content_hash() == results.outcomes["int8"].predictions
    scores = predictions.decoded["scores"]
    assert 100 * np.mean(scores.argmax(axis=1) == labels) == stored["int8"]["top1"]

    run("git", "init")
    commit(project)
    assert "note:" not in narrowgauge("upgrade")
    change(project, compare={"allow_other_runtime": True})
    repro(project)
    assert summary(project)["int8"].keys() >= stored["int8"].keys()
    now = Record.load("it", Path.read_bytes, "").results
    for precision, before in results.outcomes.items():
        assert before.drop_to(now.outcomes[precision], now.metric).value == 0
    compared = json.loads(narrowgauge("compare", "--format=json", status=None))
    drops = [each["value"] for each in compared["checks"] if each["against"] == "HEAD"]
    if archive.stem == "0.1.0":  # its weights are random, and a model near chance gets no verdict
        (problem,) = compared["problems"]
        assert "chance is" in problem
    else:
        assert (compared["problems"], drops) == ([], [0, 0, 0])
    assert summary(project)["int8"]["tuned_for"] == "tensorrt"

    commit(project)
    change(project, tuned_for="tensorrt_rtx")
    assert "stale for the current inputs, at: quantize, report" in narrowgauge("compare", status=2)
    assert repro(project) >= {"quantize", "report"}
    assert summary(project)["int8"]["tuned_for"] == "tensorrt_rtx"
    compared = json.loads(narrowgauge("compare", "HEAD~", "--format=json", status=None))
    assert compared["changed_settings"]["tuned_for"]["now"] == "tensorrt_rtx"
    assert compared["estimated_costs"][-1]["tuned_for"] == "tensorrt_rtx"


@pytest.mark.parametrize("archive", STORED[2:], ids=lambda path: path.stem)
def test_stored_measurements_and_tuning(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    (attached,) = attached_records(tmp_path / "measured/measurements")
    for record in (attached, CarriedFile.checked(tmp_path / "measured/m.zip").record):
        assert record.device == "bench"
        assert [each.precision for each in record.measurements] == ["fp32", "fp16", "int8"]
        assert all(each.timing.layers and each.accuracy for each in record.measurements)
    tuned = read_tuned(tmp_path / "measured/tuned.yaml")
    assert tuned.model == model_hash(load_graph(tmp_path / "project/artifacts/onnx/fp32.onnx"))
    assert set(tuned.plan.layers) == {"stem", "body", "head"}


@pytest.mark.parametrize(
    ("arrays", "task"), [({"detections": np.ones((2, 7))}, "detection"), ({}, "outputs")]
)
def test_the_other_tasks_predictions_of_version_1(tmp_path, arrays, task):
    header = {"runtime": "cpu", "measured": {}, "outputs": ["y"]}
    save_arrays(tmp_path / "p", StoredFormat(), header, {**arrays, "output0": np.ones((2, 3))})
    found = Predictions.load(tmp_path / "p")
    assert (found.task, list(found.decoded), list(found.outputs)) == (task, list(arrays), ["y"])


@pytest.mark.parametrize(("outcome", "judged"), [({"map": "AACAPw=="}, "map"), ({}, None)])
def test_the_other_tasks_metrics_of_version_1(outcome, judged):
    outcomes = {"fp32": {"samples": 2, "predictions": "", "arrays": outcome}}
    rest = {"provenance": {}, "settings": {}, "params_hash": "", "data_hash": ""}
    record = json.dumps({"format_version": 1, "outcomes": outcomes, **rest})
    results = Record.load("it", lambda path: record if path.stem == "run" else "{}", "").results
    assert getattr(results.metric, "name", None) == judged
    assert "output_error" in [metric.name for metric in results.metrics]


@pytest.mark.parametrize(
    ("version", "part"), [(4, "Upgrade"), (0, "damaged"), (None, "damaged"), ("1", "damaged")]
)
def test_only_a_newer_or_damaged_version_is_refused(version, part):
    kind = StoredFormat([lambda content: content.update(a=1), lambda content: content.update(b=2)])
    migrated = [kind.migrated(Path("f"), {"format_version": each}) for each in (1, 2, 3)]
    assert migrated == [{"a": 1, "b": 2}, {"b": 2}, {}]
    with refused(part):
        kind.migrated(Path("f"), {"format_version": version})
