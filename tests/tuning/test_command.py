"""`narrowgauge tune` in a project, and what the pipeline then does."""

import hashlib
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import yaml
from helpers import noise, onnx_proto, run
from manual import documented
from projects import change, failed_repro, narrowgauge, project_of, repro, summary
from ssh_server import bare_python, python_with_gpu

from narrowgauge.commands import tune as command
from narrowgauge.commands.sweep.experiment import Workspace
from narrowgauge.pipeline.tune.device_runs import DeviceRuns

LAYERS = ["first", "second", "third", "fragile", "last"]
CHAIN = """g (float[N,1,1,128] x) => (float[N,16] y) { f = Flatten(x)
    [first] a = MatMul(f, w0)  [second] b = MatMul(a, w1)  [third] c = MatMul(b, w2)
    [fragile] d = MatMul(c, w3)  [last] y = MatMul(d, w4) }"""


def chain(seed=0):
    """`fragile` reads a huge feature that it ignores, beside the small ones that matter."""
    weights = [noise(128, 128 if n < 4 else 16, seed=seed + n) / 11 for n in range(5)]
    weights[2][:, 0] *= 300
    weights[3][0] = 0
    return onnx_proto(CHAIN, **{f"w{n}": each for n, each in enumerate(weights)})


@pytest.fixture
def project(tmp_path, monkeypatch):
    session = onnxruntime.InferenceSession(chain().SerializeToString())
    for seed, split in enumerate(("calibration", "evaluation"), 10):
        samples = noise(240, 1, 1, 128, seed=seed)
        labels = session.run(None, {"x": samples})[0].argmax(axis=1)
        np.save(tmp_path / f"{split}.npy", samples)
        np.save(tmp_path / f"{split}_labels.npy", labels)
    data = [f"dataset.{path.stem}={path.name}" for path in tmp_path.glob("*.npy")]
    limits = ["compare.least_share=88", "report.ranking_samples=0", "report.recipe_samples=0"]
    made = project_of(tmp_path, chain(), "dataset=arrays", *data, "preprocess=plain", *limits)
    monkeypatch.chdir(made)
    monkeypatch.setattr(command, "bring_up_to_date", lambda *stages: repro(made, *stages))
    return made


def tuned(project):
    return yaml.safe_load((project / "tuned.yaml").read_text())["plan"]


def frontier(project):
    return pd.read_csv(project / "metrics/frontier.csv", index_col="candidate")


def graph_hash(project, precision="int8"):
    content = (project / f"artifacts/onnx/{precision}.onnx").read_bytes()
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def on_device(project, python, backend):
    device = {"host": "orin", "python": str(python), "folder": str(project.parent / "there")}
    change(project, use={"device": "ssh", "backend": backend}, device=device)


def test_with_no_device_the_pipeline_rebuilds_what_was_chosen_by_estimate(project, tmp_path):
    change(project, use={"calibration": "auto"}, calibration={"rescaling": False})
    said = narrowgauge("tune")
    assert not (project / "artifacts/batches/evaluation").exists()
    plan, table = tuned(project), frontier(project)
    assert [plan["layers"][name] for name in LAYERS[:4]] == ["int8", "int8", "int8", "fp16"]
    assert "estimated" in plan["speed"]
    assert "95% interval" in plan["accuracy"]
    assert "only estimated" in said
    assert (table["passes"]["fp16"], table["passes"]["int8"]) == (True, False)
    assert (set(table["samples"]), set(table["timed_by"])) == ({120}, {"estimate"})
    assert table["latency_ms"].isna().all()

    repro(project)
    assert graph_hash(project) == plan["graph"]
    (cost,) = table["estimated_relative_bytes"][table["chosen"]]
    assert summary(project)["int8"]["estimated_relative_bytes"] == pytest.approx(cost, abs=1e-3)
    narrowgauge("compare", "--no-baseline")
    page = (project / "report/index.html").read_text()
    assert "What tune tried: an estimate" in page
    assert page.count('<circle class="chosen"') == 1
    assert "No graph of this run" not in page

    text = (project / "tuned.yaml").read_text()
    (project / "tuned.yaml").write_text(text + "# A comment.\n")
    assert repro(project) == set()
    (project / "tuned.yaml").write_text(text.replace("first: int8", "first: FP16"))
    assert "stale" in narrowgauge("compare", "--no-baseline", status=2)
    assert "quantize" in repro(project)
    assert "No graph of this run" in (project / "report/index.html").read_text()
    layers = pd.read_csv(project / "metrics/layers.csv", index_col="layer")
    assert list(layers["precision"][["first", "second"]]) == ["fp16", "int8"]

    (project / "tuned.yaml").unlink()
    repro(project)
    assert summary(project)["int8"]["drop"] > 12
    assert "What tune tried" not in (project / "report/index.html").read_text()

    (project / "tuned.yaml").write_text(text)
    onnx.save(chain(seed=1), tmp_path / "model.onnx")
    assert "tuned.yaml was made for another model" in failed_repro(project)


def test_a_limit_too_fine_is_refused_with_the_samples_that_it_needs(project):
    change(project, use={"calibration": "auto"}, compare={"least_share": 99.5})
    said = narrowgauge("tune", status=None)
    assert "compare.least_share allows 0.5 points" in said
    assert "at least 328 calibration samples" in said  # 200 to judge, and 128 to fit
    assert not (project / "tuned.yaml").exists()


def test_without_labels_the_tasks_own_measure_judges_and_fp8_is_a_choice(project):
    change(project, dataset={"calibration_labels": None})
    change(project, precisions=["fp32", "fp16", "int8", "fp8"], compare={"least_share": 75})
    assert "compare.least_agreement=75 stands for that limit" in narrowgauge("tune", "--builds", 6)
    table = frontier(project)
    assert set(table["measure"]) == {"agreement"}
    assert len(table) <= 6
    assert tuned(project)["layers"]["fragile"] == "fp8"
    clone = Workspace.snapshot().clone(project.parent / "point", shares_cache=True)
    assert tuned(clone) == tuned(project)  # so a sweep obeys it before it is committed
    repro(project, "quantize")
    assert graph_hash(project, "fp8") == tuned(project)["graph"]
    change(project, precisions=["fp32", "int8"])
    assert "Add fp8 to `precisions`" in failed_repro(project)


def test_on_a_device_it_goes_on_after_an_interruption(project, sent, tmp_path, monkeypatch):
    on_device(project, python_with_gpu(tmp_path / "site", setup="gpu.int8_speed = 1.25"), "auto")
    built = []
    build = DeviceRuns.build

    def interrupted(self, model, graph, precision):
        built.append(graph.stem)
        if len(built) == 3:
            raise KeyboardInterrupt
        return build(self, model, graph, precision)

    monkeypatch.setattr(DeviceRuns, "build", interrupted)
    narrowgauge("tune", "--builds", 3, status=None)
    assert not (project / "tuned.yaml").exists()
    assert "going on from" in narrowgauge("tune", "--builds", 3)
    assert built[:2] == ["fp16", "int8"]
    assert built[2:] == [built[2]] * 2
    plan, table = tuned(project), frontier(project)
    assert (plan["device"], plan["layers"]["fragile"]) == ("Orin", "fp16")
    assert list(table["speedup"]) == [1, 1.25, 1.25]
    assert list(table["chosen"]) == [False, False, True]
    assert table["runtime"].iloc[2].startswith("tensorrt")
    assert not (project / ".narrowgauge/tune").exists()

    shutil.rmtree(tmp_path / "site")
    monkeypatch.setenv("NARROWGAUGE_OFFLINE", "1")
    repro(project, "quantize")
    assert graph_hash(project) == plan["graph"]


def test_an_engine_that_parts_from_its_graph_does_not_pass(project, sent, tmp_path):
    spoilt = "gpu.int8_speed = 2\ngpu.spoil = lambda outputs: [y.fill(0) for y in outputs.values()]"
    on_device(project, python_with_gpu(tmp_path / "site", setup=spoilt), "auto")
    narrowgauge("tune", "--builds", 3)
    assert list(frontier(project)["passes"]) == [True, False, False]
    assert set(tuned(project)["layers"].values()) == {"fp16"}


def test_onnx_runtimes_times_are_labelled_as_that(project, sent):
    on_device(project, bare_python("jetpack6"), "onnxruntime")
    assert "The times are ONNX Runtime's" in narrowgauge("tune", "--builds", 2)
    table = frontier(project)
    assert table["timed_by"].str.startswith("onnxruntime").all()
    assert (table["latency_ms"] > 0).all()


def test_the_manuals_steps_where_only_fp16_passes(project, tmp_path):
    change(project, calibration={"exclude": [name for name in LAYERS if name != "fragile"]})
    repro(project, "calibrate")
    run("bash", "-ec", documented("docs/tuning.md", "narrowgauge tune"), cwd=project)
    assert set(tuned(project)["layers"].values()) == {"fp16"}
    assert summary(project)["int8"]["kl"] == summary(project)["fp16"]["kl"]
    assert "tuned.yaml" in run("git", "ls-files", cwd=project)
    assert "to deploy fp16" in narrowgauge("export", tmp_path / "deploy")
