"""What was measured is what is reported, whatever happened to the project in between."""

import hashlib
import json
import shutil
import time
from pathlib import Path

import onnx
import pytest
from helpers import ROOT, pixels, run, save_image
from projects import (
    change,
    dvc_in_this_process,
    failed_repro,
    narrowgauge,
    repro,
    summary,
)

from narrowgauge import run_stage
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.pipeline.freshness.code_fingerprint import code_fingerprint
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.stages import quantize
from narrowgauge.pipeline.table import STAGES
from narrowgauge.targets import Timm

INT8 = Path("artifacts/onnx/int8.onnx")
BATCH = Path("artifacts/batches/evaluation/batch0.batch")


def refusal(*arguments):
    return narrowgauge(*arguments, status=2 if arguments[0] == "compare" else 1)


def write_through(path, content):
    """As root does: into the file itself, whatever its mode and links."""
    mode = path.stat().st_mode
    path.chmod(0o644)
    path.write_bytes(content)
    path.chmod(mode)


def damaged_in_cache(cache=".dvc/cache"):
    files = [path for path in Path(cache, "files/md5").glob("*/*") if path.suffix != ".dir"]
    assert files
    return [p for p in files if hashlib.md5(p.read_bytes()).hexdigest() != p.parent.name + p.name]


def take_on_trust(project, stage=None):
    """As `dvc commit --force` does."""
    with dvc_in_this_process(project) as repository:
        repository.commit(stage, force=True)


def broken_int8():
    model = onnx.load(INT8)
    weights = next(each for each in model.graph.initializer if len(each.dims) == 4)
    weights.raw_data = bytes(len(weights.raw_data))
    return model.SerializeToString()


@pytest.mark.slow
def test_the_record_has_the_hashes_of_what_made_it(project):
    made_from = json.loads(paths.RECORD.read_text())["made_from"]
    for path in (INT8, paths.CONFIG / "quantize.json", paths.predictions("int8")):
        assert made_from[str(path)] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert {"artifacts/batches/evaluation", "artifacts/engines/int8"} < made_from.keys()
    assert "has not been measured" not in narrowgauge("export", "../out")
    assert "measured on these very graphs" in Path("../out/README.md").read_text()
    change(project, use={"calibration": "max"})
    assert "has not been measured" in narrowgauge("export", "../other")


@pytest.mark.slow
def test_writing_over_a_graph_leaves_the_cache_alone(project):
    change(project, use={"calibration": "max"})
    repro(project)
    original = INT8.read_bytes()
    write_through(INT8, broken_int8())
    assert damaged_in_cache() == []
    assert f"{INT8} is not what it wrote" in refusal("compare")
    repro(project)
    assert INT8.read_bytes() == original


@pytest.mark.parametrize("deletes", [False, True])
def test_writing_over_checked_out_files_harms_neither_cache_nor_remote(project, deletes):
    originals = {path: path.read_bytes() for path in (INT8, BATCH)}
    before = summary(project)
    with dvc_in_this_process(project) as repository:
        repository.checkout(relink=True)
    write_through(INT8, broken_int8())
    write_through(BATCH, originals[BATCH][:16] + bytes(len(originals[BATCH]) - 16))
    Path(".dvc/config.local").write_text("['remote \"store\"']\nurl = ../../store\n")
    with dvc_in_this_process(project) as repository:
        repository.push(remote="store")
    assert damaged_in_cache() == damaged_in_cache("../store") == []
    if deletes:
        shutil.rmtree("artifacts")
    repro(project)
    assert {path: path.read_bytes() for path in originals} == originals
    assert (damaged_in_cache(), summary(project)) == ([], before)


def test_a_frozen_stage_is_named(project):
    run("dvc", "freeze", "quantize")
    assert "Pass, though not proven" in narrowgauge("compare")  # nothing has changed yet
    change(project, use={"calibration": "max"})
    for said in (failed_repro(project), refusal("compare"), refusal("export", "../out")):
        assert "quantize is frozen" in said
    assert not paths.SUMMARY.exists()


@pytest.mark.slow
def test_outputs_that_dvc_was_told_to_trust(project):
    change(project, use={"calibration": "max"})
    repro(project, "configure")
    take_on_trust(project)
    assert "quantize is stale" in refusal("compare")
    repro(project, "quantize", "rank_layers", force=True, single_item=True)
    repro(project, "build", "evaluate")
    take_on_trust(project, "report")
    assert "they were measured with another" in refusal("compare")


def test_figures_that_were_edited(project):
    paths.SUMMARY.write_text(paths.SUMMARY.read_text().replace('"kl": 0.0,', '"kl": 0.5,'))
    take_on_trust(project, "report")
    assert "were edited" in refusal("compare")


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("data/evaluation.txt", "decode@evaluation"),
        ("weights.data", "import_model"),
        ("project/stages/quantize.py", "quantize"),
    ],
)
def test_a_stage_refuses_what_was_not_fingerprinted(project, name, stage):
    path = project.parent / name
    before, original = summary(project), path.read_bytes()
    edits = {".txt": original.replace(b",0", b",1"), ".py": original + b"EDITED = 1\n"}
    path.write_bytes(edits.get(path.suffix, bytes(len(original))))
    output = failed_repro(project, stage, force=True, single_item=True)
    assert "changed after `configure` ran" in output
    path.write_bytes(original)
    repro(project)
    assert summary(project) == before


def test_a_change_that_is_undone_while_a_stage_runs(project, monkeypatch, capsys):
    image = project.parent / "data/evaluation3.png"
    save = Manifest.save
    monkeypatch.setattr(Manifest, "save", lambda *given: (save(*given), image.touch()))
    with pytest.raises(SystemExit):
        run_stage("decode", "evaluation")
    assert "evaluation3.png changed while decode@evaluation ran" in capsys.readouterr().err
    monkeypatch.setattr(quantize, "save_graph", lambda *_, **__: paths.STATISTICS.touch())
    with pytest.raises(SystemExit):
        run_stage("quantize")
    assert "statistics.npz changed while quantize ran" in capsys.readouterr().err


def configured():
    run_stage("configure")
    return {path.stem: path.read_bytes() for path in paths.CONFIG.iterdir()}


def changed_by(edit):
    """The stages' files that an edit changes, when `configure` has a memo that it trusts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("narrowgauge.pipeline.freshness.memo._SETTLING_NS", 0)
        configured()
        before = configured()
        time.sleep(0.02)
        edit()
        return {name for name, content in configured().items() if content != before[name]}


def test_an_empty_class_folder_counts(project):
    save_image(project.parent / "tree/b/0.png", pixels(9, 9, 3))
    (empty := project.parent / "tree/a").mkdir()
    change(project, dataset={"evaluation": "../tree"})
    assert "fetch_dataset" in changed_by(lambda: empty.rename(empty.with_name("c")))


def test_labels_that_appear_beside_a_lists_images(project):
    save_image(project.parent / "far/images/0.png", pixels(9, 9, 3))
    (project.parent / "data/list.txt").write_text("../far/images/0.png")
    change(project, use={"dataset": "detection"}, dataset={"evaluation": "../data/list.txt"})

    def label():
        (project.parent / "far/labels").mkdir()
        (project.parent / "far/labels/0.txt").write_text("0 0.5 0.5 1 1")

    assert "decode_evaluation" in changed_by(label)


def test_yaml_in_a_linked_folder(project):
    shutil.move("conf/preprocess", "../recipes")
    shutil.copy(ROOT / "conf/preprocess/inception.yaml", "../recipes")
    Path("conf/preprocess").symlink_to(project.parent / "recipes")
    path = project.parent / "recipes/inception.yaml"
    edited = path.read_text().replace("mean: 1", "mean: 0.5")
    assert "decode_evaluation" in changed_by(lambda: path.write_text(edited))


def test_a_stages_script_counts_and_the_number_of_workers_does_not(project):
    script = Path("stages/quantize.py")
    assert changed_by(lambda: script.write_text(f"import os\n{script.read_text()}")) == {"quantize"}
    assert changed_by(lambda: change(project, decode={"workers": 1})) == {"workers"}


OWN_METHOD = """
from dataclasses import dataclass
from pathlib import Path
import far_away.helper
from narrowgauge.targets import Location, RangeMethod

@dataclass
class FromFile(RangeMethod):
    file: Location
    def threshold(self, tensor):
        return float(Path(self.file).read_text()) * tensor.peak
"""


def test_a_users_code_and_files_count_wherever_they_lie(project, tmp_path, monkeypatch):
    (package := tmp_path / "elsewhere/far_away").mkdir(parents=True)
    files = [package / "__init__.py", package / "helper.py", tmp_path / "share.txt"]
    for path in files:
        path.write_text("1")
    monkeypatch.syspath_prepend(package.parent)
    Path("from_file.py").write_text(OWN_METHOD)
    Path("conf/calibration/own.yaml").write_text(f"_target_: from_file.FromFile\nfile: {files[2]}")
    change(project, use={"calibration": "own"})
    for path in files:
        assert changed_by(lambda path=path: path.write_text("2")) == {"quantize"}


def test_a_library_counts_by_its_version(project):
    def libraries(stage, *classes):
        found = code_fingerprint(STAGES[stage], classes, Memo(paths.MEMO))
        return {name.lower() for name in found.versions}

    Path("stages/calibrate.py").write_text("import jinja2")
    assert libraries("calibrate") >= {"jinja2", "numba"}
    Path("timm-9.dist-info").mkdir()
    Path("timm-9.dist-info/METADATA").write_text("Version: 9\n")
    paths.allow_own_classes()
    assert "timm" in libraries("import_model", Timm) - libraries("import_model")


@pytest.mark.parametrize("text", ["[]", "", "null", '{"format_version": 2, "files": {"a": 1}}'])
def test_a_damaged_memo_is_as_good_as_none(project, text):
    before = configured()
    for path in (paths.MEMO, paths.ARTIFACT_HASHES):
        path.write_text(text)
    assert configured() == before
    run_stage("quantize")


def test_an_input_among_the_outputs_is_refused_before_it_is_deleted(project):
    change(
        project, use={"calibration": "cache"}, calibration={"path": str(paths.CALIBRATION_CACHE)}
    )
    assert "which this pipeline deletes" in failed_repro(project)
    assert paths.CALIBRATION_CACHE.exists()


def test_a_warning_of_any_stage_reaches_compare(project):
    shutil.copyfile("../data/calibration3.png", "../data/evaluation3.png")
    with Path("../data/evaluation.txt").open("a") as listing:
        listing.write("gone.png,1\n")
    change(project, dataset={"skip_unreadable": True})
    repro(project)
    markdown = narrowgauge("compare", "--no-baseline", "--format=markdown")
    assert "evaluation3.png = calibration3.png" in markdown
    assert "gone.png" in markdown
