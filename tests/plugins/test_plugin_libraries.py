"""`backend.plugins` in a project: on a remote device, and in an exported folder."""

import json
import shutil
import subprocess

import onnx
import pytest
from helpers import run, shell
from manual import documented
from projects import (
    SETTINGS,
    change,
    failed_repro,
    fitted_weights,
    narrowgauge,
    repro,
    save_inputs,
    summary,
)
from ssh_server import bare_python, python_with_gpu
from target import install_programs, run_script, trtexec_calls
from with_plugins import compiled, plugin_of, squashing

LEAN = ["precisions=[fp32,int8]", "calibration.ignore_cost=true", "report.ranking_samples=0"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    save_inputs(tmp_path)
    onnx.save(squashing(weights=fitted_weights(0)), tmp_path / "model.onnx")
    (tmp_path / "squash.onnxtxt").write_text(documented("docs/plugins.md", "<ir_version"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("narrowgauge.commands.export.bring_up_to_date", lambda *stages: None)
    monkeypatch.setattr("narrowgauge.commands.score.bring_up_to_date", lambda *stages: None)
    return tmp_path


def on_device(project, python, backend):
    device = {"host": "orin", "python": str(python), "folder": str(project.parent / "there")}
    change(project, use={"device": "ssh", "backend": backend}, device=device)


def test_a_missing_library_is_refused_before_anything_runs(folder):
    for key in ("backend.plugins", "model.stand_ins"):
        said = narrowgauge("init", "project", *SETTINGS, f"{key}=[lib.so]", status=1)
        assert key in said
        assert "lib.so" in said
    narrowgauge("init", "project", *SETTINGS)
    change(folder / "project", backend={"plugins": ["/opt/absent.so"]})
    assert "/opt/absent.so is no file here" in failed_repro(folder / "project")
    assert not (folder / "project/artifacts/imported").exists()


def test_tensorrts_library_is_sent_loaded_and_exported(folder, sent, monkeypatch):
    library = compiled(folder / "libsquash.so", "TENSORRT")
    command = documented("docs/plugins.md", "narrowgauge init").strip()
    shell(" ".join([command, *(f"'{each}'" for each in (*SETTINGS, *LEAN))]), cwd=folder)
    monkeypatch.chdir(project := folder / "project")
    on_device(project, python_with_gpu(folder / "site"), "auto")
    repro(project)
    first = summary(project)["int8"]
    assert "on Orin" in first["runtime"]
    assert first["int8_share"] > 90
    assert plugin_of(project / "artifacts/onnx/int8.onnx").domain == "vendor"

    narrowgauge("export", out := folder / "out", "--force")
    assert trtexec_calls(out)["int8"]["staticPlugins"] == "plugins/libsquash.so"
    readme = (out / "README.md").read_text()
    assert '--backend-config=tensorrt,plugins="$PWD"/plugins/libsquash.so\n' in readme
    assert '    LD_PRELOAD="$PWD"/plugins/libsquash.so deepstream-app' in readme
    with monkeypatch.context() as patch:
        install_programs(folder / "programs", patch)
        run("python3", "check.py", "int8", "--save", "measured.zip", cwd=out)
        run("python3", "infer.py", "int8.engine", folder / "data/evaluation0.png", cwd=out)
    assert not run_script(out, "infer.py", "int8.onnx", folder / "data/evaluation0.png")

    compiled(library, "TENSORRT", 2)
    rerun = repro(project)
    assert {"build@int8", "evaluate@int8", "measure"} <= rerun
    assert not rerun & {"import_model", "calibrate", "quantize"}
    assert summary(project)["int8"]["runtime"] != first["runtime"]
    assert "backend.plugins was" in narrowgauge("attach", out / "measured.zip", status=1)

    change(project, backend={"plugins": []})
    assert "'squash' uses vendor.Squash, a plugin that" in failed_repro(project, "build@int8")


def test_a_library_that_only_the_device_has(folder, sent):
    """The device's Python starts in another tree, as far as this one path goes."""
    there = compiled(folder / "libsquash.so", "TENSORRT")
    # Its own working folder is the one absolute path that differs between two local processes.
    setup = f"import os; os.chdir('{folder}/data')"
    python = python_with_gpu(folder / "site", setup=setup)
    device = ["device=ssh", "device.host=orin", f"device.python={python}"]
    settings = [*device, f"device.folder={folder}/there", "backend.plugins=[/proc/self/cwd/lib.so]"]
    assert "On orin: backend.plugins:" in narrowgauge("doctor", *settings, status=1)
    (folder / "data/lib.so").write_text("for another processor")
    assert "cannot load a library" in narrowgauge("doctor", *settings, status=1)
    shutil.copy(there, folder / "data/lib.so")
    assert "with plugins" in narrowgauge("doctor", *settings)


def test_an_operator_library_runs_here_on_a_device_and_in_an_export(folder, sent, monkeypatch):
    library = compiled(folder / "libops.so", "ONNX_RUNTIME")
    narrowgauge("init", "project", *SETTINGS, *LEAN, "model.stand_ins=[libops.so]")
    monkeypatch.chdir(project := folder / "project")
    on_device(project, bare_python("jetpack5"), "onnxruntime")
    repro(project)
    int8 = summary(project)["int8"]
    assert int8["runtime"].startswith("onnxruntime 1.16")
    assert 0 < int8["kl"] < 1e-3
    scored = narrowgauge("score", folder / "model.onnx")
    assert json.loads(scored[scored.index("{") :])["kl"] == pytest.approx(0, abs=1e-6)

    narrowgauge("export", out := folder / "out", "--force")
    check = [bare_python("jetpack5"), "check.py", "int8", "--runtime", "onnxruntime"]
    assert "int8.onnx: pass" in run(*check, cwd=out)
    (out / "stand_ins/libops.so").unlink()
    assert subprocess.run(check, cwd=out, capture_output=True).returncode == 2

    compiled(library, "ONNX_RUNTIME", 2)
    assert {"import_model", "calibrate"} <= repro(project, "calibrate")
