import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from helpers import RESIDUAL, noise, onnx_proto, outputs_for, refused, residual_weights, run, sha256
from hypothesis import given
from hypothesis import strategies as st
from projects import narrowgauge

from narrowgauge import NarrowgaugeError, read_wts, write_wts
from narrowgauge.commands.sweep.executors import Executor
from narrowgauge.common.graphs import constant
from narrowgauge.configuration.compose import compose
from narrowgauge.configuration.conf_folder import packaged_conf
from narrowgauge.configuration.overrides import apply_overrides
from narrowgauge.configuration.params import read_params
from narrowgauge.models.onnx_file import OnnxFile
from narrowgauge.models.timm_model import Timm, recipe_from


@given(
    st.dictionaries(st.text("ab.0é", min_size=1), st.lists(st.floats(width=32, allow_nan=False)))
)
def test_wts_is_read_back_as_written(tmp_path, entries):
    write_wts(tmp_path / "w.wts", entries)
    assert {
        name: values.tolist() for name, values in read_wts(tmp_path / "w.wts").items()
    } == entries


def test_wts_as_other_writers_save_it(tmp_path):
    (tmp_path / "w.wts").write_bytes(b"\xef\xbb\xbf2\r\n\r\na 2  3F800000  0 \r\nb\t1 c0000000")
    assert {k: v.tolist() for k, v in read_wts(tmp_path / "w.wts").items()} == {
        "a": [1, 0],
        "b": [-2],
    }
    write_wts(tmp_path / "w.wts", {"a": np.array([[1, 0]])})
    assert (tmp_path / "w.wts").read_text() == "1\na 2 3f800000 00000000\n"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("2\na 1 0", ["has 1 entries", "'2'"]),
        ("1\na 3 0 0", ["line 2", "a promises 3 values and has 2"]),
        ("1\na 1 1.5", ["line 2", "hex"]),
        ("2\na 1 0\na 1 0", ["line 3", "new name"]),
    ],
)
def test_a_damaged_wts_names_the_entry(tmp_path, text, parts):
    (tmp_path / "w.wts").write_text(text)
    with refused("w.wts", *parts):
        read_wts(tmp_path / "w.wts")


@given(st.text("012af \n", max_size=24))
def test_wts_raises_only_our_error(tmp_path, text):
    (tmp_path / "w.wts").write_text("1\n" + text)
    with suppress(NarrowgaugeError):
        assert len(read_wts(tmp_path / "w.wts")) == 1


def test_wts_replaces_weights_by_name(tmp_path):
    onnx.save(onnx_proto(RESIDUAL, **residual_weights()), tmp_path / "m.onnx")
    source = OnnxFile(str(tmp_path / "m.onnx"), weights=str(tmp_path / "w.wts"))
    write_wts(source.weights, {"w3": noise(6, 8, seed=9), "bn.num_batches_tracked": 1})
    assert np.array_equal(
        constant(source.load(tmp_path).graph.initializers["w3"]), noise(6, 8, seed=9)
    )
    for entries, parts in (({"w3": noise(21)}, ["w3 has 21", "has 48"]), ({"w9": 1}, ["named w9"])):
        write_wts(source.weights, entries)
        with refused(*parts):
            source.load(tmp_path)


def test_the_real_lenet_gives_its_known_output(real_data, tmp_path):
    shapes = {
        "conv1": (6, 1, 5, 5),
        "conv2": (16, 6, 5, 5),
        "fc1": (120, 400),
        "fc2": (84, 120),
        "fc3": (10, 84),
    }
    text = """g (float[N,1,32,32] x) => (float[N,10] y) {
        a = Conv(x, conv1_weight, conv1_bias)  b = Relu(a)  c = POOL(b)
        d = Conv(c, conv2_weight, conv2_bias)  e = Relu(d)  f = POOL(e)  g = Flatten(f)
        h = Gemm<transB=1>(g, fc1_weight, fc1_bias)  i = Relu(h)
        j = Gemm<transB=1>(i, fc2_weight, fc2_bias)  k = Relu(j)
        l = Gemm<transB=1>(k, fc3_weight, fc3_bias)  y = Softmax(l) }"""
    zeros = {f"{name}.weight": np.zeros(shape, "f4") for name, shape in shapes.items()}
    zeros |= {f"{name}.bias": np.zeros(shape[0], "f4") for name, shape in shapes.items()}
    proto = onnx_proto(
        text.replace("POOL", "AveragePool<kernel_shape=[2,2], strides=[2,2]>"), **zeros
    )
    for node in proto.graph.node:
        node.input[:] = [name.replace("_", ".") for name in node.input]
    onnx.save(proto, tmp_path / "m.onnx")
    model = OnnxFile(str(tmp_path / "m.onnx"), weights=str(real_data / "wts/lenet5.wts")).load(
        tmp_path
    )
    found = outputs_for(model, np.ones((1, 1, 32, 32), np.float32))["y"][0]
    np.testing.assert_allclose(found[:4], [0.09496, 0.09985, 0.11007, 0.09750], atol=1e-5)


def exported_by_ultralytics():
    proto = onnx_proto(RESIDUAL, **residual_weights())
    metadata = {"stride": "1", "names": "{0: 'a'}", "task": "classify", "imgsz": "[8, 8]"}
    onnx.helper.set_model_props(proto, metadata)
    return proto.SerializeToString()


def test_a_hub_file_at_a_pinned_revision(tmp_path, server, monkeypatch):
    with refused("40 hex digits"):
        OnnxFile("hf://owner/model@main/m.onnx")
    commit, content = "ab" * 20, exported_by_ultralytics()
    server.files[f"/owner/model/resolve/{commit}/onnx/m.onnx"] = content
    server.headers |= {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
    settings = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path / "hub"}
    for name, value in {**settings, "HF_HUB_DISABLE_TELEMETRY": 1}.items():
        monkeypatch.setenv(name, str(value))
    # In a process of its own, since the hub's client reads those variables as it is imported.
    script = (
        "import pathlib, sys, narrowgauge.targets as targets\n"
        "source = targets.OnnxFile(sys.argv[1])\n"
        "print(source.recipe())\n"
        "source.fetch(pathlib.Path())"
    )
    said = run(sys.executable, "-c", script, f"hf://owner/model@{commit}/onnx/m.onnx", cwd=tmp_path)
    assert "('ultralytics_classify', {'size': [8, 8]})" in said
    assert (tmp_path / "model.onnx").read_bytes() == content


def test_a_model_at_a_url_chooses_its_recipe_unless_the_project_does(server, tmp_path):
    server.files["/m"] = content = exported_by_ultralytics()
    conf = packaged_conf()
    settings = ["model=onnx", f"model.path={server.url}/m", f"model.checksum={sha256(content)}"]

    def recipe(name):
        base = read_params(conf.parent / "params.yaml")
        params = apply_overrides(conf, base, [*settings, f"preprocess={name}"])
        return compose(conf, params, Path()).choices["preprocess"]

    narrowgauge("init", tmp_path / "project", *settings)
    assert server.requests == []
    assert (recipe("plain"), server.requests) == ("plain", [])
    assert (recipe("auto"), server.requests) == ("ultralytics_classify", ["/m"])


def test_a_missing_extra_is_named(monkeypatch):
    for name in ("huggingface_hub", "submitit"):
        monkeypatch.setitem(sys.modules, name, None)
    with refused("pip install 'narrowgauge[hub]'"):
        OnnxFile(f"hf://owner/model@{'ab' * 20}/m.onnx").recipe()
    with refused("pip install 'narrowgauge[slurm]'"):
        Executor("slurm")
    assert not Executor("here").through_remote


def test_timms_configuration_becomes_a_recipe(monkeypatch):
    config = SimpleNamespace(
        input_size=(3, 8, 9), interpolation="bilinear", mean=(0.5,) * 3, std=(1,) * 3
    )
    recipe = recipe_from(SimpleNamespace(**vars(config), crop_mode="center", crop_pct=0.95))
    assert (recipe["size"], recipe["crop_fraction"], recipe["resize"]) == (
        [8, 9],
        0.95,
        "centre_crop",
    )
    with refused("border", "preprocess=NAME"):
        recipe_from(SimpleNamespace(**vars(config), crop_mode="border", crop_pct=1))
    monkeypatch.setitem(sys.modules, "timm", None)
    with refused("pip install 'narrowgauge[timm]'"):
        Timm("resnet18").recipe()


@pytest.mark.torch
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_a_timm_model_matches_timms_own_pipeline(real_data, tmp_path, name):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from PIL import Image

    paths = sorted((real_data / "imagenet/calibration").iterdir())[:16]
    (tmp_path / "list.txt").write_text("".join(f"{path}\n" for path in paths))
    data = ("dataset=images", "dataset.calibration=list.txt", "dataset.evaluation=list.txt")
    run(
        "narrowgauge",
        "init",
        "project",
        "model=timm",
        f"model.name={name}",
        "backend=onnxruntime",
        *data,
        cwd=tmp_path,
    )
    run("dvc", "repro", "evaluate@fp32", cwd=tmp_path / "project")
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(
            torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
        )
    found = np.load(tmp_path / "project/artifacts/predictions/fp32.npz")["scores"]
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-3)
