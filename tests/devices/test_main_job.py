"""The Jetson guide from end to end, with YOLOv8n and coco-mini.

ONNX Runtime under JetPack 6's Python stands in for TensorRT at the far end of the connection.
"""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from exporting import scale_output
from helpers import shell
from manual import documented
from projects import narrowgauge, summary
from ssh_server import bare_python
from target import install_programs, nvinfer_input, nvinfer_settings, parsed_boxes, run_script

from narrowgauge.backends.session import Session
from narrowgauge.common.graphs import load_graph
from narrowgauge.data.preview import stored_recipe
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.runner.readings.reading import Reading
from narrowgauge.tasks.average_precision import Matching

pytestmark = pytest.mark.slow
GUIDE = "docs/jetson.md"
QUICK = "calibration=max calibration.samples=8 model.keep_batch=true report.ranking_samples=0"
IN_DEEPSTREAM = 24  # images


def save_as_ultralytics(real_data, folder):
    coco = json.loads((real_data / "coco-mini/instances_val2017.json").read_text())
    labels = {each["id"]: label for label, each in enumerate(coco["categories"])}
    shutil.copytree(real_data / "coco-mini/val2017", folder / "images/val")
    (folder / "labels/val").mkdir(parents=True)
    for image in coco["images"]:
        lines = []
        for each in coco["annotations"]:
            if each["image_id"] == image["id"] and not each["iscrowd"]:
                box = np.divide(each["bbox"], [image["width"], image["height"]] * 2)
                box[:2] += box[2:] / 2
                lines.append(" ".join(map(str, [labels[each["category_id"]], *box])))
        (folder / "labels/val" / image["file_name"]).with_suffix(".txt").write_text(
            "\n".join(lines)
        )
    splits = {"train": str(real_data / "coco/images/train2017"), "val": "images/val"}
    names = [each["name"] for each in coco["categories"]]
    (folder / "data.yaml").write_text(json.dumps({"path": str(folder), **splits, "names": names}))


def found_in_deepstream(folder, manifest):
    """What nvinfer's scaling, the exported graph and the box parser make of the samples."""
    settings = nvinfer_settings((folder / "nvinfer.txt").read_text())
    session = Session(load_graph(folder / "deepstream.onnx"))
    detections = []
    for row, frame in enumerate(manifest.frames[:IN_DEEPSTREAM]):
        rgb = stored_recipe(manifest).undo(first_images(manifest)[row], "chw")
        (rows,) = session.run({session.inputs[0].name: nvinfer_input(settings, rgb)[None]}).values()
        found = parsed_boxes(rows[0], settings)
        found[:, 2:] = (found[:, 2:] - [*frame[:2], 0, 0]) / np.tile(frame[2:], 2)
        detections.append(np.column_stack([np.full(len(found), row), found]))
    return np.concatenate(detections)


def check_the_parsers_boxes(project):
    manifest = Manifest.load(project / "artifacts/batches/evaluation")
    measured = Predictions.load(project / "artifacts/predictions/int8.npz").decoded["detections"]
    measured = measured[measured[:, 0] < IN_DEEPSTREAM]
    deployed = found_in_deepstream(project / "deploy", manifest)
    truth = manifest.boxes[:IN_DEEPSTREAM]
    # The parser keeps one class of each box, and so loses 4 of these 139 objects. A second class
    # hardly ever has a score over a half.
    for least_score, tolerance in ((0.25, 1), (0.5, 0.01)):
        ours, theirs = (
            Matching(truth, rows[rows[:, 2] >= least_score]).by_class()["map"].mean()
            for rows in (measured, deployed)
        )
        assert theirs == pytest.approx(ours, abs=tolerance)
        assert ours > 20


def follow_to_deepstream(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(Reading, "check_samples", 4)
    narrowgauge(*shlex.split(documented(GUIDE, "narrowgauge export"))[1:], "--precision=int8")
    check_the_parsers_boxes(project)

    note = 'echo "$(basename "$0") $*" >> calls'
    source = "DeepStream-Yolo/nvdsinfer_custom_impl_Yolo"
    git = f"mkdir -p {source}; touch {source}/nvdsparsebbox_Yolo.cpp"
    install_programs(
        project.parent / "there", monkeypatch, git=git, make=note, **{"deepstream-app": note}
    )
    assert "deepstream.engine: pass" in shell(documented(GUIDE, "cd deploy"))
    shell(documented(GUIDE, "sh deepstream_parser.sh"), cwd="deploy")
    make, app = (line.split() for line in Path("deploy/calls").read_text().splitlines())
    keys = nvinfer_settings(Path("deploy/nvinfer.txt").read_text())["property"]
    assert Path(keys["custom-lib-path"]).parent == Path(make[-1])
    assert Path("deploy", keys["model-engine-file"]).is_file()
    assert "nvinfer.txt" in Path("deploy", app[-1]).read_text()

    scale_output("deploy/int8.onnx", "output0", np.c_[[1, 1, 1.3, 1.3] + [1] * 80])
    assert run_script(project / "deploy", "check.py", "--runtime", "onnxruntime", "int8") == 1


def test_yolov8n_is_measured_on_a_device_and_deployed(real_data, tmp_path, sent, monkeypatch):
    (tmp_path / "yolov8n.onnx").symlink_to(real_data / "onnx/yolov8n.onnx")
    save_as_ultralytics(real_data, tmp_path)
    more = f"{QUICK} backend=onnxruntime device.python={bare_python('jetpack6')}"
    commands = documented(GUIDE, "narrowgauge init detector")
    shell(commands.replace("init detector", f"init detector {more}"), cwd=tmp_path)
    project = tmp_path / "detector"
    fp32, int8 = (summary(project)[name] for name in ("fp32", "int8"))
    # Other code gives 44.34, with grey padding and with COCO's crowds.
    assert (fp32["samples"], fp32["map"]) == (79, pytest.approx(44.34, abs=1.5))
    assert fp32["map"] - 5 < int8["map"] != fp32["map"]
    timed = json.loads((project / "metrics/engines.json").read_text())["int8"]
    assert int8["runtime"] == timed["runtime"]
    assert timed["runtime"].startswith("onnxruntime 1.1")
    page = (project / "report/index.html").read_text()
    assert all(f"{figure:.2f}" in page for figure in (int8["map"], timed["speedup"]))
    follow_to_deepstream(project, monkeypatch)
