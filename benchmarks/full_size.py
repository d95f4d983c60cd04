"""The cost of full-size data, for docs/measurements.md. It needs Linux and about 10 GB of disk.

    python benchmarks/full_size.py DATA WORK [--cases NAME ...]

The models and images are small or repeated, so that what grows is the part that is measured.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

RANDOM = np.random.default_rng(0)
QUICK = ["backend=onnxruntime", "precisions=[fp32,int8]"]


def cost(project: Path, command: str) -> str:
    """The seconds on the clock, and the peak memory of the largest process."""
    start = time.perf_counter()
    with (project / "log.txt").open("a") as log:
        process = subprocess.Popen(command.split(), cwd=project, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    # `compare` may well find a regression here.
    if status and "compare" not in command:
        raise SystemExit(f"{command} failed; see {project / 'log.txt'}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


def stage(project: Path, name: str) -> str:
    return cost(project, f"python stages/{name}.py")


def project_in(folder: Path, *settings: str) -> Path:
    subprocess.run(["narrowgauge", "init", "project", *settings], cwd=folder, check=True)
    return folder / "project"


def save_model(path: Path, convolutions: int, classes: int) -> None:
    """A residual classifier of 8x8 images, with 16 channels."""
    weights = {"first": RANDOM.normal(0, 0.3, (16, 3, 3, 3))}
    nodes = [helper.make_node("Conv", ["x", "first"], ["t0"], pads=[1] * 4)]
    for n in range(1, convolutions):
        weights[f"w{n}"] = RANDOM.normal(0, 0.1 / convolutions**0.5, (16, 16, 3, 3))
        nodes += [
            helper.make_node("Conv", [f"t{n - 1}", f"w{n}"], [f"c{n}"], pads=[1] * 4),
            helper.make_node("Add", [f"c{n}", f"t{n - 1}"], [f"a{n}"]),
            helper.make_node("Relu", [f"a{n}"], [f"t{n}"]),
        ]
    weights["last"] = RANDOM.normal(0, 1, (16, classes))
    nodes += [
        helper.make_node("GlobalAveragePool", [f"t{convolutions - 1}"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "last"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, 8, 8])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["N", classes])],
        [numpy_helper.from_array(np.float32(array), name) for name, array in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )


def arrays_project(folder: Path, samples: int, classes: int, *settings: str) -> Path:
    for name, count in (("calibration", 128), ("evaluation", samples)):
        np.save(folder / f"{name}.npy", RANDOM.integers(0, 256, (count, 8, 8, 3), np.uint8))
    np.save(folder / "labels.npy", RANDOM.integers(0, classes, samples))
    data = "dataset.calibration=calibration.npy dataset.evaluation=evaluation.npy"
    own = f"model=onnx model.path=m.onnx dataset=arrays {data} dataset.evaluation_labels=labels.npy"
    return project_in(folder, *own.split(), "preprocess=plain", *QUICK, *settings)


def layers(folder: Path, data: Path) -> dict[str, str]:
    found = {}
    for count in (100, 300, 1000):
        (own := folder / str(count)).mkdir()
        save_model(own / "m.onnx", count, 10)
        project = arrays_project(own, 16, 10)
        cost(project, "dvc repro calibrate")
        for name in ("quantize", "rank_layers"):
            found[f"`{name}`, {count:,} convolutions"] = stage(project, name)
    return found


def lists(folder: Path, data: Path) -> dict[str, str]:
    save_model(folder / "m.onnx", 2, 1000)
    (folder / "images").mkdir()
    for row in range(51_000):
        pixels = RANDOM.integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{row}.png")
    # A link to the folder for each 1,000 lines makes every line another path.
    for part in range(1200):
        (folder / f"part{part}").symlink_to("images")
    lines = (f"part{n // 1000}/{50_000 + n % 1000}.png,{n // 1200}\n" for n in range(1_200_000))
    with (folder / "train.txt").open("w") as file:
        file.writelines(lines)
    (folder / "val.txt").write_text("".join(f"images/{n}.png,{n % 1000}\n" for n in range(50_000)))
    own = "model=onnx model.path=m.onnx dataset=images preprocess=plain calibration=mse"
    splits = ["dataset.calibration=train.txt", "dataset.evaluation=val.txt"]
    project = project_in(folder, *own.split(), *splits, *QUICK)
    found = {"`configure`, the first time": stage(project, "configure")}
    cost(project, "dvc repro")
    found["`decode@calibration`"] = cost(project, "python stages/decode.py calibration")
    cost(project, "dvc repro")
    found["An idle `dvc repro`"] = cost(project, "dvc repro")
    found["`compare`"] = cost(project, "narrowgauge compare --no-baseline")
    return found


def classes(folder: Path, data: Path) -> dict[str, str]:
    save_model(folder / "m.onnx", 2, 21_000)
    project = arrays_project(folder, 50_000, 21_000, "calibration=mse")
    cost(project, "dvc repro")
    size = (project / "artifacts/predictions/int8.npz").stat().st_size
    return {
        "`evaluate@int8`": cost(project, "python stages/evaluate.py int8"),
        "`report`": stage(project, "report"),
        "INT8's predictions on disk": f"{size / 1e6:.0f} MB",
    }


def detector(folder: Path, data: Path) -> dict[str, str]:
    """Yolo-Fastest on 40 copies of 128 COCO images."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
        for path in (data / f"coco/{kind}/val2017").iterdir():
            for copy in range(40):
                (folder / kind / f"{copy}_{path.name}").symlink_to(path)
    model = data / "darknet/yolo-fastest-1.1"
    own = [
        *("model=darknet", f"model.cfg={model}.cfg", f"model.weights={model}.weights"),
        *("dataset=detection", f"dataset.calibration={data}/coco/images/train2017"),
        *("dataset.evaluation=images", "calibration=mse", "report.ranking_samples=0"),
    ]
    project = project_in(folder, *own, "backend=onnxruntime", "decode.evaluation_as_bytes=true")
    cost(project, "dvc repro")
    size = sum(each.stat().st_size for each in project.glob("artifacts/batches/evaluation/*"))
    return {"`report`": stage(project, "report"), "The samples as bytes": f"{size / 1e6:,.0f} MB"}


CASES = {each.__name__: each for each in (layers, lists, classes, detector)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark full-size data.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cases", nargs="*", choices=list(CASES), default=list(CASES))
    arguments = parser.parse_args()
    for name in arguments.cases:
        folder = arguments.work.absolute() / f"full_size_{name}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        print(name, json.dumps(CASES[name](folder, arguments.data.absolute()), indent=1))


if __name__ == "__main__":
    main()
