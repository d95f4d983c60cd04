"""YOLOv8n's evaluation by SSH beside a local one: its time, the bytes sent, and the peak memory.

    python benchmarks/ssh.py DATA WORK [--images 79 1000 5000] [--rounds 3] [--saved-file]

The device is this machine, behind an OpenSSH server on the loopback address, and ONNX Runtime runs
the graph on both sides. A run is DVC's stage `evaluate@fp32`. coco-mini's images are repeated, each
copy with another mark in a corner, so that no two are sent as one. `--saved-file` also exports the
project, and gives the size of what `check.py --save` writes for all three precisions. 5,000 images
need 20 GB in WORK.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from omegaconf import OmegaConf
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from ssh_server import running_server, script

STAGE = "evaluate@fp32"
# A parent of its own, since a process inherits the peak of the one that started it.
WITH_PEAK = """import pathlib, resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)"""


@dataclass(frozen=True)
class Run:
    seconds: float
    sent_mb: float
    peak_here_mb: float
    peak_there_mb: float


def repeat_images(source: Path, target: Path, count: int) -> Path:
    coco = json.loads((source / "instances_val2017.json").read_text())
    (target / "val2017").mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        copy, place = divmod(number, len(coco["images"]))
        image = coco["images"][place]
        picture = Image.open(source / "val2017" / image["file_name"]).convert("RGB")
        picture.paste((4 * copy % 256, copy // 64 * 16, 0), (0, 0, 8, 8))
        picture.save(target / f"val2017/{number}.jpg", quality=95)
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        for each in (each for each in coco["annotations"] if each["image_id"] == image["id"]):
            annotations.append(each | {"id": len(annotations) + 1, "image_id": number})
    path = target / "instances_val2017.json"
    path.write_text(json.dumps(coco | {"images": images, "annotations": annotations}))
    return path


def run(*command: object, cwd: Path) -> None:
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def with_peak(path: Path) -> list[str]:
    """The start of a command that leaves its largest process's peak there, in KiB."""
    return [sys.executable, "-c", WITH_PEAK, str(path)]


def taken(path: Path) -> str:
    text = path.read_text() if path.exists() else "0"
    path.unlink(missing_ok=True)
    return text


class Bench:
    def __init__(self, data: Path, folder: Path, count: int) -> None:
        self.folder = folder
        self.project = folder / "project"
        settings = {
            "model": "onnx",
            "model.path": data / "onnx/yolov8n.onnx",
            "dataset": "detection",
            "dataset.calibration": data / "coco/images/train2017",
            "dataset.evaluation": repeat_images(data / "coco-mini", folder / "images", count),
            "calibration": "max",
            "calibration.samples": 8,
            "backend": "onnxruntime",
        }
        words = (f"{key}={value}" for key, value in settings.items())
        run("narrowgauge", "init", self.project, *words, cwd=folder)
        python = shlex.join([*with_peak(folder / "peak there"), sys.executable])
        self.python = script(folder / "python", f'exec {python} "$@"')

    def use(self, device: str) -> None:
        params = OmegaConf.load(self.project / "params.yaml")
        params.use.device = device
        there = {"host": "orin", "python": str(self.python), "folder": str(self.folder / "there")}
        params.device = there if device == "ssh" else {}
        OmegaConf.save(params, self.project / "params.yaml")
        run("dvc", "repro", "decode@evaluation", "build@fp32", cwd=self.project)

    def timed(self, ssh_log: Path) -> Run:
        peak = self.folder / "peak here"
        start = time.perf_counter()
        run(*with_peak(peak), "dvc", "repro", "--force", "--single-item", STAGE, cwd=self.project)
        seconds = time.perf_counter() - start
        sent = sum(map(int, re.findall(r"Transferred: sent (\d+)", taken(ssh_log))))
        here, there = (int(taken(path)) * 1024 / 1e6 for path in (peak, self.folder / "peak there"))
        return Run(seconds, sent / 1e6, here, there)

    def round(self, ssh_log: Path) -> dict[str, Run]:
        self.use("local")
        local = self.timed(ssh_log)
        self.use("ssh")
        shutil.rmtree(self.folder / "there", ignore_errors=True)
        return {"local": local, "SSH": self.timed(ssh_log), "SSH again": self.timed(ssh_log)}

    def saved_mb(self) -> float:
        deploy = self.folder / "deploy"
        run("narrowgauge", "export", deploy, "--with-evaluation", cwd=self.project)
        options = ["--runtime", "onnxruntime", "--save", "measured.zip", "fp32", "fp16", "int8"]
        run(sys.executable, "check.py", *options, cwd=deploy)
        return (deploy / "measured.zip").stat().st_size / 1e6


def print_rows(count: int, rounds: list[dict[str, Run]]) -> None:
    medians = {
        name: Run(*map(statistics.median, zip(*(astuple(r[name]) for r in rounds), strict=True)))
        for name in rounds[0]
    }
    for name, each in medians.items():
        print(
            f"| {count} | {name} | {each.seconds:.1f} | "
            f"{each.seconds / medians['local'].seconds:.2f} | {each.sent_mb:.2f} | "
            f"{each.peak_here_mb:.0f} | {each.peak_there_mb:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare an evaluation by SSH with a local one.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[79])
    parser.add_argument("--rounds", type=int, default=3, help="the figures are their medians")
    parser.add_argument("--saved-file", action="store_true")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print("| Images | Run | Seconds | Times local | MB sent | Peak MB here | Peak MB there |")
    print("|---" * 7 + "|")
    sizes = {}
    with tempfile.TemporaryDirectory() as name, running_server(Path(name)):
        ssh_log = Path(name, "client log")
        # At this level, the client says how many bytes it sent.
        options = ["-F", f"{name}/config", "-oLogLevel=VERBOSE", "-E", str(ssh_log)]
        client = shlex.join([str(shutil.which("ssh")), *options])
        programs = script(Path(name, "bin/ssh"), f'exec {client} "$@"').parent
        os.environ["PATH"] = f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        for count in arguments.images:
            with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
                bench = Bench(arguments.data.resolve(), Path(folder).resolve(), count)
                print_rows(count, [bench.round(ssh_log) for _ in range(arguments.rounds)])
                if arguments.saved_file:
                    sizes[count] = bench.saved_mb()
    for count, size in sizes.items():
        print(f"\nFor {count} images, check.py saves {size:.2f} MB.")


if __name__ == "__main__":
    main()
