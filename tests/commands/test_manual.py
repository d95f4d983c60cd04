"""The manual's first commands, on small stand-ins for the files that it names."""

import shutil

import onnx
import pytest
from helpers import RESIDUAL, onnx_proto, residual_weights, run, shell
from manual import documented
from projects import save_inputs, summary


@pytest.mark.slow
def test_from_the_readme_to_a_moved_cache(tmp_path, monkeypatch, capsys):
    save_inputs(tmp_path)
    monkeypatch.chdir(tmp_path / "data")
    shutil.move("evaluation.txt", "val.txt")
    for name in ("resnet18.onnx", "m.onnx"):
        onnx.save(onnx_proto(RESIDUAL.replace("8,8]", "224,224]"), **residual_weights()), name)
    commands = documented("README.md", ". .venv/bin/activate").partition("\n")[2]
    shell(commands)
    assert list(summary(tmp_path / "resnet")) == ["fp32", "fp16", "int8"]

    shutil.copyfile(tmp_path / "resnet/artifacts/calibration.cache", "old.cache")
    shell(documented("docs/tensorrt.md", "narrowgauge init moved"))
    run("dvc", "repro", "configure", cwd="moved")

    monkeypatch.chdir(tmp_path / "resnet")
    shell(documented("docs/data.md", "narrowgauge inspect"))
    assert len(list(tmp_path.glob("resnet/pictures/*.png"))) == 8
    exec(documented("docs/data.md", "from narrowgauge import BatchStream"))
    assert capsys.readouterr().out == "(10, 3, 224, 224)\n"
