"""Run narrowgauge beside its peers, and write the tables in docs/measurements.md.

    python benchmarks/int8.py DATA WORK [--models NAME ...]

DATA is the folder that the tests take in NARROWGAUGE_TEST_DATA. WORK gets the peers' environment,
the tensors and the graphs. Each quantiser runs alone in a process of its own, on the same imported
graph and tensors, and one scorer scores them all. With --models, the others come from WORK.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
from int8_tables import write_tables

from narrowgauge import BatchStream, NarrowgaugeError
from narrowgauge.backends.session import RUNTIME
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.data.dataset import SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.image_list import read_image_list
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import draw
from narrowgauge.evaluation.collect import Task
from narrowgauge.evaluation.metrics import classification_metrics
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.graphs import load_graph, save_graph
from narrowgauge.models.normalise import normalise
from narrowgauge.quantize.placement import weighted_layers

HERE = Path(__file__).parent
MOST_MEMORY_PERCENT = 85
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET = Recipe("centre_crop", 224, "pillow_bicubic", 0.875, mean=MEAN, std=STD)
INCEPTION = Recipe("stretch", scale=127.5, mean=1)

COMPARED = ["ort:MinMax", "ort:Percentile", "modelopt:entropy", "nncf", "ours:mse", "ours:auto"]
TECHNIQUES = [
    "range_selection",
    "rescaling",
    "shifting",
    "shifting_padded",
    "rounding",
    "bias_correction",
]
ABLATED = [f"ours:auto,stored,-{technique}" for technique in TECHNIQUES]
TIMED_ONLY = ["ours:entropy", "ours:entropy,stored", "ours:mse,x10", "ours:auto,x10"]


@dataclass(frozen=True)
class Model:
    source: str  # a file in DATA/onnx, or a name on the Hugging Face hub
    recipe: Recipe
    label_offset: int = 0
    calibration: int = 256
    evaluation: int = 1000

    @property
    def is_held_out(self) -> bool:
        return not self.source.endswith(".onnx")


MODELS = {
    "ResNet-18": Model("resnet18.onnx", IMAGENET),
    "EfficientNet-Lite0": Model("efficientnet_lite0.onnx", IMAGENET),
    "MobileNetV1-0.25": Model("mobilenet_v1_0.25_128.onnx", INCEPTION, label_offset=1),
    "ResNet-50": Model("timm/resnet50.a1_in1k", replace(IMAGENET, crop_fraction=0.95)),
    "ViT-B/16": Model("google/vit-base-patch16-224", INCEPTION, calibration=48, evaluation=200),
    "EfficientNet-B0": Model("timm/efficientnet_b0.ra_in1k", IMAGENET),
}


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


def int8_layers(graph: Path, float_graph: Path) -> str:
    """How many of the weighted layers TensorRT's build log shows with an Int8 input."""
    names = [layer.name for layer in weighted_layers(load_graph(float_graph).graph)]
    with tempfile.TemporaryDirectory() as folder:
        precisions = TensorRT().build(graph, Path(folder), Path(folder)).precisions
    return f"{sum(precisions.get(name) == 'int8' for name in names)} of {len(names)}"


def measure(model: Model, original: Path, images: Path, folder: Path, peers: Path) -> dict:
    graph, target = normalise(load_graph(original), model.recipe.request())
    float_graph, tensors, out = folder / "fp32.onnx", folder / "samples.npy", folder / "int8.onnx"
    save_graph(graph, float_graph)
    drawn = draw(read_image_list(images / "calibration.txt"), model.calibration, seed=0)
    decode(SampleSet(drawn), model.recipe, target, folder / "calibration")
    np.save(tensors, next(iter(BatchStream(folder / "calibration", len(drawn)))).tensors)
    listed = read_image_list(images / "val.txt")[: model.evaluation]
    manifest = decode(SampleSet(listed), model.recipe, target, folder / "evaluation")
    targets = np.array(manifest.labels) + model.label_offset

    def scores(path: Path) -> np.ndarray:
        return run_graph(load_graph(path), folder / "evaluation", Task(), "scoring").scores

    reference = scores(float_graph)
    rows = {"fp32": classification_metrics(reference, reference, targets)}
    for name in COMPARED + ([] if model.is_held_out else TIMED_ONLY + ABLATED):
        python = sys.executable if name.startswith("ours") else peers
        command = [python, HERE / "quantizers.py", name, float_graph, tensors, out]
        cost = last_line(command, folder / f"{name.replace(':', '_')}.log")
        rows[name] = json.loads(cost) if cost else {"failed": "did not finish"}
        try:
            if cost and name not in TIMED_ONLY:
                rows[name] |= classification_metrics(reference, scores(out), targets)
        except NarrowgaugeError as error:
            print(error)
            rows[name]["failed"] = "its graph does not run"
        if cost and name == "ours:auto":
            rows[name]["int8_layers"] = int8_layers(out, float_graph)
        print(folder.name, name, rows[name], flush=True)
    counts = {"calibration": len(drawn), "evaluation": len(listed)}
    return {"held_out": model.is_held_out, "runtime": RUNTIME, **counts, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark INT8 calibration.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="*", choices=list(MODELS), default=list(MODELS))
    arguments = parser.parse_args()
    peers = peers_python(arguments.work)
    stored = arguments.work / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for name in arguments.models:
        model, folder = MODELS[name], arguments.work / name.replace("/", "")
        folder.mkdir(exist_ok=True)
        original = arguments.data / "onnx" / model.source
        if model.is_held_out:
            original = folder / "original.onnx"
            export = [peers, HERE / "export_models.py", model.source, original]
            if not original.exists() and last_line(export, folder / "export.log") is None:
                print(f"{name} could not be downloaded or exported; see {folder / 'export.log'}")
                continue
        results[name] = measure(model, original, arguments.data / "imagenet", folder, peers)
        results = {name: results[name] for name in MODELS if name in results}
        stored.write_text(json.dumps(results, indent=1) + "\n")
    if all(name in results for name, model in MODELS.items() if not model.is_held_out):
        write_tables(results, HERE.parent / "docs/measurements.md")


if __name__ == "__main__":
    main()
