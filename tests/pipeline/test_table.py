"""The table of stages, and what is made from it."""

import gc
import logging
import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT, pixels, save_image
from projects import COLOURS, change, repro

from narrowgauge import run_stage
from narrowgauge.configuration import paths
from narrowgauge.pipeline.freshness.code_fingerprint import code_fingerprint
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.table import STAGES, settings_behind


def test_the_repositorys_pipeline_is_the_tables():
    dvc_text = runpy.run_path(str(ROOT / "tools/write_pipeline.py"))["dvc_text"]
    assert (ROOT / "dvc.yaml").read_text() == dvc_text(), "run tools/write_pipeline.py"
    assert {path.stem for path in ROOT.glob("stages/*.py")} == STAGES.keys()


def test_what_lies_behind_a_stage_worked_out_by_hand():
    assert settings_behind(STAGES["decode"], "evaluation") == {"fetch_dataset", "decode_evaluation"}
    before = {"fetch_model", "import_model", "fetch_dataset", "decode_calibration", "calibrate"}
    assert settings_behind(STAGES["build"], "fp16") == {*before, "quantize", "build"}
    assert settings_behind(STAGES["build"], "fp32") == {"fetch_model", "import_model", "build"}


def test_each_stage_opens_only_what_the_table_says_it_reads(project):
    opened = []
    watching = [True]
    sys.addaudithook(lambda event, given: watching and event == "open" and opened.append(given[0]))
    try:
        # All but `configure`, and `report`, which checks every other stage's stamp.
        for stage in list(STAGES.values())[1:-1]:
            item = {"decode": "evaluation", "build": "int8", "evaluate": "int8"}.get(stage.name)
            opened.clear()
            run_stage(stage.name, *filter(None, [item]))
            allowed = tuple(map(str, [*stage.inputs(item), *stage.outputs(item), paths.WORKERS]))
            ours = [str(name) for name in opened if str(name).startswith(("artifacts", "metrics"))]
            assert ours
            stray = [n for n in ours if not n.startswith(allowed) and ".partial" not in n]
            assert stray == [], stage.name
    finally:
        watching.clear()  # a hook cannot be removed


def test_the_report_runs_no_model_and_still_has_the_better_recipe(project, monkeypatch):
    change(project, preprocess={"channels": "bgr"})
    listing = project.parent / "data/calibration.txt"
    listing.write_text(listing.read_text() + "".join(extra_images(listing.parent)))
    repro(project, "search_recipes", "rank_layers", "measure", "build")
    monkeypatch.delattr("onnxruntime.InferenceSession")
    assert repro(project) == {"report"}
    assert "Try: preprocess.channels=rgb" in Path("report/summary.txt").read_text()


def extra_images(folder):
    """Ten samples could not show that one recipe beats another."""
    for row in range(14):
        save_image(folder / f"extra{row}.png", COLOURS[row % 6] + pixels(9, 9, 3, seed=row) % 50)
        yield f"extra{row}.png,{row % 6}\n"


def test_a_stage_leaves_its_callers_process_as_it_was(project):
    logger = logging.getLogger("narrowgauge")
    before = (gc.get_freeze_count(), logger.level, list(logger.handlers))
    gc.disable()
    try:
        run_stage("quantize")
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert (gc.get_freeze_count(), logger.level, logger.handlers) == before


def test_settings_from_another_release_are_refused(project, capsys):
    Path("artifacts/config/quantize.json").write_text('{"calibration": {}}')
    with pytest.raises(SystemExit):
        run_stage("quantize")
    assert "from another release. Run `dvc repro`" in capsys.readouterr().err


def test_a_fingerprint_sees_code_and_not_comments(tmp_path, monkeypatch):
    (tmp_path / "owned").mkdir()
    (tmp_path / "owned/__init__.py").write_text("")
    source = tmp_path / "owned/method.py"
    source.write_text("class Method:\n    share = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    method = import_module("owned.method").Method

    def fingerprint():
        return code_fingerprint(STAGES["quantize"], [method], Memo(tmp_path / "memo"))

    first = fingerprint()
    source.write_text('"""Mine."""\n\nclass Method:\n    """It is."""\n    share = 1  # all\n')
    assert fingerprint() == first
    source.write_text("class Method:\n    share = 2\n")
    second = fingerprint()
    (tmp_path / "owned/__init__.py").write_text("SHARE = 3\n")
    third = fingerprint()
    source.write_text("class Method:\n    def share(self):\n        from .deep import part\n")
    (tmp_path / "owned/deep").mkdir()
    (tmp_path / "owned/deep/part.py").write_text("SHARE = 4\n")
    fourth = fingerprint()
    (tmp_path / "owned/unused.py").write_text("SHARE = 5\n")
    assert fingerprint() == fourth
    (tmp_path / "owned/deep/part.py").write_text("SHARE = 6\n")
    assert first != second != third != fourth != fingerprint()
