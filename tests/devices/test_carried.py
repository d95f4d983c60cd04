"""A device with no network: `export --with-evaluation`, `check.py --save` and `attach`."""

import gzip
import json
import shutil
import zipfile

import pandas as pd
import pytest
from exporting import exported, scale_output
from helpers import refused, run, shell
from manual import documented
from projects import change, narrowgauge, repro, summary
from ssh_server import bare_python
from target import install_programs, run_script

from narrowgauge import NarrowgaugeError
from narrowgauge.devices.carried import CarriedFile


@pytest.fixture(autouse=True)
def _stages_run_here(monkeypatch):
    monkeypatch.setattr("narrowgauge.commands.attach.bring_up_to_date", lambda *stages: None)


@pytest.fixture(scope="module")
def first_export(finished, tmp_path_factory):
    project = shutil.copytree(finished.parent, tmp_path_factory.mktemp("carried") / "copy")
    return exported(project / "project", "--with-evaluation")


@pytest.fixture
def folder(first_export, tmp_path):
    return shutil.copytree(first_export, tmp_path / "a folder")


@pytest.fixture(scope="module")
def saved(first_export):
    """By ONNX Runtime under JetPack 5's Python."""
    path = first_export.with_name("measured.zip")
    options = ["--runtime", "onnxruntime", "--save", path, "--name", "xavier"]
    run(bare_python("jetpack5"), "-B", "check.py", *options, cwd=first_export)
    return path


def engines(project):
    return json.loads((project / "metrics/engines.json").read_text())


def test_two_devices_count_and_the_last_attached_leads(project, folder, saved):
    here = summary(project)
    options = ["--runtime", "onnxruntime", "--save", "m.zip", "--name", "=orin"]
    run(bare_python("jetpack6"), "check.py", *options, cwd=folder)
    for path in (saved, folder / "m.zip"):
        assert "times and accuracy of fp32, fp16, int8" in narrowgauge("attach", path)
    assert repro(project) == {"report"}
    int8 = engines(project)["int8"]
    assert (int8["device"], int8["timed_by"]) == ("=orin", "onnxruntime")
    assert 0 < int8["speedup_low"] <= int8["speedup"] <= int8["speedup_high"]
    rows = pd.read_csv(project / "metrics/devices.csv")
    assert list(rows["device"]) == ["'=orin"] * 3 + ["xavier"] * 3
    assert list(rows["top1"]) == [each["top1"] for each in here.values()] * 2
    assert rows["runtime"][3].startswith("onnxruntime 1.16.3")


def test_the_file_holds_only_json_and_plain_arrays(saved):
    with zipfile.ZipFile(saved) as archive:
        record, *outputs = map(archive.read, archive.namelist())
    assert len(json.loads(record)["measurements"]) == len(outputs) == 3
    for content in map(gzip.decompress, outputs):
        header = json.loads(content[4 : 4 + int.from_bytes(content[:4], "little")])
        assert header["arrays"] == [["y", "<f4", [8, 6]]]


@pytest.mark.parametrize(("version", "graph"), [("10.16", "as made"), ("8.6", "FP32 scales")])
def test_what_trtexec_built_is_known_by_its_note(project, pretend, capsys, version, graph):
    folder = exported(project, "--tensorrt", version)
    pretend("10.16.1" if version == "10.16" else "8.6.1")
    assert run_script(folder, "check.py") == 0
    # This trtexec hands over the engines that check.py has just built.
    for engine in folder.glob("*.engine"):
        engine.rename(engine.with_suffix(".built"))
    stand_in = "for a; do case $a in --saveEngine=*) e=${a#*=}; cp ${e%.*}.built $e;; esac; done"
    shell(f"trtexec() {{ {stand_in}; }}; export -f trtexec; bash trtexec.sh", cwd=folder)
    capsys.readouterr()
    assert run_script(folder, "check.py", "--save", "m.zip") == 0
    assert "building" not in capsys.readouterr().out
    assert "Attached the times of" in narrowgauge("attach", folder / "m.zip")
    repro(project)
    assert engines(project)["int8"]["graph"] == graph

    shutil.copyfile(folder / "fp16.engine", folder / "int8.engine")
    assert run_script(folder, "check.py", "--save", "other.zip") == 2
    assert "nothing shows that int8.engine was built from" in capsys.readouterr().err
    assert not (folder / "other.zip").exists()


def test_the_manuals_way_with_a_second_try(project, tmp_path, monkeypatch):
    setup = "gpu.int8_speed = 1.25; gpu.refuses_fp16_scales = True"
    install_programs(tmp_path / "bin", monkeypatch, setup)
    shell(documented("docs/devices.md", "narrowgauge export"))
    shell(documented("docs/devices.md", "cd deploy"))
    shutil.move("deploy/measured.zip", ".")
    shell(documented("docs/devices.md", "narrowgauge attach measured"))
    int8 = engines(project)["int8"]
    assert (int8["speedup"], int8["graph"], int8["graph_agreement"]) == (1.25, "FP32 scales", 100)
    assert summary(project)["int8"]["runtime"].startswith("tensorrt 10.16.1")
    assert summary(project)["int8"]["int8_share"] == 100


def reverse(outputs):
    outputs["y"][:] = outputs["y"][:, ::-1].copy()


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (reverse, 1, "FAIL"),
        (lambda outputs: outputs["y"].fill(float("nan")), 2, "its outputs have NaN"),
        (None, 2, "could not build int8.onnx"),
    ],
    ids=["wrong", "NaN", "not built"],
)
def test_an_engine_that_parts_from_its_graph_fails_there_and_in_the_gate(
    project, folder, pretend, fault, status, words
):
    gpu = pretend()
    if fault:
        gpu.spoil = fault
    else:
        assert run_script(folder, "check.py", "fp32", "fp16") == 0
        gpu.fails = lambda call: call == "build"
    assert run_script(folder, "check.py", "--save", "m.zip") == 1
    narrowgauge("attach", folder / "m.zip")
    repro(project)
    said = narrowgauge("compare", "--no-baseline", status=status)
    assert ("int8 failed check.py on Double" in said, words.lower() in said.lower()) == (True, True)
    assert ("`narrowgauge diagnose int8`" in said) == bool(fault)


def test_a_run_that_is_cut_short_goes_on_from_what_was_finished(folder, pretend, capsys):
    gpu = pretend()
    assert run_script(folder, "check.py") == 0
    checking = gpu.history.count("run")

    def interrupt(outputs):
        if len(list(folder.glob("checks/unsaved/*.gz"))) == 2:
            raise KeyboardInterrupt

    gpu.spoil = interrupt
    assert run_script(folder, "check.py", "--save", "m.zip") == 130
    assert not [*folder.glob("m.zip"), *folder.rglob("*.partial")]
    gpu.spoil = lambda outputs: None
    gpu.history.clear()
    capsys.readouterr()
    assert run_script(folder, "check.py", "--save", "m.zip") == 0
    assert "building" not in capsys.readouterr().out
    assert gpu.history.count("run") == checking + 2  # INT8's ten samples alone, in batches of 8
    assert all(each.accuracy for each in CarriedFile.checked(folder / "m.zip").record.measurements)
    assert not (folder / "checks/unsaved").exists()


def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(folder):
    command = (
        f"ulimit -f 1; {bare_python('jetpack6')} -B check.py --runtime onnxruntime --save m.zip"
    )
    assert "The disk is full" in shell(command, cwd=folder, status=2)
    assert not [*folder.glob("m.zip"), *folder.rglob("*.partial")]


def test_an_edited_graph_is_not_saved_as_the_projects(folder, capsys):
    scale_output(folder / "int8.onnx", "y", 1)
    assert run_script(folder, "check.py", "--runtime", "onnxruntime", "--save", "m.zip") == 2
    assert "int8.onnx is not the graph that was exported" in capsys.readouterr().err


def test_no_cut_or_changed_byte_gives_other_measurements(saved, tmp_path):
    content, path = saved.read_bytes(), tmp_path / "m.zip"
    path.write_bytes(content)
    whole = CarriedFile.checked(path)
    for place in [*range(0, len(content) - 500, 97), *range(len(content) - 500, len(content) - 24)]:
        path.write_bytes(content[:place])
        with refused("m.zip is cut or damaged"):
            CarriedFile.checked(path)
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x81]) + content[place + 1 :])
        try:
            assert CarriedFile.checked(path) == whole  # as when a member's date has changed
        except NarrowgaugeError as error:
            assert "Copy the file" in str(error)  # noqa: PT017


@pytest.mark.parametrize("member", [0, 1], ids=["a time", "the outputs"])
def test_an_edited_file_is_refused(project, saved, tmp_path, member):
    with zipfile.ZipFile(saved) as before, zipfile.ZipFile(tmp_path / "m.zip", "w") as after:
        contents = list(map(before.read, before.namelist()))
        contents[member] = (
            contents[2] if member else contents[0].replace(b'"batch": 8', b'"batch": 9')
        )
        for name, content in zip(before.namelist(), contents, strict=True):
            after.writestr(name, content)
    assert "was edited after it was measured" in narrowgauge("attach", tmp_path / "m.zip", status=1)
    assert not (project / "measurements").exists()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use": {"calibration": "max"}}, "another int8 graph"),
        ({"use": {"backend": "auto"}, "backend": {"opt_batch": 4}}, "backend.opt_batch was 8"),
        ({"dataset": {"evaluation": "../data/calibration.txt"}}, "other evaluation samples"),
    ],
)
def test_a_measurement_of_something_else_is_refused_by_name(project, saved, settings, words):
    change(project, **settings)
    repro(project, "quantize", "decode@evaluation")
    said = narrowgauge("attach", saved, status=1)
    assert ("xavier measured it" in said, words in said) == (True, True)
    assert not (project / "measurements").exists()


def test_score_makes_a_measurement_of_a_graph(project, tmp_path, monkeypatch):
    monkeypatch.setattr("narrowgauge.commands.score.bring_up_to_date", lambda *stages: None)
    theirs = shutil.copyfile(project / "artifacts/onnx/int8.onnx", tmp_path / "their model.onnx")
    said = narrowgauge("score", theirs)
    scored = json.loads(said[said.index("{") :])
    assert scored["kl"] == pytest.approx(summary(project)["int8"]["kl"], rel=1e-3)
    assert (scored["timed_by"], scored["speedup"] > 0) == ("onnxruntime", True)
    narrowgauge("attach", scored["measurement"])
    repro(project)
    assert list(pd.read_csv(project / "metrics/devices.csv")["precision"]) == [theirs.name]
    assert "speedup" not in engines(project).get("int8", {})
