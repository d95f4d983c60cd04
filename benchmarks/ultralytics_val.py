"""Our mAP beside that of Ultralytics' `val`, on each of our graphs of one of its exports.

    python benchmarks/ultralytics_val.py DATA WORK

DATA and WORK are as for benchmarks/int8.py.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from int8 import last_line, peers_python
from int8_tables import line

VAL = """
import sys
from ultralytics import YOLO
found = YOLO(sys.argv[1]).val(data=sys.argv[2], batch=1, plots=False, project=sys.argv[3])
print(100 * found.box.map)
"""


def main(data: Path, work: Path) -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    peers = peers_python(work)
    folder = work / "ultralytics"
    shutil.rmtree(folder, ignore_errors=True)
    # A copy, since `val` writes a cache beside the labels.
    coco = shutil.copytree(data / "coco", folder / "coco")
    names = (coco / "classes.txt").read_text().splitlines()
    splits = {"train": "images/train2017", "val": "images/val2017"}
    described = folder / "data.yaml"
    described.write_text(json.dumps({"path": str(coco), **splits, "names": names}))
    project = folder / "project"
    settings = ["model=onnx", f"model.path={data}/onnx/yolov8n.onnx", "backend=onnxruntime"]
    settings += ["dataset=ultralytics", f"dataset.path={described}", "report.ranking_samples=0"]
    subprocess.run(["narrowgauge", "init", project, *settings], check=True)
    subprocess.run(["dvc", "repro"], cwd=project, check=True)
    for precision, ours in json.loads((project / "metrics/summary.json").read_text()).items():
        command = [
            peers,
            "-c",
            VAL,
            project / f"artifacts/onnx/{precision}.onnx",
            described,
            folder,
        ]
        theirs = last_line(command, folder / f"{precision}.log")
        print(line(precision, [f"{ours['map']:.2f}", f"{float(theirs or 'nan'):.2f}"]))


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
