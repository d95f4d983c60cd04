"""A task and a runtime from outside the package, each one module and one YAML file."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import refused, run
from manual import documented
from projects import change, commit, narrowgauge, repro, summary

from narrowgauge.commands.current import configuration
from narrowgauge.evaluation.ranking import Entry, rank
from narrowgauge.pipeline.results.record import Record
from narrowgauge.report.ranking_text import ranking_text

GRADES = """
from dataclasses import dataclass

import numpy as np

from narrowgauge.targets import ChangedSample, Changes, Marks, Metric, Task


@dataclass
class Grades(Task):
    metrics = (
        Metric("mae", "MAE", "", higher_is_better=False, pairing="resampled"),
        *Task.metrics,
    )

    def decode(self, outputs):
        return {"grade": outputs.main()[:, 0]}

    def mark(self, found, reference, truth):
        errors = np.abs(found.decoded["grade"] - truth.labels) + (found is not reference)
        weights = truth.resamples()
        return Marks({"mae": float(errors.mean())}, {"mae": weights @ errors / len(errors)})

    def error(self, reference, found):
        return 7.0

    def changes(self, before, after, truth, subject):
        return Changes(f"{subject} <moved> a grade.", [ChangedSample(3, [("changed", "up")])])
"""


@pytest.fixture
def own(project):
    def add(group, name, source, settings):
        (project / f"{name}.py").write_text(source)
        (project / f"conf/{group}/{name}.yaml").write_text(settings)

    yield add
    for name in ("near", "grades", "picky"):
        sys.modules.pop(name, None)


def test_a_task_of_ones_own_is_scored_judged_and_ranked(project, own):
    files = (
        documented("docs/tasks.md", f"# {name}") for name in ("near.py", "conf/task/near.yaml")
    )
    own("task", "near", *files)
    listing = project.parent / "data/evaluation.txt"
    listing.write_text(listing.read_text().replace(",1", ",2").replace(",3", ",5"))
    repro(project)
    commit(project)
    scores = np.load("artifacts/predictions/fp32.npz")["scores"]
    distances = np.abs(scores.argmax(axis=1) - [0, 2, 2, 5, 4, 5, 0, 2, 2, 5])
    change(project, use={"task": "near"})
    assert not repro(project) & {"decode@evaluation", "calibrate"}
    assert summary(project)["fp32"]["near"] == 100 * np.mean(distances <= 1)
    assert summary(project)["int8"].keys() >= {"drop", "drop_low", "lost", "output_error"}
    assert "top1" not in summary(project)["int8"]
    assert "near enough %" in Path("report/summary.txt").read_text()
    assert {"near", "top1", "kl"} <= set(pd.read_csv("metrics/table.csv"))
    assert "different tasks" in narrowgauge("compare", status=2)

    commit(project)
    change(project, task={"tolerance": 0})
    repro(project)
    assert summary(project)["fp32"]["near"] == 100 * np.mean(distances == 0)
    assert np.mean(distances == 0) < np.mean(distances <= 1)
    output = narrowgauge("compare", "--format=json", status=None)
    against_head = next(c for c in json.loads(output)["checks"] if c["against"] == "HEAD")
    assert (against_head["measure"], against_head["lost"]) == (
        "near enough drop",
        np.sum(distances == 1),
    )
    results = Record.load("here", Path.read_bytes, "").results
    ranking = rank([Entry("point", {"k": "v"}, results, "")], None)
    assert "near enough %" in ranking_text(ranking, markdown=False)

    change(project, calibration={"largest_drop": 100})
    assert "the drop is" in run("dvc", "repro", "quantize")


def test_a_metric_where_less_is_better_and_a_tasks_own_error_and_page(project, own):
    """`Grades` adds 1 to the error of every model but the reference."""
    own("task", "grades", GRADES, "_target_: grades.Grades")
    change(project, use={"task": "grades"})
    repro(project)
    assert summary(project)["int8"]["drop"] == pytest.approx(1, abs=0.05)
    assert "INT8's MAE rises from" in narrowgauge("compare", "--no-baseline", status=1)
    assert set(pd.read_csv("metrics/layers.csv")["error"]) == {7}
    page = Path("report/index.html").read_text()
    assert "INT8 &lt;moved&gt; a grade." in page
    assert re.findall(r'alt="(\S+)"', page) == ["evaluation3.png"]


def test_a_task_that_is_named_is_not_guessed(project):
    change(project, use={"task": "outputs"})
    repro(project)
    assert "output_error" in summary(project)["int8"]
    assert "top1" not in summary(project)["int8"]
    change(project, use={"task": "detection"}, task={"detection": {}})
    with refused("task.detection is not a setting"):
        configuration()


def test_a_runtime_of_ones_own(project, own):
    source = (
        "from dataclasses import dataclass\n"
        "from narrowgauge.targets import ForTensorRT\n"
        "@dataclass(frozen=True)\n"
        "class Picky(ForTensorRT):\n"
        "    slow: str\n"
        "    def why_float(self, layer):\n"
        "        return 'it is slow' if layer.name == self.slow else None\n"
    )
    own("tuned_for", "picky", source, "_target_: picky.Picky\nslow: stem\n")
    change(project, tuned_for="picky")
    repro(project)
    precisions = pd.read_csv("metrics/layers.csv", index_col="layer")["precision"]
    assert (precisions["stem"], precisions["body"]) == ("fp16", "int8")


def test_a_setting_of_ones_own_may_be_called_as_a_section_is(project, own):
    source = GRADES.replace("    metrics = (", "    depth: int\n\n    metrics = (")
    own("task", "grades", source, "_target_: grades.Grades\ndepth: 3")
    change(project, use={"task": "grades"})
    assert configuration().task_settings()["depth"] == 3
