import gzip
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import (
    RESIDUAL,
    batch_bytes,
    idx_bytes,
    onnx_proto,
    pixels,
    residual_weights,
    run,
    sha256,
)
from PIL import Image
from projects import commit, narrowgauge, repro

from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.configuration.params import read_params
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.recipe import Recipe


def test_init_makes_typed_paths_start_from_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_proto(RESIDUAL, **residual_weights()), "my model.onnx")
    narrowgauge("init", "work/one", "model=onnx", "model.path=my model.onnx")
    assert read_params(tmp_path / "work/one/params.yaml")["model"]["path"] == "../../my model.onnx"
    assert run("git", "status", "--porcelain", cwd="work/one") == ""


@pytest.mark.parametrize(
    ("settings", "expected"), [([], "tensorrt"), (["tuned_for=tensorrt_rtx"], "tensorrt_rtx")]
)
def test_init_writes_tuned_for_and_says_so(tmp_path, settings, expected):
    assert f"tuned_for={expected}: " in narrowgauge("init", tmp_path / "project", *settings)
    assert read_params(tmp_path / "project/params.yaml")["tuned_for"] == expected


def test_init_commits_without_a_git_identity(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    narrowgauge("init", tmp_path / "project")
    assert "dvc.yaml" in run("git", "ls-tree", "HEAD", cwd=tmp_path / "project")


@pytest.mark.parametrize(
    "settings",
    [["model=onnx", "model.path=absent.onnx"], ["calibration=best"], ["samples"], ["tuned_for=x"]],
)
def test_a_refused_init_leaves_nothing(tmp_path, settings):
    assert narrowgauge("init", tmp_path / "project", *settings, status=1).startswith("error: ")
    assert not list(tmp_path.iterdir())


def test_init_keeps_what_a_folder_holds(tmp_path):
    run("git", "init", cwd=tmp_path)
    (tmp_path / ".gitignore").write_text("mine")
    assert "commit its new files" in narrowgauge("init", tmp_path)
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n/")
    assert "params.yaml" in narrowgauge("init", tmp_path, status=1)


def test_init_commits_nothing_that_a_folder_held(tmp_path):
    held = {".gitignore": b"caf\xe9\n", ".github/workflows/mine.yml": b"", "notes.txt": b""}
    (tmp_path / ".github/workflows").mkdir(parents=True)
    for name, content in held.items():
        (tmp_path / name).write_bytes(content)
    narrowgauge("init", tmp_path)
    assert set(run("git", "ls-files", "--others", cwd=tmp_path).split()) == held.keys()
    assert (tmp_path / ".gitignore").read_bytes().startswith(held[".gitignore"])


def test_an_init_that_fails_leaves_a_folder_as_it_was(tmp_path, monkeypatch):
    (tmp_path / ".gitignore").write_text("mine")
    monkeypatch.setenv("GIT_AUTHOR_DATE", "no date")
    assert "git commit failed" in narrowgauge("init", tmp_path, status=1)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {".gitignore": "mine"}


def test_init_does_not_write_through_a_link(tmp_path):
    (tmp_path / "params.yaml").symlink_to("elsewhere.yaml")
    assert "params.yaml already" in narrowgauge("init", tmp_path, status=1)


TOKEN = "MadeUpToken654321"


def init_with_a_url(folder, url, content=b""):
    settings = [f"model.path={url}", f"model.checksum={sha256(content)}", "preprocess=mnist"]
    return narrowgauge("init", folder, "model=onnx", *settings)


def files_with_the_token():
    assert TOKEN not in run("git", "log", "--all", "--patch")
    return [p.name for p in Path().rglob("*") if p.is_file() and TOKEN.encode() in p.read_bytes()]


def test_a_typed_credential_works_and_stays_out_of_git(tmp_path, server, monkeypatch):
    model = onnx_proto(RESIDUAL, **residual_weights()).SerializeToString()
    server.files[f"/m.onnx?token={TOKEN}"] = model
    said = init_with_a_url(tmp_path / "p", f"{server.url}/m.onnx?token={TOKEN}", model)
    assert TOKEN not in said
    monkeypatch.chdir(tmp_path / "p")
    assert read_params(Path("params.yaml"))["model"]["path"] == f"{server.url}/m.onnx"
    assert repro(Path(), "fetch_model") == {"fetch_model"}
    assert f"/m.onnx?token={TOKEN}" in server.requests
    commit(Path())
    assert files_with_the_token() == ["credentials.local.yaml"]
    assert Path("credentials.local.yaml").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_an_experiment_does_not_commit_the_variables_that_dvc_fills_in(tmp_path, monkeypatch):
    monkeypatch.setenv("T", TOKEN)
    init_with_a_url(tmp_path, "http://127.0.0.1/m.onnx?token=${oc.env:T}")
    monkeypatch.chdir(tmp_path)
    assert files_with_the_token() == []
    said = run("dvc", "exp", "run", "-S", "calibration.samples=8", "configure", status=255)
    assert "would commit a credential" in said
    assert files_with_the_token() == ["params.yaml"]


@pytest.mark.parametrize("kind", ["png", "bmp", "tga"])
@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_inspect_writes_back_the_picture_that_was_decoded(tmp_path, kind, layout):
    image = pixels(5, 7, 3)
    recipe = Recipe(mean=(0.1, 0.5, 0.9), std=(0.2, 0.3, 0.4), channels="bgr")
    samples = SampleSet([Sample("a", image.copy, 4)])
    decode(samples, recipe, ModelInputs.of(ModelInput(3, 5, 7, layout)), tmp_path / "set")
    output = narrowgauge(
        "inspect", tmp_path / "set/batch0.batch", "--save", tmp_path, "--format", kind
    )
    assert f"({layout.upper()})" in output
    with Image.open(tmp_path / f"batch0_0_label4.{kind}") as saved:
        assert saved.format == kind.upper()
        assert np.array_equal(saved, image)


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        (
            "b.batch",
            batch_bytes(np.arange(8.0).reshape(2, 1, 2, 2)),
            ["1x2x2", "0 to 7", "unknown"],
        ),
        ("images", gzip.compress(idx_bytes(pixels(3, 4, 5))), ["IDX images", "4x5"]),
        ("labels", idx_bytes(np.uint8([1, 9, 9])), ["2 different, from 1 to 9"]),
        ("a.BIN", bytes(3073 * 2), ["CIFAR-10\n"]),
        ("a.bin", bytes([1, 77]) + bytes(3072), ["CIFAR-100", "77"]),
        ("m.onnx", onnx_proto(RESIDUAL).SerializeToString(), ["?x3x8x8", "2 Conv"]),
        ("table", b"TRT-8600-MinMaxCalibration\na: 3f000000\nb: 7f800000\n", ["0.5 to 0.5", "  b"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_inspect_describes(tmp_path, name, content, parts):
    (tmp_path / name).write_bytes(content)
    output = narrowgauge("inspect", tmp_path / name)
    assert all(part in output for part in parts), output


def test_inspect_refuses_in_one_line(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for path in (tmp_path / "notes.txt", tmp_path / "absent", tmp_path):
        assert narrowgauge("inspect", path, status=1).count("\n") == 1


def test_inspect_prints_the_layer_table(tmp_path):
    def rows(*arguments):
        return [line.split() for line in narrowgauge("inspect", *arguments).splitlines()]

    layers = "[conv]\nfilters=4\nsize=3\nbatch_normalize=1\n[max]\nstride=2\n[conn]\noutput=2\n"
    (tmp_path / "m.cfg").write_text("[net]\nwidth=6\nheight=6\nchannels=1\n" + layers)
    expected = [
        ["0", "convolutional", "1x6x6", "4x4x4", "0", "52", "576"],
        ["1", "maxpool", "4x4x4", "4x2x2", "52", "0", "0"],
        ["2", "connected", "4x2x2", "2x1x1", "52", "34", "32"],
        ["total", "86", "608"],
    ]
    (tmp_path / "m.weights").write_bytes(bytes(16 + 4 * 86))
    (tmp_path / "other.weights").write_bytes(bytes(16 + 4 * 86))
    assert rows(tmp_path / "m.cfg")[-4:] == rows(tmp_path / "m.weights")[-4:] == expected
    assert rows(tmp_path / "other.weights", "--cfg", tmp_path / "m.cfg")[-4:] == expected
    assert ["weights", "86"] in rows(tmp_path / "other.weights")
    (tmp_path / "w.wts").write_text("2\na 2 0 0\nb 1 0\n")
    assert rows(tmp_path / "w.wts")[-2] == ["1", "b", "?", "?", "2", "1", "?"]
    onnx.save(onnx_proto(RESIDUAL, **residual_weights()), tmp_path / "m.onnx")
    assert ["2", "Conv", "body", "1x8x8x8", "1x8x8x8", "224", "584", "36,864"] in rows(
        tmp_path / "m.onnx"
    )


def test_help_imports_nothing_heavy():
    script = (
        "import sys\n"
        "from narrowgauge.cli import app\n"
        "app(['--help'], standalone_mode=False)\n"
        "sys.exit(bool({'numpy', 'dvc', 'hydra', 'pydantic'} & sys.modules.keys()))"
    )
    assert "sweep" in run(sys.executable, "-c", script)
