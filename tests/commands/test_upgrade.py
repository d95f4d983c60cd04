"""`narrowgauge upgrade`, and what reaches a project of an older release without it."""

import json
import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, refused, run, shell
from manual import documented
from projects import change, commit, narrowgauge, repro, summary

from narrowgauge.commands import upgrade
from narrowgauge.commands.current import configuration
from narrowgauge.common import precisions
from narrowgauge.configuration.paths import WORKFLOW
from narrowgauge.configuration.template import template_files
from narrowgauge.configuration.yaml_editing import Merge

OWN_STAGE = """\
  # Mine.
  notes:
    cmd: cp metrics/summary.json notes.json
    deps: [metrics/summary.json]
    outs: [notes.json]

"""


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The project that release 0.1.0 made, committed."""
    shutil.unpack_archive(ROOT / "tests/stored/0.1.0.zip", tmp_path)
    monkeypatch.chdir(project := tmp_path / "project")
    run("git", "init")
    commit(project)
    return project


def files():
    paths = (path for path in Path().rglob("*") if path.parts[0] != ".git")
    return {path: path.is_file() and path.read_bytes() for path in paths}


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def drops_since(revision):
    # The stored model's weights are random, so it gets no verdict.
    found = json.loads(narrowgauge("compare", revision, "--format=json", status=2))
    assert ["chance is" in problem for problem in found["problems"]] == [True]
    checks = found["checks"]
    return [each["value"] for each in checks if each["against"] == revision]


def test_it_runs_compares_upgrades_and_runs_again(old):
    change(old, compare={"allow_other_runtime": True})
    repro(old)
    assert drops_since("HEAD") == [0, 0, 0]
    before = summary(old)

    untouched = files()
    shown = narrowgauge("upgrade", "--dry-run")
    assert files() == untouched
    assert "+      - uses: actions/upload-artifact@v6" in shown
    assert "new file: conf/task/auto.yaml" in shown
    assert narrowgauge("upgrade").splitlines()[:-1] == shown.splitlines()[:-1]
    for name in template_files():
        assert name.read_text() == (ROOT / name).read_text()
    assert Path("params.yaml").read_bytes() == untouched[Path("params.yaml")]

    upgraded = files()
    assert narrowgauge("upgrade") == "The project is up to date.\n"
    assert files() == upgraded
    assert len(repro(old)) == 16  # since each stage now has its stamp among its outputs
    assert summary(old) == before
    assert drops_since("HEAD") == [0, 0, 0]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_users_edits_are_kept(old, newline):
    edit("dvc.yaml", "  report:\n", f"{OWN_STAGE}  report:\n")
    edit("dvc.yaml", "      - artifacts/scheme.npz\n", "      - artifacts/scheme.npz # why\n")
    edit("dvc.yaml", "python stages/rank_layers.py", "python -u stages/rank_layers.py")
    edit(WORKFLOW, "ubuntu-latest", "our-gpu # the baseline's")
    edit(WORKFLOW, "      - name: Reproduce", "      - run: nvidia-smi\n\n      - name: Reproduce")
    edit("conf/config.yaml", "calibration: auto", "calibration: entropy")
    edit("conf/preprocess/inception.yaml", "mean: 1", "mean: 0.5")
    edit("stages/report.py", "run_stage(", "print('mine')\nrun_stage(")
    edit("conf/dataset/mnist.yaml", "root: null", "root: digits")
    Path("conf/preprocess/caffe.yaml").unlink()
    Path("stages/convert.py").unlink()
    pins = "# Ours.\nnarrowgauge[rtx]==0.1.0\nnumpy==2.0.0  # old\nmine==1\ndvc[s3]==3.60\n"
    Path("ci-requirements.txt").write_text(pins)
    for name in ("dvc.yaml", WORKFLOW, "conf/config.yaml", "ci-requirements.txt"):
        Path(name).write_text(Path(name).read_text(), encoding="utf-8-sig", newline=newline)
    before = files()

    narrowgauge("upgrade")
    for name in ("conf/preprocess/inception.yaml", "stages/report.py", "params.yaml"):
        assert Path(name).read_bytes() == before[Path(name)]
    assert not Path("conf/preprocess/caffe.yaml").exists()
    text = Path("dvc.yaml").read_text()
    assert OWN_STAGE in text
    assert "scheme.npz # why" in text
    ranking = yaml.safe_load(text)["stages"]["rank_layers"]
    assert ranking["cmd"] == "python -u stages/rank_layers.py"
    assert "artifacts/imported" in ranking["deps"]
    assert (b"\r\n" in Path("dvc.yaml").read_bytes()) == (newline == "\r\n")
    assert "our-gpu # the baseline's" in WORKFLOW.read_text()
    steps, ours = (
        yaml.safe_load(path.read_text())["jobs"]["compare"]["steps"]
        for path in (WORKFLOW, ROOT / WORKFLOW)
    )
    assert steps == [*ours[:4], {"run": "nvidia-smi"}, *ours[4:]]
    mnist = yaml.safe_load(Path("conf/dataset/mnist.yaml").read_text())
    assert (mnist["root"], "lecun" in mnist["mirrors"][-1]) == ("digits", True)
    config = yaml.safe_load(Path("conf/config.yaml").read_text())
    assert config["format_version"] == 2
    assert config["defaults"][-3:] == [
        {"calibration": "entropy"},
        {"backend": "auto"},
        {"task": "auto"},
    ]
    lines = Path("ci-requirements.txt").read_text().splitlines()
    assert lines[2:] == [
        f"numpy=={metadata.version('numpy')}  # old",
        "mine==1",
        f"dvc[s3]=={metadata.version('dvc')}",
    ]

    upgraded = files()
    assert "up to date" in narrowgauge("upgrade")
    assert files() == upgraded
    assert "notes" in repro(old)
    assert json.loads(Path("notes.json").read_text()) == summary(old)


def test_a_pipeline_that_dvc_rewrote_keeps_its_style(old):
    run("dvc", "stage", "add", "--name", "mine", "--outs", "mine.txt", "echo a > mine.txt")
    before = Path("dvc.yaml").read_text().splitlines()
    narrowgauge("upgrade")
    after = Path("dvc.yaml").read_text().splitlines()
    added = set(after) - set(before)
    assert all(re.fullmatch(r" +- artifacts/(stamps.*|dla|onnx/fp8.onnx)", line) for line in added)
    assert set(before) - set(after) == {"    - artifacts/batches/calibration/manifest.json"}
    assert {line.index("-") for line in added} == {4, 6}


def test_where_both_changed_a_thing_the_users_wins_and_is_named(old):
    edit(WORKFLOW, "upload-artifact@v4", "upload-artifact@v7")
    assert "both changed jobs.compare.steps[actions/upload-artifact].uses" in narrowgauge("upgrade")
    assert "upload-artifact@v7" in WORKFLOW.read_text()


@pytest.mark.parametrize(
    ("old", "new", "own", "expected", "conflicts"),
    [
        ("abc", "abxc", "yabc", "yabxc", []),
        ("abc", "ac", "abcy", "acy", []),
        ("abc", "abcx", "ac", "acx", []),
        ("abc", "bca", "abc", "bca", []),
        ("abc", "bca", "yab", "yab", []),
        ([{"k": 1}], [{"k": 2}], [], [], ["[k]"]),
    ],
)
def test_merging_lists_worked_out_by_hand(old, new, own, expected, conflicts):
    merge = Merge()
    assert merge.merged(list(old), list(new), list(own)) == list(expected)
    assert merge.conflicts == conflicts


def test_the_manuals_commands(old):
    assert "Upgraded." in shell(documented("docs/configuration.md", "narrowgauge upgrade"))


def test_a_deleted_workflow_stays_deleted(old):
    WORKFLOW.unlink()
    narrowgauge("upgrade")
    assert not WORKFLOW.exists()
    assert not Path("ci-requirements.txt").exists()


def test_a_failure_at_any_file_leaves_all_as_it_was(old, monkeypatch):
    before, write = files(), upgrade._write
    for failing in [each.path for each in upgrade.planned_upgrade().changes]:

        def write_or_fail(path, content, failing=failing):
            if path == failing:
                raise OSError("No space left on device")
            write(path, content)

        monkeypatch.setattr(upgrade, "_write", write_or_fail)
        assert "No space left" in narrowgauge("upgrade", status=1)
        assert files() == before


def test_after_a_kill_the_next_run_finishes(old):
    edit("dvc.yaml", "  report:\n", f"{OWN_STAGE}  report:\n")
    config = Path("conf/config.yaml").read_bytes()
    narrowgauge("upgrade")
    whole = files()
    Path("conf/config.yaml").write_bytes(config)  # the last file to be written
    narrowgauge("upgrade")
    assert files() == whole


def test_broken_yaml_is_named_and_nothing_is_written(old):
    edit("dvc.yaml", "stages:", "stages: [")
    before = files()
    assert "dvc.yaml is not valid YAML" in narrowgauge("upgrade", status=1)
    assert files() == before


def test_new_files_and_mirrors_arrive_without_an_upgrade(old):
    edit("conf/config.yaml", "calibration: auto", "calibration: max")
    Path("conf/preprocess/ssd.yaml").unlink()
    params = "precisions: [fp32]\nuse: {dataset: mnist, task: outputs, preprocess: ssd}\n"
    Path("params.yaml").write_text(params)
    sections = configuration().sections
    assert type(sections["task"].target).__name__ == "Outputs"
    assert type(sections["calibration"].target).__name__ == "Max"
    assert sections["preprocess"].target.size == 300
    assert "lecun" in sections["dataset"].target.mirrors[-1]
    edit("conf/dataset/mnist.yaml", "yann.lecun.com", "mirror.example")
    assert "mirror.example" in configuration().sections["dataset"].target.mirrors[0]


def test_a_setting_that_needs_a_newer_project_says_to_upgrade(old, monkeypatch):
    monkeypatch.setitem(precisions.PRECISIONS, "fp16", precisions.Precision(16, 2))
    with refused("fp16 needs", "Run `narrowgauge upgrade`"):
        configuration()
    narrowgauge("upgrade")
    assert "fp16" in configuration().precisions


def test_a_newer_project_is_refused(old):
    edit("conf/config.yaml", "format_version: 1", "format_version: 99")
    assert "Upgrade narrowgauge" in narrowgauge("upgrade", status=1)
