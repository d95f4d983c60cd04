import os
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import refused, run, shell
from manual import documented
from PIL import Image
from projects import change, narrowgauge, new_project, summary

from narrowgauge.commands.current import workspace_record
from narrowgauge.commands.git import experiments
from narrowgauge.commands.sweep.experiment import Workspace, run_point
from narrowgauge.commands.sweep.grid import expand
from narrowgauge.commands.sweep.points import checked_points
from narrowgauge.commands.sweep.results import save_results
from narrowgauge.commands.sweep.scratch import point_folder
from narrowgauge.configuration.params import parse_params
from narrowgauge.evaluation.ranking import Entry, rank

SHARED = ["decode@calibration", "decode@evaluation", "calibrate", "evaluate@fp32"]


def times_run(project):
    lines = "".join(log.read_text() for log in project.glob("sweeps/logs/*")).splitlines()
    return Counter(line.split("'")[1] for line in lines if line.startswith("Running stage"))


def table(project):
    (path,) = project.glob("sweeps/*/table.csv")
    return pd.read_csv(path)


def users_files(project):
    ours = {".git", ".dvc", ".narrowgauge", "sweeps"}
    paths = [p for p in project.rglob("*") if p.relative_to(project).parts[0] not in ours]
    return {path: path.stat().st_mtime_ns for path in paths}, run("git", "status", cwd=project)


def test_hydras_syntax(project):
    assert expand(["a=1,'x,y'", "b=range(0.1,0.3,0.1)", "+c=[1,2]", "d=my file.onnx"]) == [
        {"a": a, "b": b, "c": "[1,2]", "d": "my file.onnx"}
        for a in ("1", "'x,y'")
        for b in ("0.1", "0.2")
    ]
    assert expand(["calibration=glob(m*,exclude=max)"]) == [{"calibration": "mse"}]
    assert expand(["a=~/x.onnx,~/y.onnx", "b=~/z"]) == [
        {"a": a, "b": "~/z"} for a in ("'~/x.onnx'", "'~/y.onnx'")
    ]


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        (["calibration=max,best"], "At calibration=best"),
        (["tuned_for=tensorrt,rtx"], "At tuned_for=rtx"),
        (["calibration.samples=4,0"], "calibration.samples is 0"),
        (["model.path=../model.onnx,absent.onnx"], "absent.onnx does not exist"),
        (["calibration.seed=range(1000000000000)"], "more than 1,000"),
        (["calibration.seed=range(0,5,0)"], "more than 1,000"),
        (["calibration.seed=range(40)", "calibration.samples=range(1,40)"], "more than 1,000"),
        (["calibration.seed=range(0)"], "no values"),
        (["calibration.seed=interval(0,1)"], "range(start,stop,step)"),
        (["calibration=max", "calibration=mse"], "twice"),
        (["calibration=max", "--rank-by=KL"], "Did you mean --rank-by kl?"),
        (["calibration=max", "--executor=local"], "dvc remote add"),
    ],
)
def test_every_point_is_checked_before_any_runs(project, settings, part):
    assert part in narrowgauge("sweep", *settings, status=1)
    assert not (project / "sweeps").exists()


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (None, "model.path=https://me:{}@host.example/m.onnx"),
        ("params.yaml", "# https://host.example/m.onnx?sig={}"),
        ("conf/calibration/mine.yaml", "api_key: '{}'"),
        (".dvc/config", "['remote \"a\"']\n    url = ../store\n    password = {}"),
    ],
)
def test_no_experiment_commits_a_credential(project, file, line):
    secret = "S3ntinel-of-sweep"
    if file:
        with Path(file).open("a") as edited:
            print(line.format(secret), file=edited)
    said = narrowgauge(
        "sweep", "calibration=max", *([] if file else [line.format(secret)]), status=1
    )
    assert f"{file or 'params.yaml'} would be committed" in said
    assert secret not in said
    objects = subprocess.check_output(["git", "cat-file", "--batch", "--batch-all-objects"])
    assert secret.encode() not in objects


def test_notes_and_edits_among_the_results_are_kept(project):
    folder = project / "sweeps/mine"
    ranking = rank([Entry("a", {"calibration": "max"}, workspace_record().results, "log")], None)
    save_results(ranking, folder, with_plot=True)
    ours = (folder / "table.md").read_text()
    for name in ("notes.md", "table.md"):
        (folder / name).write_text("mine")
    save_results(ranking, folder, with_plot=False)
    assert sorted(path.read_text() for path in folder.glob("*.md")) == sorted(
        [ours, "mine", "mine"]
    )
    assert [path.name for path in folder.glob("*.[cp]*")] == ["table.csv"]


def test_a_shallow_clone_is_refused(project, monkeypatch):
    run("git", "clone", "--depth=1", project.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    assert "fetch-depth: 0" in narrowgauge("sweep", "calibration=max", status=1)


def test_a_points_params_keep_the_users_comments_and_text(project):
    text = Path("params.yaml").read_text().replace("  calibration: mse\n", "")
    text = re.sub(r"(?m)^calibration:\n(  .*\n)*", "calibration: max\n", text)
    Path("params.yaml").write_text(f"{text}# mine\n", encoding="utf-8-sig", newline="\r\n")
    (point,) = checked_points(["calibration=entropy", "model.output=no"], on_this_host=True)
    params = parse_params(point.params, "params")
    assert "# mine" in point.params
    assert (params["use"]["calibration"], params["model"]["output"]) == ("entropy", "no")
    assert "calibration" not in params
    with refused("Write key=value"):
        checked_points(["calibration"], on_this_host=True)


def test_tuned_for_can_be_swept_where_params_lack_it(project):
    Path("params.yaml").write_text(Path("params.yaml").read_text().replace("tuned_for:", "#"))
    points = checked_points(["tuned_for=tensorrt,tensorrt_rtx"], on_this_host=True)
    written = [parse_params(point.params, "params")["tuned_for"] for point in points]
    assert written == ["tensorrt", "tensorrt_rtx"]
    assert len(points[0].work - points[1].work) == 1  # they share all but the quantising


def test_a_name_changes_with_the_data(project):
    before = checked_points(["calibration=max"], on_this_host=True)
    assert checked_points(["calibration=max"], on_this_host=True) == before
    (project.parent / "data/evaluation.txt").write_text("evaluation0.png,0\n")
    assert checked_points(["calibration=max"], on_this_host=True)[0].name != before[0].name


@pytest.mark.slow
def test_methods_share_their_stages_across_an_interruption(tmp_path):
    project = new_project(tmp_path)
    change(project, precisions=["fp32", "int8"])  # not committed
    before, command = users_files(project), documented("docs/sweeps.md", "narrowgauge sweep")
    with subprocess.Popen(
        command.split(),
        cwd=project,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        next(line for line in first.stderr if line.startswith("entropy"))
        os.killpg(first.pid, signal.SIGINT)
        assert "Interrupted" in first.stderr.read()
    output = shell(command, cwd=project)
    assert "2 points, of which 1 are to run" in output
    counts = times_run(project)
    assert [counts[stage] for stage in (*SHARED, "quantize", "evaluate@fp16")] == [1, 1, 1, 1, 2, 0]
    assert users_files(project) == before

    ranked = table(project)
    assert sorted(ranked["calibration"]) == ["entropy", "max"]
    assert ranked["top1"].is_monotonic_decreasing
    assert (ranked["drop_low"] < ranked["drop_high"]).all()
    assert Image.open(next(project.glob("sweeps/*/pareto.png"))).width > 600
    shown = run("dvc", "exp", "show", "--csv", cwd=project)
    assert all(name in shown for name in ranked["name"])
    assert "use.calibration" in run("dvc", "exp", "diff", *ranked["name"][:2], cwd=project)
    shell(output.partition("To apply the first: ")[2].splitlines()[0], cwd=project)
    assert summary(project)["int8"]["kl"] == ranked["kl"][0]
    run("narrowgauge", "compare", ranked["name"][1], cwd=project)


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["here", "local"])
def test_sigterm_during_a_stage_leaves_no_copy_and_no_process(project, tmp_path, executor):
    run("dvc", "remote", "add", "--default", "shared", tmp_path / "store")
    (scratch := tmp_path / "scratch").mkdir()
    command = ["narrowgauge", "sweep", "calibration=max", f"--executor={executor}"]
    with psutil.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}) as sweep:
        while not times_run(project):
            assert sweep.poll() is None
            time.sleep(0.05)
        descendants = sweep.children(recursive=True)
        sweep.terminate()
        assert sweep.wait() == 128 + signal.SIGTERM
    assert descendants
    assert {each.status() for each in descendants if each.is_running()} <= {psutil.STATUS_ZOMBIE}
    assert [*scratch.rglob("point-*"), *project.glob(".narrowgauge/point-*")] == []


@pytest.mark.slow
def test_a_failed_point_has_its_log_and_no_figures(project):
    output = narrowgauge("sweep", "preprocess.size=null,224", "--rank-by=kl", status=1)
    done, failed = table(project).to_dict("records")
    assert (done["status"], done["kl"]) == ("done", summary(project)["int8"]["kl"])
    assert done["estimated_relative_bytes"] == summary(project)["int8"]["estimated_relative_bytes"]
    assert failed["status"] == "failed"
    assert pd.isna([failed["rank"], failed["top1"], failed["kl"]]).all()
    assert f"failed: preprocess.size=224. See {failed['log']}" in output
    assert "224x224" in Path(failed["log"]).read_text()
    assert not any(times_run(project)[stage] for stage in ("calibrate", "evaluate@fp32"))


@pytest.mark.slow
def test_jobs_share_their_stages_through_a_remote(tmp_path):
    project = new_project(tmp_path)
    change(project, precisions=["fp32", "int8"])
    commands = documented("docs/sweeps.md", "dvc remote add")
    shell(commands.replace("slurm --jobs 8 --slurm time=60", "local"), cwd=project)
    counts = times_run(project)
    assert [counts[stage] for stage in (*SHARED, "quantize")] == [1, 1, 1, 1, 2]
    ranked = table(project)
    run("dvc", "exp", "apply", ranked["name"][0], cwd=project)
    assert summary(project)["int8"]["kl"] == ranked["kl"][0]
    assert (project / "artifacts/onnx/int8.onnx").is_file()


def test_only_the_folders_of_dead_points_are_cleared(tmp_path):
    (tmp_path / "point-killed/clone").mkdir(parents=True)
    with point_folder(tmp_path) as living, point_folder(tmp_path) as other:
        assert {path for path in tmp_path.iterdir() if path.is_dir()} == {living, other}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_point_whose_data_changed_after_it_was_named_is_not_recorded(project, tmp_path):
    (point,) = checked_points(["precisions=[fp32]"], on_this_host=True)
    (project.parent / "data/evaluation.txt").write_text("evaluation0.png,0\nevaluation1.png,1\n")
    run_point(Workspace.snapshot(), point, tmp_path / "log", through_remote=False)
    assert "changed after the sweep began" in (tmp_path / "log").read_text()
    assert experiments() == {}
