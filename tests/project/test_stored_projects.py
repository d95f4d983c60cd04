"""What each release stored still opens, whole."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, read_as_tensorrt_does, run
from projects import change, commit, narrowgauge, repro, summary

from narrowgauge import BatchStream
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics

STORED = sorted((ROOT / "tests/stored").glob("*.zip"))


def test_the_first_release_is_kept():
    assert "0.1.0.zip" in [path.name for path in STORED]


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
    assert set(Scheme.load(artifacts / "scheme.npz").layers) == {"stem", "body", "head"}
    scores = Predictions.load(artifacts / "predictions/int8.npz").scores
    assert 100 * np.mean(scores.argmax(axis=1) == labels) == stored["int8"]["top1"]

    run("git", "init")
    commit(project)
    change(project, compare={"allow_other_runtime": True})
    repro(project)
    assert summary(project)["int8"].keys() >= stored["int8"].keys()
    checks = json.loads(narrowgauge("compare", "--format=json"))["checks"]
    assert [each["value"] for each in checks if each["against"] == "HEAD"] == [0, 0, 0]
    assert summary(project)["int8"]["tuned_for"] == "tensorrt"

    commit(project)
    change(project, tuned_for="tensorrt_rtx")
    assert "stale for the current inputs, at: quantize, report" in narrowgauge("compare", status=2)
    assert repro(project) >= {"quantize", "report"}
    assert summary(project)["int8"]["tuned_for"] == "tensorrt_rtx"
    compared = json.loads(narrowgauge("compare", "HEAD~", "--format=json"))
    assert compared["changed_settings"]["tuned_for"]["now"] == "tensorrt_rtx"
    assert compared["estimated_costs"][-1]["tuned_for"] == "tensorrt_rtx"
