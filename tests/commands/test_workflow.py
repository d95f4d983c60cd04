"""The package as users install it, and the workflow that `init` writes."""

import json
import os
import shutil
import sys
from importlib import metadata
from pathlib import Path

import onnx
import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder
from helpers import RESIDUAL, ROOT, onnx_proto, run, shell, stages_run
from manual import documented
from packaging.requirements import Requirement
from projects import (
    SETTINGS,
    change,
    commit,
    dvc_in_this_process,
    fitted_weights,
    narrowgauge,
    repro,
    save_inputs,
)
from ssh_server import python_with_gpu

from narrowgauge.commands.workflow import requirement
from narrowgauge.configuration.paths import WORKFLOW


def shell_steps(project):
    steps = yaml.safe_load((project / WORKFLOW).read_text())["jobs"]["compare"]["steps"]
    return [step["run"] for step in steps if "run" in step]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
def test_actionlint_passes_the_workflow(tmp_path):
    narrowgauge("init", tmp_path / "project")
    assert run("actionlint", WORKFLOW, cwd=tmp_path / "project") == ""


def test_a_pull_that_fails_still_ends_in_a_verdict(tmp_path, monkeypatch):
    steps = yaml.safe_load((ROOT / WORKFLOW).read_text())["jobs"]["compare"]["steps"]
    (pulling,) = (step for step in steps if "*.dvc" in step.get("run", ""))
    (saying,) = (s for s in steps if f"steps.{pulling['id']}.outcome" in s.get("if", ""))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    shell(saying["run"], cwd=tmp_path)
    assert (tmp_path / "summary.md").read_text().startswith("### No verdict")
    assert "fork gets no secrets" in (tmp_path / "verdict.md").read_text()


def allowed_dvc():
    requirements = map(Requirement, metadata.requires("narrowgauge"))
    return next(each for each in requirements if each.name == "dvc")


def test_the_tests_run_the_lowest_dvc_that_is_allowed():
    (lowest,) = (each.version for each in allowed_dvc().specifier if each.operator == ">=")
    assert f"dvc=={lowest}" in (ROOT / "constraints.txt").read_text().splitlines()


def test_gitlab_gets_the_same_steps():
    job = yaml.safe_load(documented("docs/comparing.md", "# .gitlab-ci.yml"))["narrowgauge"]
    # GitLab runs its steps in one shell, so a variable needs no handing on.
    ours = [line for line in "\n".join(shell_steps(ROOT)[:3]).splitlines() if line]
    theirs = [line for line in "\n".join(job["script"][:-1]).splitlines() if line]
    assert theirs == [line for line in ours if "GITHUB_ENV" not in line]


def gate_in_ci(project, monkeypatch):
    """The workflow's own steps, in a fresh clone with no route to a device. Gives their output."""
    run("git", "clone", project, runner := project.with_name("runner"))
    monkeypatch.setenv("GITHUB_ENV", str(handed_on := runner.with_name("variables")))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(runner.with_name("summary.md")))
    monkeypatch.setenv("BASELINE", "HEAD")
    handed_on.touch()
    output = ""
    for step in shell_steps(runner)[1:4]:
        output += shell(step, cwd=runner)
        for line in handed_on.read_text().splitlines():
            monkeypatch.setenv(*line.split("="))
    return output


@pytest.mark.slow
@pytest.mark.parametrize("route", ["attached", "pulled"])
def test_ci_gates_on_a_devices_figures_with_no_route_to_it(
    project, sent, tmp_path, monkeypatch, route
):
    python = python_with_gpu(tmp_path / "site", setup="gpu.int8_speed = 1.25")
    device = {"host": "orin", "python": str(python), "folder": str(tmp_path / "there")}
    change(project, use={"device": "ssh", "backend": "auto"}, device=device)
    change(project, compare={"least_speedup": 1.2})
    repro(project)
    if route == "attached":
        narrowgauge("attach", "artifacts/measurement.json")
        repro(project)
    else:
        Path(".dvc/config.local").write_text(
            f"[core]\nremote = store\n['remote \"store\"']\nurl = {tmp_path / 'store'}\n"
        )
        with dvc_in_this_process(project) as repository:
            repository.push()
        monkeypatch.setenv("DVC_CONFIG_LOCAL", Path(".dvc/config.local").read_text())
    commit(project)
    sent()
    output = gate_in_ci(project, monkeypatch)
    assert sent() == b""
    assert ("evaluate@int8" in stages_run(output)) == (route == "attached")
    assert "1.25" in (project.with_name("runner") / "verdict.md").read_text()


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (None, "==1.2"),
        (
            {"url": "https://me:pw@a.example/n.whl", "archive_info": {}},
            " @ https://a.example/n.whl",
        ),
        (
            {
                "url": "https://a.example/n",
                "vcs_info": {"vcs": "git", "commit_id": "c0"},
                "subdirectory": "s",
            },
            " @ git+https://a.example/n@c0#subdirectory=s",
        ),
    ],
)
def test_ci_installs_from_where_the_user_did(record, expected):
    assert requirement(record and json.dumps(record), "1.2") == expected


def test_a_checkout_is_named_by_its_origin(project):
    record = json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}})
    assert requirement(record, "1") == f" @ {project.as_uri()}"
    run("git", "remote", "add", "origin", "git@a.example:team/n.git")
    head = run("git", "rev-parse", "HEAD").strip()
    assert requirement(record, "1") == f" @ git+ssh://git@a.example/team/n.git@{head}"


@pytest.mark.install
def test_the_wheel_in_a_clean_environment_and_then_in_ci(tmp_path, monkeypatch):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=os.pathsep)
    pins = ["--constraint", ROOT / "constraints.txt"] if sys.version_info >= (3, 11) else []
    run("python", "-m", "pip", "install", "--no-compile", *pins, wheel)
    assert shutil.which("narrowgauge") == str(tmp_path / "venv/bin/narrowgauge")
    run("narrowgauge", "init", "example", cwd=tmp_path)
    run("dvc", "repro", "decode@calibration", cwd=tmp_path / "example")

    save_inputs(first := tmp_path / "first")
    (first / "data").rename(first / "images")
    model = onnx_proto(RESIDUAL.replace("8,8]", "224,224]"), **fitted_weights(0))
    onnx.save(model, first / "resnet18.onnx")
    output = shell(documented("README.md", "narrowgauge quantize"), cwd=first)
    assert "On 4 images that were held back" in output
    assert "Nothing to mend" in run("narrowgauge", "lint", "int8.onnx", cwd=first)
    lines = "".join(path.read_text() for path in first.glob("images/*.txt"))
    (first / "images/all.txt").write_text(lines)
    wrong = ["preprocess=inception", "preprocess.channels=bgr", "--output=bgr.onnx"]
    output = run("narrowgauge", "quantize", "model.onnx", "images/all.txt", *wrong, cwd=first)
    assert "Try: preprocess.channels=rgb" in output

    save_inputs(project := tmp_path / "project")
    output = run("narrowgauge", "init", ".", *SETTINGS, "precisions=[fp32,int8]", cwd=project)
    assert "ci-requirements.txt must name" in output
    assert f"narrowgauge @ file://{wheel}\n" in (project / "ci-requirements.txt").read_text()
    monkeypatch.chdir(project)
    run("dvc", "add", "data", "model.onnx", "weights.data")
    run("dvc", "remote", "add", "--local", "--default", "store", tmp_path / "store")
    run("dvc", "repro")
    run("dvc", "push")
    commit(project)
    output = run("narrowgauge", "sweep", "calibration=max")
    shell(output.partition("To apply the first: ")[2].splitlines()[0])
    run("narrowgauge", "compare")
    run("git", "commit", "--message", "Change the method", "params.yaml")

    run("git", "clone", project, runner := tmp_path / "runner")
    monkeypatch.setenv("DVC_CONFIG_LOCAL", (project / ".dvc/config.local").read_text())
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    monkeypatch.setenv("BASELINE", run("git", "rev-parse", "HEAD~").strip())
    *steps, _, posting = shell_steps(runner)
    assert "Running stage 'evaluate@int8'" in "".join(shell(step, cwd=runner) for step in steps)
    assert "--body-file verdict.md" in posting
    assert '| calibration | "mse" | "max" |' in (runner / "verdict.md").read_text()
    assert (tmp_path / "summary.md").read_text() == (runner / "verdict.md").read_text()

    # Sweeps lean on DVC's private layout, so they also meet the highest version that is allowed.
    run("python", "-m", "pip", "install", "--no-compile", "--upgrade", allowed_dvc())
    assert run("dvc", "--version").strip() != metadata.version("dvc")
    in_jobs = ("narrowgauge", "sweep", "calibration=entropy", "--executor=local")
    assert "narrowgauge[slurm]" in run(*in_jobs, status=1)
    run("python", "-m", "pip", "install", "--no-compile", f"{wheel}[slurm]")
    run(*in_jobs)
    output = run("narrowgauge", "sweep", "calibration=percentile")
    shell(output.partition("To apply the first: ")[2].splitlines()[0])
    assert "percentile" in run("narrowgauge", "compare", "HEAD~")


@pytest.mark.install
def test_the_readme_without_make(tmp_path):
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, tmp_path / name)
    run("git", "init", cwd=tmp_path)
    output = shell(documented("README.md", "python3 -m venv"), cwd=tmp_path)
    assert "Running stage 'evaluate@int8'" in output
    assert "int8.top1" in output


@pytest.fixture
def shared_repository(tmp_path, monkeypatch):
    """With a project in `ml/quant`, and one in `ml-quant`."""
    save_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    run("git", "init")
    for folder in ("ml/quant", "ml-quant"):
        assert "joins the repository" in narrowgauge("init", folder, *SETTINGS)
    return tmp_path


def test_projects_in_subfolders_join_the_repository(shared_repository, monkeypatch):
    assert run("git", "log", status=128)  # a user's repository is never committed to
    found = [yaml.safe_load(path.read_text()) for path in sorted(WORKFLOW.parent.iterdir())]
    assert [each["name"] for each in found] == ["narrowgauge ml-quant", "narrowgauge ml/quant"]
    job = found[1]["jobs"]["compare"]
    assert job["defaults"]["run"]["working-directory"] == "ml/quant"
    assert "hashFiles('ml/quant/verdict.md')" in job["steps"][-2]["if"]
    assert job["steps"][-1]["with"]["path"] == "ml/quant/report/index.html\nml/quant/metrics/\n"
    if shutil.which("actionlint"):
        assert run("actionlint") == ""
    monkeypatch.chdir(project := shared_repository / "ml/quant")
    repro(project)
    commit(shared_repository)
    assert "ml/quant/metrics/run.json" in run("git", "ls-files", cwd=shared_repository)
    assert "fp32    HEAD" in narrowgauge("compare")
    assert "up to date" in narrowgauge("upgrade")


@pytest.mark.slow
def test_a_sweep_of_a_project_in_a_subfolder(shared_repository):
    run("git", "commit", "--allow-empty", "--message", "Start")
    assert "done" in run("narrowgauge", "sweep", "calibration=max", cwd="ml/quant")


def test_a_folder_that_the_repository_ignores_gets_its_own(shared_repository):
    (shared_repository / ".gitignore").write_text("scratch/\n")
    narrowgauge("init", "scratch/trial")
    assert (shared_repository / "scratch/trial/.git").is_dir()
    assert (shared_repository / "scratch/trial" / WORKFLOW).is_file()


@pytest.mark.parametrize(("found", "call"), [("", "pr comment 5"), ("12", "comments/12")])
def test_each_project_renews_its_own_comment(tmp_path, monkeypatch, found, call):
    (tmp_path / "gh").write_text(
        f'#!/bin/sh\necho "$@" >> calls\n[ "$2" != --paginate ] || echo {found}'
    )
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name, value in {"NUMBER": "5", "GITHUB_WORKFLOW": "narrowgauge ml"}.items():
        monkeypatch.setenv(name, value)
    shell(shell_steps(ROOT)[-1], cwd=tmp_path)
    assert call in (tmp_path / "calls").read_text().splitlines()[-1]
    assert "<!-- narrowgauge ml -->" in (tmp_path / "verdict.md").read_text()
