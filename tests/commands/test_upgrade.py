"""`narrowgauge upgrade`, on the projects that older releases made."""

import hashlib
import json
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, run, shell
from manual import documented
from projects import commit, dvc_in_this_process, failed_repro, narrowgauge, repro, summary

from narrowgauge.commands import file_changes
from narrowgauge.commands.current import configuration
from narrowgauge.commands.upgrade.command import planned_upgrade
from narrowgauge.commands.workflow import Workflow
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.paths import WORKFLOW
from narrowgauge.configuration.template import PROJECT_FORMAT

OWN_STAGE = """\
  notes:
    cmd: cp metrics/summary.json notes.json  # mine
    deps: [metrics/summary.json]
    outs: [notes.json]

"""


@pytest.fixture
def old(request, tmp_path, monkeypatch):
    """The project that a release made, committed. By default that is 0.1.0."""
    release = getattr(request, "param", "0.1.0")
    shutil.unpack_archive(ROOT / f"tests/stored/{release}.zip", tmp_path)
    monkeypatch.chdir(project := tmp_path / "project")
    run("git", "init")
    commit(project)
    return project


of_each_release = pytest.mark.parametrize("old", ["0.1.0", "0.2.0"], indirect=True)


def files():
    paths = (path for path in Path().rglob("*") if path.parts[0] != ".git")
    return {path: path.is_file() and path.read_bytes() for path in paths}


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def saved():
    return {str(path) for path in Path().rglob("*.before-upgrade*")}


@of_each_release
def test_an_untouched_project_becomes_what_init_makes(old):
    untouched = files()
    shown = narrowgauge("upgrade", "--dry-run")
    assert files() == untouched
    assert "removed: conf/preprocess/caffe.yaml" in shown
    assert "note:" not in shown
    assert narrowgauge("upgrade").splitlines()[:-1] == shown.splitlines()[:-1]

    narrowgauge("init", new := old.parent / "new")
    made = run("git", "ls-files", cwd=new).split()
    for name in set(made) - {"params.yaml", ".gitignore"}:
        assert Path(name).read_text() == (new / name).read_text(), name
    assert set(Path(".gitignore").read_text().split()) == set(
        (new / ".gitignore").read_text().split()
    )
    assert not Path("stages/convert.py").exists()
    assert list(Path("conf").rglob("*.yaml")) == [Path("conf/config.yaml")]
    params = untouched[Path("params.yaml")].replace(b"  export_defaults: true\n", b"")
    assert Path("params.yaml").read_bytes() == params

    upgraded = files()
    assert narrowgauge("upgrade") == "The project is up to date.\n"
    assert files() == upgraded


@of_each_release
def test_an_old_project_says_to_upgrade(old):
    line = "This project is from an older release. Run `narrowgauge upgrade`.\n"
    for command in (["export", "../out"], ["score", "x"], ["sweep", "calibration=max,mse"]):
        assert narrowgauge(*command, status=1) == f"error: {line}"
    assert line in narrowgauge("compare", status=2)
    assert f"error: {line}" in failed_repro(old)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_what_is_the_users_own_is_kept(old, newline):
    edit("dvc.yaml", "\nplots:\n", f"\n{OWN_STAGE}plots:\n  - mine.csv\n")
    edit("dvc.yaml", "stages:\n", "metrics: [notes.json]\nstages:\n")
    edit("conf/config.yaml", "calibration: auto", "calibration: entropy")
    edit("conf/preprocess/inception.yaml", "mean: 1", "mean: 0.5")
    edit("stages/report.py", "run_stage(", "print('mine')\nrun_stage(")
    edit("conf/dataset/mnist.yaml", "root: null", "root: digits")
    Path("conf/preprocess/mine.yaml").write_text("defaults: [inception, _self_]\npad: 3\n")
    Path("stages/mine.py").write_bytes(b"# caf\xe9\n")
    Path("stages/calibrate.py").unlink()
    pins = "# Ours.\nnarrowgauge[rtx]==0.1.0\nnumpy==2.0.0  # old\nmine==1\ndvc[s3]==3.60\n"
    Path("ci-requirements.txt").write_text(pins)
    for name in ("dvc.yaml", WORKFLOW, "ci-requirements.txt", "conf/preprocess/ssd.yaml"):
        Path(name).write_text(Path(name).read_text(), encoding="utf-8-sig", newline=newline)
    before = files()

    assert "conf/dataset/mnist.yaml is yours" in narrowgauge("upgrade")
    kept = ("preprocess/inception.yaml", "preprocess/mine.yaml", "dataset/mnist.yaml")
    assert set(Path("conf").glob("*/*.yaml")) == {Path("conf", name) for name in kept}
    for name in (*Path("conf").glob("*/*.yaml"), "stages/report.py", "stages/mine.py"):
        assert Path(name).read_bytes() == before[Path(name)]
    assert Path("stages/calibrate.py").is_file()
    own, ours = (yaml.safe_load((folder / "dvc.yaml").read_text()) for folder in (old, ROOT))
    assert own == {
        "stages": ours["stages"] | yaml.safe_load(OWN_STAGE),
        "plots": [*ours["plots"], "mine.csv"],
        "metrics": ["notes.json"],
    }
    assert (b"\r\n" in Path("dvc.yaml").read_bytes()) == (newline == "\r\n")
    assert saved() == set()
    lines = Path("ci-requirements.txt").read_text().splitlines()
    assert lines[2:] == [
        f"numpy=={metadata.version('numpy')}  # old",
        "mine==1",
        f"dvc[s3]=={metadata.version('dvc')}",
    ]
    Path("params.yaml").write_text("precisions: [fp32]\nuse: {preprocess: mine}\n")
    sections = configuration().sections
    assert type(sections["calibration"].target).__name__ == "Entropy"
    assert (sections["preprocess"].target.mean, sections["preprocess"].target.pad) == (0.5, 3)


@pytest.mark.slow
def test_a_users_own_stage_runs_afterwards(old):
    edit("dvc.yaml", "  report:\n", f"{OWN_STAGE}  report:\n")
    narrowgauge("upgrade")
    assert "notes" in repro(old)
    assert json.loads(Path("notes.json").read_text()) == summary(old)


@pytest.mark.parametrize(
    ("name", "before", "after", "named"),
    [
        ("dvc.yaml", "python stages/convert", "python -u stages/convert", "stages.convert"),
        ("dvc.yaml", "- artifacts/scheme.npz\n", "- artifacts/scheme.npz # why\n", "comments"),
        ("dvc.yaml", "  rank_layers:", "  ranking:", "stages.rank_layers"),
        (WORKFLOW, "ubuntu-latest", "our-gpu", "your edits"),
        ("params.yaml", "model:\n", "model:\n  export_defaults: false\n", "export_defaults"),
    ],
)
def test_an_edit_that_cannot_be_carried_over_is_saved_and_named(old, name, before, after, named):
    edit(name, before, after)
    edited = Path(name).read_bytes()
    Path(f"{name}.before-upgrade").write_text("an earlier one")
    (note,) = (line for line in narrowgauge("upgrade").splitlines() if "saved as" in line)
    assert named in note
    assert note.endswith(f"{name}.before-upgrade1.")
    assert Path(f"{name}.before-upgrade1").read_bytes() == edited != Path(name).read_bytes()
    assert Path(f"{name}.before-upgrade").read_text() == "an earlier one"


def test_settings_that_are_gone_leave_a_users_files(old):
    edit("params.yaml", "model:\n", "detection:\n  clip: null\nmodel:  # mine\n")
    edit("conf/model/onnx.yaml", "path:", "export_defaults: true\npath:")
    narrowgauge("upgrade")
    assert "# mine" in Path("params.yaml").read_text()
    assert "export_defaults" not in Path("conf/model/onnx.yaml").read_text()
    assert configuration().sections["detection"].shared.clip is True


def test_an_edit_stays_where_the_release_changed_nothing(old):
    edit("dvc.yaml", "KL divergence from FP32", "Mine")
    narrowgauge("upgrade")
    assert "title: Mine" in Path("dvc.yaml").read_text()
    assert saved() == set()


def test_a_pipeline_that_dvc_rewrote_is_not_taken_for_edited(old):
    run("dvc", "stage", "add", "--name", "mine", "--outs", "mine.txt", "echo a > mine.txt")
    narrowgauge("upgrade")
    assert "mine" in yaml.safe_load(Path("dvc.yaml").read_text())["stages"]
    assert saved() == set()


def test_the_workflow_of_a_project_in_a_subfolder(old):
    (old / ".git").rename(old.parent / ".git")
    text = WORKFLOW.read_text()
    WORKFLOW.unlink()
    workflow = Workflow.of(Path())
    workflow.path.parent.mkdir(parents=True)
    workflow.path.write_text(workflow.text(text, like='python-version: "3.99"'))
    assert "note:" not in narrowgauge("upgrade")
    for part in ('python-version: "3.99"', 'working-directory: "project"', "id: data"):
        assert part in workflow.path.read_text()


def test_a_folder_of_recipes_that_projects_share_is_left_whole(old):
    shutil.move("conf/preprocess", shared := old.parent / "recipes")
    Path("conf/preprocess").symlink_to(shared)
    before = sorted(shared.iterdir())
    narrowgauge("upgrade")
    assert sorted(shared.iterdir()) == before


def add(project, name):
    with dvc_in_this_process(project) as repository:
        repository.add(name)


def write_through(path, content):
    """As root does: into the file itself, whatever its mode and links."""
    mode = path.stat().st_mode
    path.chmod(0o644)
    path.write_bytes(content)
    path.chmod(mode)


def in_cache(content, cache=".dvc/cache"):
    name = hashlib.md5(content).hexdigest()
    return Path(cache, "files/md5", name[:2], name[2:])


@pytest.mark.parametrize("is_another_clone", [False, True])
def test_links_into_the_cache_become_copies(old, is_another_clone):
    Path("photos").mkdir()
    linked = {Path("own.onnx"): b"first", Path("photos/a.png"): b"a", Path("photos/b.png"): b"b"}
    for path, content in linked.items():
        path.write_bytes(content)
    add(old, ["own.onnx", "photos"])
    assert all(path.stat().st_nlink > 1 for path in linked)
    Path("mine").write_text("linked by the user")
    Path("also mine").hardlink_to("mine")
    if is_another_clone:  # which got the upgraded files from git
        with planned_upgrade().made():
            pass
    assert "3 files" in narrowgauge("upgrade", "--dry-run")
    assert "3 files" in narrowgauge("upgrade")
    assert {path: path.read_bytes() for path in linked} == linked
    assert Path("mine").samefile("also mine")
    for path in linked:
        path.write_bytes(b"second")
    add(old, "own.onnx")
    assert Path("own.onnx").stat().st_nlink == 1
    assert [in_cache(each).read_bytes() for each in (b"first", b"a")] == [b"first", b"a"]


def test_what_was_written_into_the_cache_is_named_and_never_pushed(old):
    (own := Path("own.onnx")).write_bytes(b"first")
    add(old, "own.onnx")
    write_through(own, b"second")
    assert f"{in_cache(b'first')} was written over" in narrowgauge("upgrade")
    Path(".dvc/config.local").write_text("['remote \"store\"']\nurl = ../../store\n")
    with dvc_in_this_process(old) as repository:
        repository.push(["own.onnx.dvc"], remote="store")
    assert not in_cache(b"first", "../store").exists()
    assert own.read_bytes() == b"second"


def test_the_users_own_dvc_settings_stay(old):
    edit(".dvc/config", '"hardlink,copy"', '"hardlink,copy"\n    dir = ../../elsewhere')
    Path(".dvc/config.local").write_text("[cache]\ntype = hardlink\n")
    assert "your own DVC settings ask for links" in narrowgauge("upgrade")
    assert Path(".dvc/config").read_text().endswith("[cache]\n    dir = ../../elsewhere\n")


def test_a_committed_credential_is_named_and_not_shown(old):
    edit("params.yaml", "../model.onnx", "https://a.example/m.onnx?token=MadeUpToken123456")
    said = narrowgauge("upgrade")
    assert "the credential of https://a.example/m.onnx" in said
    assert "MadeUpToken" not in said


def test_the_manuals_commands(old):
    assert "Upgraded." in shell(documented("docs/configuration.md", "narrowgauge upgrade"))


def test_a_deleted_workflow_stays_deleted(old):
    WORKFLOW.unlink()
    narrowgauge("upgrade")
    assert not WORKFLOW.exists()
    assert not Path("ci-requirements.txt").exists()


def test_a_failure_at_any_file_leaves_all_as_it_was(old, monkeypatch):
    edit(WORKFLOW, "ubuntu-latest", "our-gpu")
    before, put, changes = files(), file_changes._put, planned_upgrade()
    for failing in changes.contents:

        def put_or_fail(path, content, failing=failing):
            if path == failing:
                raise OSError("No space left on device")
            put(path, content)

        monkeypatch.setattr(file_changes, "_put", put_or_fail)
        with pytest.raises(OSError, match="No space"), changes.made():
            pass
    assert files() == before


@of_each_release
def test_after_a_kill_the_next_run_finishes(old):
    edit("dvc.yaml", "  report:\n", f"{OWN_STAGE}  report:\n")
    config = Path("conf/config.yaml").read_bytes()
    assert list(planned_upgrade().contents)[-1] == Path("conf/config.yaml")
    narrowgauge("upgrade")
    whole = files()
    Path("conf/config.yaml").write_bytes(config)
    narrowgauge("upgrade")
    assert files() == whole
    assert read_params(Path("conf/config.yaml")) == {"format_version": PROJECT_FORMAT}


@pytest.mark.parametrize("broken", ["stages: [", "stages: 1\nrest:"])
def test_broken_yaml_is_named_and_nothing_is_written(old, broken):
    edit("dvc.yaml", "stages:", broken)
    before = files()
    assert "dvc.yaml is not a valid pipeline" in narrowgauge("upgrade", status=1)
    assert files() == before


def test_a_newer_project_is_refused(old):
    edit("conf/config.yaml", "format_version: 1", "format_version: 99")
    assert "Upgrade narrowgauge" in narrowgauge("upgrade", status=1)
