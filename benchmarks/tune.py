"""`narrowgauge tune` against its targets, for docs/measurements.md.

    python benchmarks/tune.py DATA WORK [--cases NAME ...]

Each real model is tuned with no device, under a limit that its calibration samples can show. The
chosen graph and the default one are then scored on the evaluation set. The time and the memory are
those of the whole command, over those of the stage `quantize` with its one `auto` fit.

`simulated` runs the search on made-up devices whose every plan is tried. `ssh` tunes on this
machine behind an OpenSSH server on the loopback address, with ONNX Runtime, and then times the
choice and the plain candidates anew.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from ssh import WITH_PEAK
from task_models import BOXES

from narrowgauge.commands.current import configuration, site_of
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.devices.predicting import chunks_of
from narrowgauge.devices.site import graph_file
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.verdict import lint
from narrowgauge.pipeline.measured_project import decoding_settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_device import excess_time
from ssh_server import running_server

SEEDS = 100
MOST_TIME, MOST_MEMORY = 8, 1.5
# Model Optimizer's error and estimated bytes on YOLOv8n, from benchmarks/tasks.py.
PEERS_ERROR, PEERS_BYTES = 0.195, 0.63
MOBILENET = (
    "model=onnx model.path={data}/onnx/mobilenet_v1_0.25_128.onnx model.label_offset=1 "
    "dataset=images dataset.calibration={data}/imagenet/calibration.txt preprocess=inception "
    "dataset.evaluation={data}/imagenet/val.txt compare.least_agreement=93"
)


@dataclass(frozen=True)
class Case:
    settings: str
    figure: str
    most_figure: Callable[[float], float]  # from the default graph's
    most_bytes: float


CASES = {
    "PP-OCRv4": Case(
        "model=onnx model.path={data}/onnx/ppocrv4_rec.onnx preprocess=paddleocr dataset=images "
        "dataset.labels=text dataset.calibration={data}/iiit5k/train.txt "
        "dataset.evaluation={data}/iiit5k/test.txt compare.largest_output_error=0.04",
        "drop",
        lambda default: 1.5,
        0.8,
    ),
    "MobileNetV1-0.25": Case(MOBILENET, "kl", lambda default: 0.018, 0.85),
    "Yolo-Fastest": Case(
        "model=darknet model.cfg={data}/darknet/yolo-fastest-1.1.cfg "
        f"model.weights={{data}}/darknet/yolo-fastest-1.1.weights {BOXES} "
        "compare.largest_output_error=0.085",
        "output_error",
        lambda default: 0.6 * default,
        0.9,
    ),
    "YOLOv8n": Case(
        f"model=onnx model.path={{data}}/onnx/yolov8n.onnx {BOXES} "
        "compare.largest_output_error=0.127",
        "output_error",
        lambda default: 0.65 * PEERS_ERROR,
        PEERS_BYTES + 0.1,
    ),
}


def measured(*command: str) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GiB."""
    start = time.perf_counter()
    with tempfile.NamedTemporaryFile() as peak:
        subprocess.run([sys.executable, "-c", WITH_PEAK, peak.name, *command], check=True)
        return time.perf_counter() - start, int(Path(peak.name).read_text()) / 2**20


def new_project(project: Path, settings: str, data: Path) -> None:
    shutil.rmtree(project, ignore_errors=True)
    words = [word.format(data=data) for word in settings.split()]
    words += ["backend=onnxruntime", "compare.least_share=null"]
    subprocess.run(["narrowgauge", "init", project, *words], check=True)
    subprocess.run(["dvc", "repro", "calibrate", "decode@evaluation"], cwd=project, check=True)


def quantized() -> tuple[float, float]:
    measured(sys.executable, "stages/configure.py")
    return measured(sys.executable, "stages/quantize.py")


def real_model(case: Case) -> dict:
    folder = paths.BATCHES / "evaluation"
    current = configuration()
    decoding = decoding_settings(current).decoding()
    model = load_graph(paths.IMPORTED_GRAPH)
    truth = Truth(Manifest.load(folder), current.sections["model"].shared.label_offset)
    scorer = Scorer(decoding.task, run_graph(model, folder, decoding, "FP32"), truth)

    def figures() -> tuple[float, float]:
        graph = load_graph(paths.graph("int8"))
        summary = scorer.score(run_graph(graph, folder, decoding, "INT8")).summary
        verdict = lint(graph, "tensorrt", fixed_batch(model.graph) or 8)
        return summary[case.figure], verdict.relative_bytes

    fit_seconds, fit_gib = quantized()
    default, default_bytes = figures()
    seconds, gib = measured("narrowgauge", "tune")
    quantized()
    found, found_bytes = figures()
    return {
        f"default {case.figure}": default,
        "default est. bytes": default_bytes,
        case.figure: against(found, case.most_figure(default)),
        "est. bytes": against(found_bytes, case.most_bytes),
        "seconds of the fit and of tune": [round(fit_seconds), round(seconds)],
        "time over the fit's": against(seconds / fit_seconds, MOST_TIME),
        "memory over the fit's": against(gib / fit_gib, MOST_MEMORY),
    }


def against(figure: float, most: float) -> str:
    return f"{figure:.3g}, {'within' if figure <= most else 'BEYOND'} {most:.3g}"


def simulated() -> dict:
    excesses, builds = zip(*map(excess_time, range(SEEDS)), strict=True)
    misses = [each > 0.03 for each in excesses]
    return {
        "misses in the first 20 seeds": against(sum(misses[:20]), 1),
        f"misses in {SEEDS} seeds": against(sum(misses), SEEDS / 20),
        "largest excess": max(excesses),
        "builds": against(max(builds), 12),
    }


def by_ssh() -> dict:
    quantized()
    graphs = {name: load_graph(paths.graph(name)) for name in ("fp16", "int8")}
    measured("narrowgauge", "tune")
    quantized()
    graphs["chosen"] = load_graph(paths.graph("int8"))
    table = pd.read_csv(paths.FRONTIER, index_col="candidate")
    site = site_of(configuration())
    chunks = chunks_of(Manifest.load(paths.BATCHES / "evaluation"), graphs["fp16"])
    with contextlib.ExitStack() as cleanup:
        files = {
            name: site.settings("int8").engine_file(cleanup.enter_context(graph_file(graph)))
            for name, graph in graphs.items()
        }
        link = cleanup.enter_context(site.link())
        timings = link.time(files, chunks)
    passing = [name for name in ("fp16", "int8") if table["passes"][name]]
    speedups = {name: timings["chosen"].speedup_over(timings[name]) for name in passing}
    return {
        "timed by": link.machine.runtime,
        "chosen": table.index[table["chosen"]][0],
        "builds": against(len(table), 12),
        "speed-up and its interval, over each plain candidate that passes": speedups,
        "measurably slower": any(high < 1 for _, _, high in speedups.values()),
    }


def result_of(name: str, data: Path, work: Path) -> dict:
    if name == "simulated":
        return simulated()
    project = work / name
    if name in CASES:
        new_project(project, CASES[name].settings, data)
        with contextlib.chdir(project):
            return real_model(CASES[name])
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(Path(folder)) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.use(patch, Path(folder))
        device = f"device=ssh device.host=orin device.python={sys.executable}"
        new_project(project, f"{MOBILENET} {device} device.folder={folder}/there", data)
        with contextlib.chdir(project):
            return by_ssh()


def main() -> None:
    names = ["simulated", *CASES, "ssh"]
    parser = argparse.ArgumentParser(description="Benchmark narrowgauge tune.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cases", nargs="*", choices=names, default=names)
    arguments = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    data, work = arguments.data.absolute(), arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in arguments.cases:
        results[name] = result_of(name, data, work)
        (work / "tune.json").write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
