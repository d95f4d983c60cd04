import shutil
from pathlib import Path

import pytest
from helpers import refused
from manual import documented

from narrowgauge.configuration.compose import compose
from narrowgauge.configuration.overrides import apply_overrides
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.template import PRIMARY_TEXT

ROOT = Path(__file__).parents[2]
PRECISIONS = "precisions: [fp32, int8]\n"


def configured(tmp_path, text, conf=ROOT / "conf"):
    (tmp_path / "params.yaml").write_bytes(text.encode())
    return compose(conf, read_params(tmp_path / "params.yaml"), tmp_path)


def test_the_model_supplies_the_default_recipe(tmp_path):
    assert configured(tmp_path, PRECISIONS).choices["preprocess"] == "mnist"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "tensorrt"),
        ("use: {backend: tensorrt_rtx}", "tensorrt"),
        ("tuned_for: tensorrt_rtx", "tensorrt_rtx"),
        ("use: {backend: tensorrt_rtx}\ntuned_for: ${backend.library}", "tensorrt_rtx"),
        ("tuned_for: ${oc.env:DEPLOYED_ON}", "tensorrt_rtx"),
    ],
)
def test_tuned_for_is_only_what_the_user_says(tmp_path, monkeypatch, text, expected):
    monkeypatch.setenv("DEPLOYED_ON", "tensorrt_rtx")
    assert configured(tmp_path, PRECISIONS + text).tuned_for == expected


@pytest.mark.parametrize("ending", ["\n", "\r\n", "  \r\n\r\n"])
def test_params_as_editors_save_them(tmp_path, ending):
    lines = ["\ufeff# café", PRECISIONS.strip(), "preprocess:", "    std: 1e-5", "backend:"]
    assert configured(tmp_path, ending.join(lines)).sections["preprocess"].target.std == 1e-5


def test_a_groups_name_picks_a_file_as_dvc_writes_it(tmp_path):
    method = configured(tmp_path, PRECISIONS + "calibration: max").sections["calibration"].target
    assert type(method).__name__ == "Max"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("calibration: {sample: 8}", ["calibration.sample is", "calibration.samples?", "seed"]),
        ("calibraton: {samples: 8}", ["calibraton", "Did you mean calibration?"]),
        ("use: {calibration: MSE}", ["calibration=mse?", "entropy, max, mse, percentile"]),
        ("use: {data: mnist}", ["use.dataset?"]),
        ("tuned_for: tensorrt-rtx", ["tuned_for=tensorrt_rtx?", "choices: dla, tensorrt, "]),
        ("backend: {dla_core: 0}", ["backend.dla_core", "tuned_for=dla"]),
        ("tuned_for: dla\ncalibration: {extra_nodes: true}", ["extra_nodes", "DLA"]),
        ("tuned_for: dla\ncalibration: {shifting_padded: true}", ["shifting_padded", "DLA"]),
        ("tuned_for:", ["tuned_for=null is not a runtime"]),
        ("tuned_for: [tensorrt]", ["tuned_for=['tensorrt'] is not a runtime"]),
        ("tunedfor: tensorrt", ["Did you mean tuned_for?"]),
        ("model: {export_defaults: true}", ["model.export_defaults is not a setting"]),
        ("use: onnx", ["use is 'onnx'"]),
        ("calibration: {samples: 0}", ["calibration.samples is 0", "greater than or equal to 1"]),
        ("calibration: {samples: many}", ["calibration.samples", "integer"]),
        ("calibration: {samples: true}", ["calibration.samples", "integer"]),
        ("use: {calibration: percentile}\ncalibration: {percentile: 101}", ["100"]),
        ("preprocess: {layout: nchw}", ["preprocess.layout", "'auto', 'chw' or 'hwc'"]),
        ("preprocess: {mean: [1, 2]}", ["preprocess.mean is [1, 2]"]),
        ("preprocess: {mean: .nan}", ["preprocess.mean", "finite"]),
        ("preprocess: {std: [1, 0, 1]}", ["preprocess.std"]),
        ("use: {model: onnx}", ["model.path is not set"]),
        ("use: {model: onnx}\nmodel: {paht: m.onnx}", ["model.path?"]),
        ("use: {model: onnx}\nmodel: {path: 'http://127.0.0.1/m'}", ["model.checksum"]),
        ("use: {model: onnx, dataset: cifar10}\nmodel: {path: m}", ["preprocess=NAME", "imagenet"]),
        ("model: {_target_: no.Such}", ["no.Such cannot be imported"]),
        ("model: {_target_: narrowgauge.targets.Max}", ["must derive", "ModelSource"]),
        ("model: {output: '${nothing}'}", ["model.output", "nothing"]),
        ("decode:\n\tworkers: 1", ["params.yaml, line 3", "spaces"]),
        ("decode: {}\ndecode: {}", ["line 3", "duplicate"]),
    ],
)
def test_mistakes_name_the_key_and_the_choices(tmp_path, text, parts):
    with refused(*parts):
        configured(tmp_path, PRECISIONS + text)


@pytest.mark.parametrize(
    ("value", "part"),
    [("[fp32, INT8]", "Did you mean int8?"), ("[int8]", "include fp32"), ("int8", "a list")],
)
def test_precisions_are_checked(tmp_path, value, part):
    with refused(part):
        configured(tmp_path, f"precisions: {value}")


def test_a_project_of_a_later_format_is_refused(tmp_path):
    conf = shutil.copytree(ROOT / "conf", tmp_path / "conf")
    text = (conf / "config.yaml").read_text()
    (conf / "config.yaml").write_text(text.replace("format_version: ", "format_version: 9"))
    with refused("format version 9", "Upgrade"):
        configured(tmp_path, PRECISIONS, conf)


@pytest.mark.parametrize("path", ["2024", "my model (1), é=2.onnx", "[a].onnx", "a${b}.onnx"])
def test_a_typed_path_stays_text(path):
    overrides = [f"model.path={path}", "model=onnx", "+preprocess.mean=[1e-5,2,3]"]
    params = apply_overrides(ROOT / "conf", read_params(ROOT / "params.yaml"), overrides)
    sections = compose(ROOT / "conf", params, Path()).sections
    assert sections["model"].target.path == path
    assert sections["preprocess"].target.mean == (1e-5, 2, 3)


def test_a_projects_own_files_win_and_the_packages_fill_the_rest(tmp_path):
    (conf := tmp_path / "it's a café, (1)/conf").joinpath("preprocess").mkdir(parents=True)
    (conf / "config.yaml").write_text(PRIMARY_TEXT)
    large = documented("docs/configuration.md", "# conf/preprocess/large.yaml")
    (conf / "preprocess/large.yaml").write_text(large)

    def recipe():
        params = PRECISIONS + "use: {preprocess: large}"
        return configured(tmp_path, params, conf).sections["preprocess"].target

    assert (recipe().size, recipe().crop_fraction) == (384, 0.875)
    (conf / "preprocess/imagenet.yaml").write_text("_target_: narrowgauge.targets.Recipe\n")
    assert recipe().crop_fraction == 1
    (conf / "preprocess/imagenet.yaml").write_text("defaults: [imagenet, _self_]\n")
    with refused("starts from itself"):
        recipe()
