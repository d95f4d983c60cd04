import importlib
import json
import runpy
import shutil
import sys
from types import SimpleNamespace
from typing import get_args, get_type_hints

import numpy as np
import onnx
import pytest
from exporting import exported
from helpers import ROOT, noise, onnx_proto, outputs_for, pixels, refused, run, save_image
from projects import change, narrowgauge, project_of, repro
from ssh_server import bare_python
from target import (
    build_engines,
    nvinfer_settings,
    operators,
    run_script,
    triton_config,
    trtexec_calls,
)

from narrowgauge.common.graphs import load_graph
from narrowgauge.common.model_input import ModelInput
from narrowgauge.configuration.conf_folder import composed_by_hydra
from narrowgauge.configuration.schema import instantiate
from narrowgauge.data import resize
from narrowgauge.data.files.images import load_image
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment.version import TensorRTVersion
from narrowgauge.quantize.cache import read_cache

RECIPES = sorted((ROOT / "conf/preprocess").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _stages_run_here(monkeypatch):
    """The tests in tests/pipeline show that `export` brings them up to date itself."""
    monkeypatch.setattr("narrowgauge.commands.export.bring_up_to_date", lambda *stages: None)


@pytest.mark.parametrize(
    ("typed", "number"),
    [
        ("8.5.2", 8502),
        ("8.6", 8600),
        ("8.6.2", 8602),
        ("10", 100300),
        ("10.3.0.30", 100300),
        (" 10.10", 101000),
    ],
)
def test_the_caches_header(typed, number):
    """Real caches start with TRT-8600, and 10.10's with TRT-101000; see test_cache.py."""
    assert TensorRTVersion.parse(typed).cache_header == f"TRT-{number}-EntropyCalibration2"


@pytest.mark.parametrize("typed", ["", "8", "8.4", "8.61", "9.3", "12", "10.", "latest", "100"])
def test_another_version_is_refused(typed):
    with refused("--tensorrt", "8.6, 10 or 11"):
        TensorRTVersion.parse(typed)


@pytest.mark.parametrize("version", ["8.6", "10", "11"])
def test_each_version_gets_its_own_flags_and_every_build_setting(project, version):
    settings = {"workspace_mib": 512, "optimisation_level": 5, "version_compatible": True}
    settings |= {"hardware_compatibility": "ampere_plus", "min_batch": 2, "max_batch": 9}
    change(project, use={"backend": "auto"}, backend=settings)
    out = exported(project, "--tensorrt", version)
    calls = trtexec_calls(out, version)
    assert [name for name in calls if "." not in name] == ["fp32", "fp16", "int8", "deepstream"]
    wanted = {"memPoolSize": "workspace:512", "builderOptimizationLevel": "5", "noTF32": ""}
    wanted |= {"versionCompatible": "", "hardwareCompatibilityLevel": "ampere+"}
    wanted |= {"minShapes": "x:2x3x8x8", "optShapes": "x:8x3x8x8", "maxShapes": "x:9x3x8x8"}
    for name, flags in calls.items():
        missing = dict(wanted.items() - flags.items())
        assert missing == ({"versionCompatible": ""} if name.startswith("deepstream") else {})
        is_weak = version == "8.6" or (version == "10" and name.endswith(".fp32_scales"))
        assert ("stronglyTyped" in flags) != is_weak
    keys = nvinfer_settings((out / "nvinfer.txt").read_text())["property"]
    assert (keys["model-engine-file"], keys["batch-size"]) == ("deepstream.engine", "2")
    assert "[streammux]\nbatch-size=2\n" in (out / "deepstream_app.txt").read_text()
    assert (out / "calibration.cache").exists() == (version != "11")
    assert ("--int8 --fp16 --calib" in (out / "README.md").read_text()) == (version != "11")
    config, tensors = triton_config(out / "triton/model/config.pbtxt")
    assert (config.max_batch_size, tensors["x"][1]) == (0, [-1, 3, 8, 8])  # it may send 1


def test_version_8_6_gets_the_same_integers_in_an_opset_that_it_reads(project):
    """Its parser knows opsets up to 17 (operators/README.md of Deep-Learning-Accelerator-SW)."""
    out = exported(project, "--tensorrt", "8.6.2")
    calls = trtexec_calls(out, "8.6")
    assert ("fp16" in calls["fp16"], "fp16" in calls["fp32"]) == (True, False)
    assert {"int8", "fp16"} <= set(calls["int8"])
    assert read_cache(out / "calibration.cache").header.startswith("TRT-8602-")
    ours, measured = (load_graph(each / "int8.onnx") for each in (out, project / "artifacts/onnx"))
    assert (ours.opset_imports[""], measured.opset_imports[""]) == (17, 19)

    def parameters(model):
        pairs = (node for node in model.graph if node.op_type == "DequantizeLinear")
        constants = (v.const_value for node in pairs for v in node.inputs if v.const_value)
        return [each.numpy().tolist() for each in constants]

    assert parameters(ours) == parameters(measured) != []
    first, second = (outputs_for(each, noise(4, 3, 8, 8))["y"] for each in (ours, measured))
    np.testing.assert_allclose(first, second, atol=0.02 * abs(second).max())


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({}, ["--precision=fp8"], "fp8 among `precisions`"),
        ({"tuned_for": "dla"}, ["--tensorrt=11"], "10.7"),
        ({"backend": {"hardware_compatibility": "same_compute_capability"}}, [], "10.9"),
        ({"backend": {"version_compatible": True}}, ["--tensorrt=8.5"], "8.6 or later"),
    ],
)
def test_what_a_version_lacks_is_refused_and_nothing_is_written(project, settings, options, words):
    change(project, use={"backend": "auto"}, **settings)
    assert words in narrowgauge("export", "../out", *options, status=1)
    assert list(project.parent.glob("*out*")) == []


@pytest.mark.parametrize(
    ("failing", "built", "status"),
    [
        ("nothing", {"fp32": "fp32", "fp16": "fp16", "int8": "int8"}, 0),
        ("int8.onnx", {"fp32": "fp32", "fp16": "fp16", "int8": "int8.fp32_scales"}, 0),
        ("fp32.onnx", {"fp16": "fp16", "int8": "int8"}, 1),
        ("int8*", {"fp32": "fp32", "fp16": "fp16"}, 1),
    ],
)
def test_a_failed_build_gets_a_second_try_and_stops_no_other(project, failing, built, status):
    out = exported(project)
    # As the real one may, this leaves a file behind even if it fails.
    (project / "trtexec").write_text(
        '#!/bin/sh\nfor a; do case $a in --saveEngine=*) echo "${1#*=}" > "${a#*=}";; esac; done\n'
        f'case "${{1#*=}}" in {failing}) exit 1;; esac\n'
    )
    (project / "trtexec").chmod(0o755)
    plan = out / "triton/model/1/model.plan"
    plan.write_text("of an earlier run")
    said = run("sh", "-c", f'PATH="{project}:$PATH" sh {out}/trtexec.sh', status=status)
    assert ("did not build" in said) == bool(status)
    engines = {path.stem: path.read_text() for path in out.glob("*.engine")}
    assert engines == {name: f"{graph}.onnx\n" for name, graph in built.items()}
    notes = {path.name: path.read_text().split()[1] for path in out.glob("*.sha256")}
    assert notes == {f"{name}.engine.sha256": f"{graph}.onnx" for name, graph in built.items()}
    assert (plan.read_text() if plan.exists() else None) == engines.get("int8")


def test_a_graph_that_failed_the_gate_is_exported_only_by_force(project):
    assert "lets fp16 and int8 through" in (exported(project) / "README.md").read_text()
    change(project, compare={"inconclusive": "fail"})  # as ten samples are
    for stage in ("configure", "report"):
        repro(project, stage)
        said = narrowgauge("export", "../refused", status=1)
        assert said.startswith("error: int8.onnx FAILED the project's gate. INT8's")
    assert not (project.parent / "refused").exists()
    for option, first in (("--force", "int8"), ("--precision=fp32", "fp16")):
        readme = (exported(project, option) / "README.md").read_text()
        assert readme.startswith(f"**{first}.onnx FAILED")
    change(project, use={"calibration": "max"})
    repro(project, "quantize")
    readme = (exported(project) / "README.md").read_text()
    assert readme.startswith("**The accuracy of these graphs has not been measured")


def test_a_link_is_followed_and_a_file_saved_meanwhile_stays(project, monkeypatch):
    real = project.parent / "real"
    real.mkdir()
    (project / "link").symlink_to(real)
    monkeypatch.setattr(
        "narrowgauge.commands.export.bring_up_to_date",
        lambda *stages: (real / "notes.txt").write_text("mine"),
    )
    narrowgauge("export", "link")
    assert (real / "notes.txt").read_text() == "mine"
    assert (real / "int8.onnx").is_file()


def test_with_evaluation_needs_an_evaluation_set(project):
    change(project, dataset={"evaluation": None})
    repro(project, "quantize", "decode@evaluation")
    assert "dataset.evaluation" in narrowgauge("export", "../out", "--with-evaluation", status=1)
    assert not (project.parent / "out").exists()
    assert run_script(exported(project), "check.py", "--runtime", "onnxruntime") == 0


def test_tritons_repository(project):
    out = exported(project)
    config, tensors = triton_config(out / "triton/model/config.pbtxt")
    assert (config.platform, config.max_batch_size) == ("tensorrt_plan", 32)
    assert tensors == {"x": ("TYPE_FP32", [3, 8, 8]), "y": ("TYPE_FP32", [6])}
    assert config.HasField("dynamic_batching")
    assert len((out / "triton/model" / config.output[0].label_filename).read_text().split()) == 6
    assert "cp int8.engine triton/model/1/model.plan" in (out / "trtexec.sh").read_text()


def shipped_recipe(name):
    settings = composed_by_hydra(ROOT / "conf", {"preprocess": name})["preprocess"]
    return {key: value for key, value in settings.items() if value != "???"}


@pytest.fixture
def infer(monkeypatch):
    for module in ("", ".errors", ".machine", ".readings.detections", ".readings.reading"):
        own = importlib.import_module(f"narrowgauge.runner{module}")
        monkeypatch.setitem(sys.modules, f"narrowgauge_runner{module}", own)
    monkeypatch.setitem(sys.modules, "resize", resize)
    return SimpleNamespace(**runpy.run_path(ROOT / "src/narrowgauge/deployment/target/infer.py"))


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_the_script_makes_our_own_tensors(infer, tmp_path, path):
    recipe = instantiate("preprocess", {"mean": 0.5} | shipped_recipe(path.stem))
    channels = 1 if recipe.channels == "grey" else 3
    for layout, size in (("chw", (41, 67)), ("hwc", (90, 23))):
        target = ModelInput(channels, *(size if recipe.resize == "none" else (24, 32)), layout)
        file = save_image(tmp_path / "photo.png", pixels(*size, 3))
        described = {"recipe": vars(recipe), "is_own_recipe": False}
        described["input"] = {"name": "x", **vars(target)}
        described = json.loads(json.dumps(described))
        (found,) = infer.inputs_for([infer.opened(file, described["recipe"])], described)["x"]
        assert np.array_equal(found, recipe.tensor(recipe.pixels(load_image(file), target), target))


@pytest.mark.parametrize("version", ["10.0.1", "11.4.0"])
def test_the_script_gives_what_the_pipeline_measured(project, pretend, capsys, version):
    pretend(version)
    out = exported(project)
    build_engines(out)
    photo = project.parent / "data/evaluation2.png"
    assert run_script(out, "infer.py", "fp32.engine", photo, "--save", "y.npz") == 0
    measured = np.load(project / "artifacts/predictions/fp32.npz")["scores"][2]
    np.testing.assert_allclose(np.load(out / "y.npz")["y"][0], measured, rtol=1e-4)
    assert capsys.readouterr().out.splitlines()[1].split()[1] == "2"
    assert "absent.png" in run_script(out, "infer.py", "fp32.engine", "absent.png")
    assert "Build it again" in run_script(out, "infer.py", "labels.txt", photo)


@pytest.mark.parametrize("device", ["jetpack5", "jetpack6"])
def test_the_script_resizes_alike_under_an_old_python_and_pillow(detector, infer, tmp_path, device):
    described = json.loads((detector / "recipe.json").read_text())
    code = """import infer, json, numpy, sys
described, image = json.load(open("recipe.json")), infer.Image.open("../data/0.png")
recipes = [{**described["recipe"], "interpolation": name} for name in sys.argv[2:]]
numpy.save(sys.argv[1], [infer.tensor(image, each, described["input"]) for each in recipes])"""
    names = get_args(get_type_hints(Recipe)["interpolation"])
    run(bare_python(device), "-B", "-c", code, tmp_path / "found.npy", *names, cwd=detector)
    image = infer.opened(detector.parent / "data/0.png", None)
    recipes = [described["recipe"] | {"interpolation": name} for name in names]
    wanted = [infer.tensor(image, each, described["input"]) for each in recipes]
    assert len(wanted) > 3
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), wanted, atol=1e-6)
    said = run(bare_python(device), "-B", "infer.py", "fp32.onnx", "../data/0.png", cwd=detector)
    assert "Objects with a score from 0.25: 1" in said


def test_further_inputs_and_odd_names(finished, tmp_path, pretend):
    pretend("10.16.1")
    text = """g (float[N,8,8,3] x, int64[N,2] orig_target_sizes) => (float[N,4,8,8] y, int64[N] z) {
        t = Transpose<perm=[0,3,1,2]>(x)  y = Conv(t, w)
        z = ReduceMax<axes=[1], keepdims=0>(orig_target_sizes) }"""
    model = onnx_proto(text, w=noise(4, 3, 1, 1))
    model.graph.input[0].name = model.graph.node[0].input[0] = 'in $(x) "a":0'
    shutil.copytree(finished.parent / "data", tmp_path / "data")
    data = ["dataset=images", "dataset.calibration=data", "dataset.evaluation=data"]
    project = project_of(
        tmp_path, model, *data, "preprocess=detr", "preprocess.size=8", "task=outputs"
    )
    repro(project)
    out = exported(project)
    calls = trtexec_calls(out)
    assert calls["int8"]["maxShapes"] == "'in $(x) \"a\":0':32x8x8x3,orig_target_sizes:32x2"
    assert calls["deepstream"]["maxShapes"] == "image_from_deepstream:32x8x8x3"
    assert nvinfer_settings((out / "nvinfer.txt").read_text())["property"]["infer-dims"] == "3;8;8"
    build_engines(out)
    assert run_script(out, "check.py") == 0
    assert (
        run_script(out, "infer.py", "int8.engine", "../data/evaluation0.png", "--save=z.npz") == 0
    )
    assert np.load(out / "z.npz")["z"].tolist() == [9]
    config, tensors = triton_config(out / "triton/model/config.pbtxt")
    assert (tensors['in $(x) "a":0'], tensors["z"]) == (
        ("TYPE_FP32", [8, 8, 3]),
        ("TYPE_INT64", [1]),
    )
    assert config.output[1].HasField("reshape")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """An Ultralytics export, in FP16 at its edges, that always sees one dog."""
    folder = tmp_path_factory.mktemp("detector")
    text = """g (float16[1,3,32,32] images) => (float16[1,6,16] output0) {
        x = Cast<to=1>(images)  c = Conv<strides=[8,8]>(x, w)  rows = Reshape(c, shape)
        y = Add(rows, dog)  output0 = Cast<to=10>(y) }"""
    dog = np.zeros((1, 6, 16), "f4")
    dog[0, :, 0], dog[0, :, 1] = [16, 16, 8, 4, 0, 0.75], [16, 16, 8, 5, 0, 0.5]
    model = onnx_proto(text, w=abs(noise(6, 3, 1, 1)) * 1e-4, shape=[-1, 6, 16], dog=dog)
    onnx.helper.set_model_props(model, {"stride": "32", "names": "{0: 'cat', 1: 'dög'}"})
    for row in range(2):
        save_image(folder / f"data/{row}.png", pixels(64, 128, 3, seed=row))
    data = ["dataset=images", "dataset.calibration=data", "dataset.evaluation=data"]
    project = project_of(folder, model, *data, "preprocess=ultralytics", "task=detection")
    repro(project, "quantize", "decode@evaluation")
    return exported(project, "--tensorrt=8.5")


def test_the_script_prints_a_detectors_objects_in_the_pictures_pixels(detector, capsys):
    """128x64 shrinks by 4, under 8 rows of padding. NMS leaves one of the two boxes."""
    assert run_script(detector, "infer.py", "int8.onnx", "../data/0.png") == 0
    *_, heading, found = (line.split() for line in capsys.readouterr().out.splitlines())
    assert heading == ["score", "left", "top", "right", "bottom", "class"]
    assert [round(float(found[0]), 2), *found[1:]] == [0.75, "48.0", "24.0", "80.0", "40.0", "dög"]


def test_ultralytics_gets_a_fixed_engine_after_its_metadata(detector, tmp_path, monkeypatch):
    """As nn/backends/tensorrt.py reads it, in Ultralytics 8.4."""
    assert "optShapes" not in trtexec_calls(detector, "8.5")["fixed_shape"]
    (tmp_path / "trtexec").write_text(
        'for a; do case $a in --saveEngine=*) echo "${1#*=}" > "${a#*=}";; esac; done'
    )
    (tmp_path / "trtexec").chmod(0o755)
    folder = shutil.copytree(detector, tmp_path / "a folder")
    run("sh", "-c", f"PATH='{tmp_path}':$PATH sh '{folder}/trtexec.sh'")
    with (folder / "ultralytics.engine").open("rb") as file:
        metadata = json.loads(file.read(int.from_bytes(file.read(4), "little")))
        assert file.read() == b"fixed_shape.onnx\n"
    wanted = {"task": "detect", "stride": "32", "batch": 1, "imgsz": [32, 32]}
    assert {key: metadata[key] for key in wanted} == wanted
    assert (metadata["names"], metadata["args"]["dynamic"]) == ("{0: 'cat', 1: 'dög'}", False)


def test_every_graph_of_a_sound_detector_passes_the_check(detector, capsys):
    assert run_script(detector, "check.py", "--runtime", "onnxruntime") == 0
    said = capsys.readouterr().out
    assert ("deepstream" in said, "fixed_shape" in said) == (True, True)
    assert "model-engine-file=deepstream.engine" in (detector / "nvinfer.txt").read_text()


def test_dla(project):
    change(project, tuned_for="dla", use={"calibration": "auto"}, calibration={"exclude": ["body"]})
    repro(project)
    assert "GlobalAveragePool" in (project / "report/index.html").read_text()
    out = exported(project, "--tensorrt=10.3")
    flags = trtexec_calls(out)["dla"]
    # As in tools/qdq-translator/README.md of Deep-Learning-Accelerator-SW.
    assert {"int8", "fp16", "allowGPUFallback"} <= set(flags)
    assert [flags[key] for key in ("useDLACore", "layerPrecisions")] == ["0", "body:fp16"]
    assert flags["minShapes"] == flags["maxShapes"] == "x:8x3x8x8"
    assert (out / flags["onnx"]).read_bytes() == (project / "artifacts/dla/dla.onnx").read_bytes()
    assert not operators(out / "dla.onnx") - operators(out / "fp32.onnx")
    cache = read_cache(out / flags["calib"])
    assert cache.scales == read_cache(project / "artifacts/dla/dla.cache").scales
    assert cache.header == "TRT-100300-EntropyCalibration2"
    keys = nvinfer_settings((out / "nvinfer.txt").read_text())["property"]
    assert [keys[key] for key in ("model-engine-file", "enable-dla")] == ["dla.engine", "1"]
    config, tensors = triton_config(out / "triton/model/config.pbtxt")
    assert (len(config.instance_group[0].secondary_devices), tensors["y"][1]) == (1, [8, 6])


def test_fp8_is_built_only_where_tensorrt_has_it(project):
    change(project, precisions=["fp32", "fp8"])
    repro(project)
    out = exported(project)
    assert "stronglyTyped" in trtexec_calls(out)["fp8"]
    assert "model-engine-file=fp8.engine" in (out / "nvinfer.txt").read_text()
    assert not (exported(project, "--tensorrt=8.6") / "fp8.onnx").exists()
