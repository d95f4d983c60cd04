import os
import sys
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from helpers import run

ROOT = Path(__file__).parents[2]


def test_the_wheel_alone_makes_a_working_project(tmp_path, monkeypatch):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    run(sys.executable, "-m", "zipfile", "--extract", wheel, tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    where = "from narrowgauge.project.init import template_folder as t; print(t())"
    assert run(sys.executable, "-c", where, cwd=tmp_path).startswith(str(tmp_path / "site"))
    run("narrowgauge", "init", "project", cwd=tmp_path)
    run("dvc", "repro", "decode@calibration", cwd=tmp_path / "project")
    assert (tmp_path / "project/artifacts/batches/calibration/batch0.batch").is_file()
