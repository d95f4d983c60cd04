"""Run narrowgauge beside its peers, and write the tables in docs/measurements.md.

    python benchmarks/int8.py DATA WORK [--models NAME ...] [--tools PATTERN ...]

DATA is the folder that the tests take in NARROWGAUGE_TEST_DATA. WORK gets the peers' environment,
the tensors and the graphs. Each quantiser runs alone in a process of its own, on the same imported
graph and tensors. One scorer scores them all, and `lint` and TensorRT-RTX's plan give each graph's
cost. What --models and --tools leave out comes from the last run in WORK.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx_ir as ir
import psutil
from int8_models import MODELS, Model
from int8_tables import write_tables
from rtx_plan import plan_cost

from narrowgauge import BatchStream, NarrowgaugeError
from narrowgauge.backends.session import RUNTIME
from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.data.dataset import SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.verdict import lint
from narrowgauge.models.normalise import normalise
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.observe import observe

HERE = Path(__file__).parent
MOST_MEMORY_PERCENT = 85
OVERFLOW_SAMPLES = 16
# Chance moves a short run's time most, so it is taken as the median of three.
SHORT_SECONDS = 8

# ViT gets only the leaders, since scoring one of its graphs takes minutes.
LEADERS = ["ours:auto", "modelopt:max", "modelopt:entropy", "ort:Percentile"]
OTHERS = ["ort:MinMax", "nncf", "ours:mse", "ours:auto,rtx"]
TECHNIQUES = ["range_selection", "rescaling", "shifting", "rounding", "reconstruction"]
ABLATED = [f"ours:auto,stored,-{technique}" for technique in TECHNIQUES]
# Reconstruction sets the bias too, so bias correction shows only without it.
ABLATED += ["ours:auto,stored,-reconstruction,-bias_correction", "ours:auto,stored,extra_nodes"]
TIMED_ONLY = ["ours:auto,x10"]


def peers_python(work: Path) -> Path:
    python = work / "peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", work / "peers"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "peers.txt"], check=True)
    return python


def last_line(command: list, log: Path) -> str | None:
    """None if the command fails, or is stopped before it takes the machine down with it."""
    out = log.with_suffix(".out")
    with out.open("w") as output, log.open("w") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        while process.poll() is None:
            if psutil.virtual_memory().percent > MOST_MEMORY_PERCENT:
                print("Stopped: the machine is out of memory.", file=errors, flush=True)
                process.kill()
            time.sleep(0.1)
    return None if process.returncode else out.read_text().rstrip().rpartition("\n")[2]


def tools_for(model: Model) -> list[str]:
    if model.is_slow:
        return [*LEADERS, "modelopt:max,products"]
    return LEADERS + OTHERS + (ABLATED + TIMED_ONLY if model.is_ablated else [])


def cost_of(graph: Path, batch: int, tool: str) -> dict:
    """By `lint` for classic TensorRT, and by TensorRT-RTX's plan if it builds the graph."""
    cost = {}
    if tool != "fp16":
        verdict = lint(load_graph(graph), "tensorrt", batch)
        cost["lint"] = {
            "bytes": verdict.relative_bytes,
            "kernels": verdict.relative_kernels,
            "findings": len(verdict.findings),
            "breaks_rules": verdict.breaks_rules,
        }
    try:
        cost["rtx"] = plan_cost(graph, batch)
    except NarrowgaugeError as error:
        print(str(error)[:300])
    return cost


class Bench:
    """One model's float graph, tensors and reference outputs, in its folder."""

    def __init__(self, model: Model, original: ir.Model, data: Path, folder: Path) -> None:
        self.model, self.folder = model, folder
        graph, target = normalise(original, model.recipe.request())
        save_graph(graph, folder / "fp32.onnx")
        drawn, listed = model.splits(data)
        decode(SampleSet(drawn), model.recipe, target, folder / "calibration")
        tensors = next(iter(BatchStream(folder / "calibration", len(drawn)))).tensors
        np.save(folder / "samples.npy", tensors)
        names = [each.name for each in drawn[:OVERFLOW_SAMPLES]]
        statistics = observe(graph, image_feeds(graph, tensors), names)
        save_graph(to_fp16(graph, statistics), folder / "fp16.onnx")
        manifest = decode(SampleSet(listed), model.recipe, target, folder / "evaluation")
        self.truth = Truth(manifest, model.label_offset)
        self.counts = {"calibration": len(drawn), "evaluation": len(listed)}
        self.metadata = dict(graph.metadata_props)
        self.reference = self.predictions(folder / "fp32.onnx")

    def predictions(self, graph: Path) -> Predictions:
        model = load_graph(graph)
        model.graph.sort()
        # Peers drop the metadata, which says how the outputs are read.
        model.metadata_props.update(self.metadata)
        decoding = Decoding(self.model.task)
        return run_graph(model, self.folder / "evaluation", decoding, f"scoring {graph.name}")

    def errors(self, found: Predictions) -> dict:
        return Scorer(self.model.task, self.reference, self.truth).score(found).summary

    def row(self, tool: str, peers: Path) -> dict:
        folder, python = self.folder, sys.executable if tool.startswith("ours") else peers
        out = folder / f"{re.sub('[:,]', '_', tool)}.onnx"
        inputs = [folder / "fp32.onnx", folder / "samples.npy"]
        command = [python, HERE / "quantizers.py", tool, *inputs, out]
        log = out.with_suffix(".log")
        if not (printed := last_line(command, log)):
            return {"failed": "did not finish"}
        runs = [json.loads(printed)]
        if runs[0]["seconds"] < SHORT_SECONDS and "stored" not in tool:
            runs += [json.loads(last_line(command, log)) for _ in range(2)]
        row = sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]
        if tool in TIMED_ONLY:
            return row
        try:
            row |= self.errors(self.predictions(out))
        except NarrowgaugeError as error:
            print(error)
            return row | {"failed": "its graph does not run"}
        return row if ",-" in tool else row | cost_of(out, self.model.batch, tool)

    def rows(self, patterns: list[str], peers: Path) -> Iterator[tuple[str, dict]]:
        yield "fp32", self.errors(self.reference)
        yield "fp16", cost_of(self.folder / "fp16.onnx", self.model.batch, "fp16")
        for tool in tools_for(self.model):
            if any(fnmatchcase(tool, pattern) for pattern in patterns):
                yield tool, self.row(tool, peers)


def original_of(model: Model, data: Path, folder: Path, peers: Path) -> ir.Model:
    if not model.is_on_hub:
        return load_graph(data / model.source)
    path, log = folder / "original.onnx", folder / "export.log"
    export = [peers, HERE / "export_models.py", model.source, path]
    if not path.exists() and last_line(export, log) is None:
        sys.exit(f"{model.source} could not be downloaded or exported; see {log}")
    return load_graph(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark INT8 calibration.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="*", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--tools", nargs="*", default=["*"], help="such as 'ours:*'")
    arguments = parser.parse_args()
    peers = peers_python(arguments.work)
    stored = arguments.work / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for name in arguments.models:
        model, folder = MODELS[name], arguments.work / name.replace("/", "")
        folder.mkdir(exist_ok=True)
        original = original_of(model, arguments.data, folder, peers)
        bench = Bench(model, original, arguments.data, folder)
        result = results.setdefault(name, {"rows": {}})
        result |= {"batch": model.batch, "runtime": RUNTIME, **bench.counts}
        for tool, row in bench.rows(arguments.tools, peers):
            print(name, tool, row, flush=True)
            result["rows"][tool] = row
            stored.write_text(json.dumps(results, indent=1) + "\n")
    if all(
        tool in results.get(n, {}).get("rows", ())
        for n, m in MODELS.items()
        for tool in tools_for(m)
    ):
        results = {name: results[name] for name in MODELS}
        write_tables(results, HERE.parent / "docs/measurements.md")


if __name__ == "__main__":
    main()
