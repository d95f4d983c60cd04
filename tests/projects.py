"""A small project of a user's own, for the tests that go through real DVC."""

import io
import json
import os
import shlex
import subprocess
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path

import dvc.dvcfile
import dvc.stage.run
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.utils.serialize import parse_yaml
from helpers import RESIDUAL, onnx_proto, pixels, residual_weights, run, save_image, stages_run
from omegaconf import OmegaConf
from typer.testing import CliRunner

from narrowgauge import run_stage
from narrowgauge.cli import app

SETTINGS = [
    "model=onnx",
    "model.path=model.onnx",
    "dataset=images",
    "dataset.calibration=data/calibration.txt",
    "dataset.evaluation=data/evaluation.txt",
    "preprocess=inception",
    "calibration=mse",
    "backend=onnxruntime",
    "decode.samples_per_file=4",
]


# An image of each class is its colour, with some noise.
COLOURS = 200 * np.vstack([np.eye(3), 1 - np.eye(3)]).astype(np.uint8)


def fitted_weights(seed):
    """Random ones, with a head that picks the class whose colour gives the nearest features."""
    weights = residual_weights(seed)
    no_head = {**weights, "w3": np.eye(8, dtype="f4"), "b3": np.zeros(8, "f4")}
    features = onnx_proto(RESIDUAL.replace("[N,6]", "[N,8]"), **no_head).SerializeToString()
    images = np.float32((COLOURS + 28) / 127.5 - 1)[..., None, None] * np.ones((8, 8), "f4")
    (centres,) = onnxruntime.InferenceSession(features).run(None, {"x": images})
    return {**weights, "w3": centres / 4, "b3": -np.square(centres).sum(axis=1) / 8}


def save_model(folder, seed=0):
    (folder / "weights.data").unlink(missing_ok=True)
    proto = onnx_proto(RESIDUAL, **fitted_weights(seed))
    external = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    onnx.save(proto, folder / "model.onnx", **external)


def save_inputs(folder):
    for seed, split in enumerate(("calibration", "evaluation")):
        for row in range(10):
            image = COLOURS[row % 6] + pixels(9, 9, 3, seed=10 * seed + row) % 56
            save_image(folder / f"data/{split}{row}.png", image)
        lines = "".join(f"{split}{row}.png,{row % 6}\n" for row in range(10))
        (folder / f"data/{split}.txt").write_text(lines)
    save_model(folder)


def new_project(folder):
    """The data and the model lie beside the project, outside its repository."""
    save_inputs(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        narrowgauge("init", "project", *SETTINGS)
    return folder / "project"


def give_stages_a_gpu(tmp_path, monkeypatch):
    """The doubles of classic TensorRT and of a GPU, which CUDA_VISIBLE_DEVICES names."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'dvc' not in ' '.join(sys.orig_argv):\n"
        "    import doubles\n"
        "    gpu = doubles.Gpu(os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "    sys.modules.update(doubles.modules(gpu, '10.16.1', 'cuda-bindings'))\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}{os.pathsep}{Path(__file__).parent}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "Double")


def repro_in_processes(project, *targets):
    """The stages that a real `dvc repro` ran, for what a new interpreter alone can show."""
    return stages_run(run("dvc", "repro", *targets, cwd=project))


@contextmanager
def _modify_yaml_quickly(path, fs=None):
    """DVC keeps the style of dvc.lock as it rewrites it, which is a third of a small run's time."""
    content = yaml.load(Path(path).read_text(), yaml.CSafeLoader) if Path(path).exists() else {}
    yield content
    plain = json.loads(json.dumps(content))
    Path(path).write_text(yaml.dump(plain, Dumper=yaml.CSafeDumper, sort_keys=False))


def parse_yaml_quickly(text, path, typ="safe"):
    """DVC's own parser is pure Python, and takes a fifth of a small run's time on dvc.lock."""
    if typ == "safe" and Path(path).name in ("dvc.lock", "dvc.yaml"):
        return yaml.load(text, yaml.CSafeLoader) or {}
    return parse_yaml(text, path, typ)


@contextmanager
def dvc_in_this_process(project):
    run_in_shell = dvc.stage.run._run

    def run_here(executable, command, **options):
        words = shlex.split(command)
        if words[0] == "python" and words[1].startswith("stages/"):
            run_stage(Path(words[1]).stem, *words[2:])
        else:
            run_in_shell(executable, command, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        patch.setattr(dvc.stage.run, "_run", run_here)
        patch.setattr(dvc.dvcfile, "modify_yaml", _modify_yaml_quickly)
        patch.setattr("dvc.rwlock.rwlock", lambda *_: nullcontext())  # there is no other process
        with Repo() as repository:
            yield repository


def repro(project, *targets, **options):
    """The stages that DVC ran or restored. It decides as ever, but no stage starts a Python."""
    with dvc_in_this_process(project) as repository:
        stages = repository.reproduce(targets or ["dvc.yaml"], **options)
    return {stage.name for stage in stages} - {"configure"}


def failed_repro(project, *targets, **options):
    """What a run that must fail says."""
    said = io.StringIO()
    with redirect_stdout(said), redirect_stderr(said), pytest.raises(SystemExit):
        repro(project, *targets, **options)
    return said.getvalue()


def change(project, **settings):
    params = OmegaConf.merge(OmegaConf.load(project / "params.yaml"), settings)
    OmegaConf.save(params, project / "params.yaml")


def summary(project):
    return json.loads((project / "metrics/summary.json").read_text())


def commit(project):
    run("git", "add", "--all", cwd=project)
    run("git", "commit", "--message", "Run", cwd=project)


def _repro_here(command, *targets, shown_in):
    assert command == "repro"
    try:
        repro(Path.cwd(), *targets)
    except (SystemExit, DvcException):
        return subprocess.CompletedProcess(command, 1)
    return subprocess.CompletedProcess(command, 0)


def narrowgauge(*arguments, status=0):
    """The command, in this process. So are the stages that `export` and `attach` renew."""
    with pytest.MonkeyPatch.context() as patch:
        if arguments[:1] in (("export",), ("attach",)):
            patch.setattr("narrowgauge.commands.current.dvc", _repro_here)
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result.output


def project_of(folder, model, *settings):
    """A project in `folder`, for this ONNX proto, with paths that start from `folder`."""
    onnx.save(model, folder / "model.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        quick = ["calibration=mse", "backend=onnxruntime"]
        narrowgauge("init", "project", "model=onnx", "model.path=model.onnx", *quick, *settings)
    return folder / "project"
