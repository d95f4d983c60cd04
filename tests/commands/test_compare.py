import json
import shutil

import pytest
from helpers import run, shell
from manual import documented
from projects import change, commit, narrowgauge, repro, save_model

from narrowgauge.common.secrets import without_secrets


def problems(*arguments):
    return "\n".join(
        json.loads(narrowgauge("compare", "--format=json", *arguments, status=2))["problems"]
    )


@pytest.mark.slow
def test_the_guide_in_a_fresh_clone_with_no_remote(project, monkeypatch):
    run("git", "clone", project, clone := project.with_name("clone"))
    monkeypatch.chdir(clone)
    assert "stale" in problems()  # the committed metrics were not measured here
    output = shell(documented("docs/comparing.md", "git add"))
    assert "10 samples cannot decide" in output
    markdown = narrowgauge("compare", "main", "--format", "markdown")
    assert '| calibration | "mse" | "entropy" |' in markdown
    assert "| int8 | main | top-1 change |" in markdown
    change(clone, compare={"inconclusive": "fail"})  # a limit makes no metric stale
    assert "Fail, though not proven" in narrowgauge("compare", status=1)


def test_a_limit_that_cannot_be_judged_is_named(project):
    change(project, compare={"least_int8_share": 100})
    assert "needs an INT8 engine" in problems("--no-baseline")


def test_a_missing_or_stale_baseline_is_named(project, monkeypatch):
    assert "nowhere is no git revision" in problems("nowhere")
    assert "metrics/summary.json is missing from the baseline HEAD~" in problems("HEAD~")
    run("git", "clone", "--depth=1", project.as_uri(), shallow := project.with_name("shallow"))
    change(project, calibration={"seed": 1})
    commit(project)
    assert "The baseline is stale" in problems()
    monkeypatch.chdir(shallow)
    assert "fetch-depth: 0" in problems("HEAD~")
    monkeypatch.chdir(project.parent)
    assert "not a narrowgauge project" in problems()


def test_stale_metrics_are_named(project):
    save_model(project.parent, seed=1)
    assert "stale for the current inputs, at: fetch_model" in problems()
    repro(project, "fetch_model")
    assert "stale for the current inputs, at: import_model" in problems()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"kl": 0.0,', '"kl": NaN,', "kl is NaN"),
        ('"top1"', '"top"', "top1 is missing"),
        ("}", "", "damaged"),
    ],
)
def test_a_bad_metric_is_named(project, old, new, named):
    path = project / "metrics/summary.json"
    path.write_text(path.read_text().replace(old, new))
    assert named in problems()


def test_the_same_samples_pair_in_any_order_and_others_do_not(project):
    listing = project.parent / "data/evaluation.txt"
    shutil.move(listing.with_name("evaluation0.png"), listing.with_name("renamed.png"))
    lines = listing.read_text().replace("evaluation0", "renamed").splitlines(keepends=True)
    listing.write_text("".join(reversed(lines)))
    repro(project)
    checks = json.loads(narrowgauge("compare", "--format=json"))["checks"]
    assert [(each["lost"], each["gained"]) for each in checks[2:]] == [(0, 0)] * 3
    listing.write_text("".join(lines).replace(",0", ",1"))
    repro(project)
    assert "evaluation data differ" in problems()


def test_no_password_is_recorded():
    assert without_secrets(["https://me:pw@host.example/a.zip?sig=1"]) == [
        "https://host.example/a.zip"
    ]
