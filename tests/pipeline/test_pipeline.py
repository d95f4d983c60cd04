"""Through real DVC: never stale, never wasteful."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, run, save_image, stages_run
from manual import documented
from projects import (
    change,
    dvc_in_this_process,
    failed_repro,
    give_stages_a_gpu,
    new_project,
    repro,
    repro_in_processes,
    save_model,
    summary,
)

import narrowgauge
from narrowgauge.common.seal import sealed

PRECISIONS = ("fp32", "fp16", "int8")
BUILD = {f"build@{precision}" for precision in PRECISIONS}
EVALUATE = {f"evaluate@{precision}" for precision in PRECISIONS}
DECODE = {"decode@calibration", "decode@evaluation"}
ON_CALIBRATION = {"search_recipes", "calibrate", "quantize"}
AFTER_INT8 = {"rank_layers", "build@int8", "evaluate@int8", "report"}


def results(project):
    patterns = ("artifacts/batches/*/*", "artifacts/onnx/*", "metrics/summary.json")
    paths = [path for pattern in patterns for path in project.glob(pattern)]
    assert len(paths) == 12
    return {path.relative_to(project): path.read_bytes() for path in paths}


def test_an_idle_run_runs_nothing_and_opens_no_image_or_model(project, tmp_path, monkeypatch):
    (tmp_path / "spy").mkdir()
    (tmp_path / "spy/sitecustomize.py").write_text(
        "import sys\n"
        "def spy(event, arguments):\n"
        "    if event == 'open' and str(arguments[0]).endswith(('.png', 'weights.data')):\n"
        "        print('opened', arguments[0])\n"
        "sys.addaudithook(spy)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "spy"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    time.sleep(2.1)  # files younger than this are not taken on trust
    first, second = run("dvc", "repro", cwd=project), run("dvc", "repro", cwd=project)
    assert "opened" in first
    assert "opened" not in second
    assert stages_run(first) == stages_run(second) == set()

    # The same size and modification time, as after `cp -p`.
    image = project.parent / "data/evaluation.txt"
    before = image.stat()
    image.write_text(image.read_text().replace(",0\n", ",1\n"))
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "decode@evaluation" in repro_in_processes(project, "decode@evaluation")


def test_new_weights_in_external_data_decode_nothing(project):
    graph = (project.parent / "model.onnx").read_bytes()
    save_model(project.parent, seed=1)
    assert (project.parent / "model.onnx").read_bytes() == graph
    front = {"fetch_model", "import_model", *ON_CALIBRATION}
    assert repro(project) == front | BUILD | EVALUATE | AFTER_INT8


def test_one_evaluation_image(project):
    shutil.copy(project.parent / "data/calibration3.png", project.parent / "data/evaluation0.png")
    assert repro(project) == {"decode@evaluation", *EVALUATE, "report"}
    assert summary(project)["int8"]["calibration_overlap"] == 1
    assert "evaluation0.png = calibration3.png" in (project / "report/summary.txt").read_text()


def test_one_calibration_image(project):
    save_image(project.parent / "data/calibration0.png", np.full((9, 9, 3), 255, np.uint8))
    assert repro(project) == {"decode@calibration"} | ON_CALIBRATION | AFTER_INT8


def test_an_edit_to_the_recipes_file(project):
    name = "conf/preprocess/inception.yaml"
    (project / name).write_text((ROOT / name).read_text().replace("mean: 1", "mean: 0.5"))
    assert repro(project) == DECODE | ON_CALIBRATION | EVALUATE | AFTER_INT8


def test_another_method_decodes_and_observes_nothing(project):
    change(project, use={"calibration": "entropy"})
    assert repro(project) == {"quantize"} | AFTER_INT8


@pytest.mark.slow
def test_our_own_code(project, tmp_path, monkeypatch):
    package = shutil.copytree(Path(narrowgauge.__file__).parent, tmp_path / "site/narrowgauge")
    shutil.copytree(ROOT / "conf", package / "template/conf")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    def stage_files():
        return {path.stem: path.read_bytes() for path in project.glob("artifacts/config/*")}

    before = stage_files()
    run(sys.executable, "stages/configure.py")
    assert stage_files() == before  # where the package lies does not count
    for name in ("quantize/fp16.py", "report/templates/page.css"):
        (package / name).write_text((package / name).read_text() + "\n")
        assert repro_in_processes(project, "fetch_model") == {"fetch_model"}
        after = stage_files()
        assert [stage for stage in after if after[stage] == before[stage]] == ["workers"]
        before = after


def test_the_runtimes_version(project, tmp_path, monkeypatch):
    (tmp_path / "site/onnxruntime-99.dist-info").mkdir(parents=True)
    (tmp_path / "site/onnxruntime-99.dist-info/METADATA").write_text("Version: 99\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert repro(project) == {"import_model", "rank_layers", "report"} | ON_CALIBRATION | EVALUATE


def test_a_users_own_class_plugs_in_and_is_watched(project):
    source = documented("docs/configuration.md", "# mine.py")
    choice = documented("docs/configuration.md", "# conf/calibration/share.yaml")
    (project / "conf/calibration/share.yaml").write_text(choice)
    change(project, use={"calibration": "share"})
    errors = []
    for text in (source, source.replace("self.share", "0.2 * self.share")):
        (project / "mine.py").write_text(text)
        assert repro(project) == {"quantize"} | AFTER_INT8
        del sys.modules["mine"]
        errors.append(summary(project)["int8"]["kl"])
    assert errors[0] < errors[1]


@pytest.mark.slow
def test_a_killed_run_leaves_nothing_trusted_and_ends_like_a_clean_one(finished, tmp_path):
    project = new_project(tmp_path)
    script = project / "stages/decode.py"
    original = script.read_text()
    script.write_text(
        "import os, signal\n"
        "from narrowgauge.data.stored.manifest import Manifest\n"
        "Manifest.save = lambda *_: os.killpg(0, signal.SIGKILL)\n" + original
    )
    killed = subprocess.run(
        ["dvc", "repro"], cwd=project, capture_output=True, start_new_session=True
    )
    assert killed.returncode == -signal.SIGKILL
    assert list(project.glob("artifacts/batches/.calibration.partial/batch0.batch"))
    assert not (project / "artifacts/batches/calibration").exists()
    script.write_text(original)
    assert repro_in_processes(project) >= DECODE
    assert results(project) == results(finished)
    assert not list(project.glob("artifacts/**/*.partial"))


def test_a_fresh_clone_produces_its_figures(finished, project):
    run("git", "clone", project, project.with_name("clone"))
    assert repro(project.with_name("clone")) >= EVALUATE | {"report"}
    assert results(project.with_name("clone")) == results(finished)


def test_unlabelled_and_unreadable_images(project):
    (project.parent / "data/evaluation.txt").write_text(
        "evaluation0.png\ngone.png\nevaluation1.png"
    )
    assert "line 2: gone.png" in failed_repro(project)
    change(project, dataset={"skip_unreadable": True}, precisions=["fp32", "int8"])
    repro(project)
    metrics = summary(project)
    assert list(metrics) == ["fp32", "int8"]
    assert (metrics["int8"]["samples"], metrics["int8"]["skipped"]) == (2, 1)
    assert "kl" in metrics["int8"]
    assert "top1" not in metrics["int8"]


def test_mistakes_stop_the_run_before_decoding(project):
    change(project, preprocess={"size": 224})
    output = run("dvc", "repro", cwd=project, status=255)
    assert "3x8x8" in output
    assert "224x224" in output
    assert stages_run(output) == {"import_model"}
    change(project, calibration={"sampels": 3})
    output = run("dvc", "repro", cwd=project, status=255)
    assert "Did you mean calibration.samples?" in output
    assert stages_run(output) == set()


def test_dvcs_own_commands(project):
    shown = json.loads(run("dvc", "metrics", "show", "--json", cwd=project))
    assert shown[""]["data"]["metrics/summary.json"]["data"] == summary(project)
    assert summary(project)["int8"]["runtime"].startswith("onnxruntime ")
    assert '"calibrate" -> "quantize"' in run("dvc", "dag", "--dot", cwd=project)
    run("dvc", "plots", "show", cwd=project)
    assert "KL divergence from FP32" in (project / "dvc_plots/index.html").read_text()


@pytest.mark.slow
def test_an_experiment_in_a_copy_finds_the_users_files(project):
    before = results(project)
    overrides = (
        "-S",
        "use.calibration=max",
        "-S",
        "calibration.samples=3",
        "-S",
        "+calibration.seed=1",
    )
    output = run("dvc", "exp", "run", "--temp", "--name", "few", *overrides, cwd=project)
    assert "decoding calibration: 3 of 3" in output
    assert "decoding evaluation" not in output
    assert "int8.kl" in run("dvc", "exp", "diff", "HEAD", "few", cwd=project)
    assert results(project) == before


def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(project, monkeypatch):
    command = [sys.executable, "stages/decode.py", "evaluation"]
    assert run(*command, cwd=project) == "decoding evaluation: 10 of 10\n"
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    subprocess.run(command, cwd=project, stderr=theirs, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    assert "\x1b[" in shown
    assert "decoding evaluation" in shown


def test_a_budget_and_the_layer_table(project, capsys):
    change(project, calibration={"least_agreement": 50, "exclude": ["stem"]})
    assert repro(project) == {"quantize"} | AFTER_INT8
    said = "".join(capsys.readouterr())
    chosen_on = re.search(r"layers in FP16, .* on (\d+) calibration samples", said)
    judged_on = re.search(r"on (\d+) calibration samples that were held back", said)
    assert int(chosen_on[1]) + int(judged_on[1]) == 10
    table = pd.read_csv(project / "metrics/layers.csv", index_col="layer")
    assert table["precision"].to_dict() == {"body": "int8", "head": "int8", "stem": "excluded"}


def test_a_model_that_is_quantised_already_is_evaluated_as_it_is(project):
    before = summary(project)["int8"]
    scores = np.load(project / "artifacts/predictions/int8.npz")["scores"]
    shutil.copyfile(project / "artifacts/onnx/int8.onnx", project.parent / "model.onnx")
    repro(project)
    assert np.array_equal(np.load(project / "artifacts/predictions/int8.npz")["scores"], scores)
    assert summary(project)["int8"]["top1"] == before["top1"]
    assert "quantised already" in (project / "report/summary.txt").read_text()


def test_a_cache_replaces_the_calibration_images_and_is_watched(project):
    before, cache = (project / "artifacts/onnx/int8.onnx").read_bytes(), project / "old.cache"
    shutil.copyfile(project / "artifacts/calibration.cache", cache)
    change(project, dataset={"calibration": None})
    assert "dataset.calibration is not set" in failed_repro(project)
    change(project, use={"calibration": "cache"}, calibration={"path": "old.cache"})
    repro(project)
    assert (project / "artifacts/onnx/int8.onnx").read_bytes() == before
    cache.write_text(cache.read_text().replace("\nx: ", "\nrenamed: "))
    assert "lacks these tensors: x" in failed_repro(project)


def test_export_writes_what_the_settings_say_now(project):
    change(project, use={"calibration": "max"}, model={"label_offset": 1})
    output = run("narrowgauge", "export", "../out", cwd=project)
    assert stages_run(output) == {"import_model", "quantize"}  # the first checks the offset
    out = project.parent / "out"
    for name in ("fp32.onnx", "fp16.onnx", "int8.onnx"):
        exported = (out / name).read_bytes()
        assert (project / "artifacts/onnx" / name).read_bytes() in (exported, sealed(exported))
    caches = (folder / "calibration.cache" for folder in (out, project / "artifacts"))
    assert len({path.read_text().partition("\n")[2] for path in caches}) == 1
    assert (out / "labels.txt").read_text().split() == ["-1", "0", "1", "2", "3", "4"]
    assert json.loads((out / "recipe.json").read_text())["recipe"]["scale"] == 127.5
    assert "--onnx=int8.onnx --stronglyTyped" in (out / "trtexec.sh").read_text()
    assert "offsets=127.5;127.5;127.5" in (out / "nvinfer.txt").read_text()
    assert "does not apply" in (out / "README.md").read_text()
    assert "not empty" in run("narrowgauge", "export", "../out", status=1)


@pytest.mark.slow
def test_after_a_pull_to_a_gpu_machine_only_build_and_evaluate_rerun(
    project, tmp_path, monkeypatch
):
    change(project, use={"backend": "auto"}, precisions=["fp32", "int8"])
    repro(project)
    on_the_cpu = summary(project)["int8"]
    with Path(".dvc/config").open("a") as config:
        config.write(f"['remote \"store\"']\nurl = {tmp_path / 'store'}\n")
    run("git", "commit", "--all", "--message", "Share", cwd=project)
    with dvc_in_this_process(project) as repository:
        repository.push(remote="store")
    run("git", "clone", project, target := project.with_name("target"))
    with dvc_in_this_process(target) as repository:
        repository.pull(remote="store")

    give_stages_a_gpu(tmp_path, monkeypatch)
    on_the_host = {"build@fp32", "build@int8", "evaluate@fp32", "evaluate@int8"}
    on_the_host |= {"measure", "report"}
    for name in ("First", "Second"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", name)
        assert repro_in_processes(target) == on_the_host
    metrics = summary(target)["int8"]
    assert metrics["runtime"].startswith("tensorrt 10.16.1")
    assert "on Second" in metrics["runtime"]
    assert (metrics["top1"], metrics["samples"], metrics["int8_share"]) == (
        on_the_cpu["top1"],
        10,
        100,
    )
    engine = json.loads((target / "metrics/engines.json").read_text())["int8"]
    assert (engine["latency_median_ms"], engine["graph_agreement"]) == (2, 100)
    assert "engine inspector" in (target / "metrics/precisions.csv").read_text()

    mine = shutil.copyfile(target / "artifacts/engines/int8/int8.engine", tmp_path / "mine.engine")
    output = run("narrowgauge", "score", mine, cwd=target)
    assert json.loads(output[output.index("{") :])["kl"] == metrics["kl"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "Third")
    command = (sys.executable, "stages/evaluate.py", "int8")
    assert "was configured for" in run(*command, cwd=target, status=1)
