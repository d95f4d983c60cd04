"""FP8, attention and DLA beside Model Optimizer, for docs/measurements.md.

    python benchmarks/devices.py DATA WORK [--models NAME ...] [--tools PATTERN ...]

The method and the arguments are those of benchmarks/int8.py. Nothing is timed.
"""

import argparse
import json
from fnmatch import fnmatchcase
from pathlib import Path

from int8 import HERE, Bench, original_of, peers_python
from int8_models import IMAGENET, MODELS, Model
from int8_tables import error, planned_mb, replace_block, table

from narrowgauge.tasks.outputs import Outputs

PEERS_IN_FP8 = {
    "modelopt:entropy,fp8": "FP8: Model Optimizer, entropy",
    "modelopt:max,fp8": "FP8: Model Optimizer, max",
}
FP8 = {**PEERS_IN_FP8, "ours:auto,fp8": "**FP8: narrowgauge**"}
ATTENTION = {
    "modelopt:entropy": "INT8: Model Optimizer, entropy",
    "ours:auto": "**INT8: narrowgauge**",
    "ours:auto,attention": "INT8: with `calibration.attention=true`",
}
DLA = {"ours:auto,dla": "INT8: for `dla`"}
DINOV2 = Model("facebook/dinov2-small", IMAGENET, calibration=48, evaluation=100, task=Outputs())
CASES = {
    "ResNet-18": (MODELS["ResNet-18"], FP8 | DLA),
    "YOLOv8n": (MODELS["YOLOv8n"], FP8 | DLA),
    "DINOv2-S": (DINOV2, FP8 | ATTENTION),
    "ViT-B/16": (MODELS["ViT-B/16"], FP8 | ATTENTION),
}


def write_table(results: dict, page: Path) -> None:
    errors = table("Error", results, FP8 | ATTENTION | DLA, error)
    sizes = table("RTX's plan, MB", results, FP8 | ATTENTION, planned_mb)
    replace_block(page, "devices", errors + sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark FP8, attention and DLA.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="*", choices=list(CASES), default=list(CASES))
    parser.add_argument("--tools", nargs="*", default=["*"], help="such as 'ours:*'")
    arguments = parser.parse_args()
    peers = peers_python(arguments.work)
    stored = arguments.work / "devices.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for name in arguments.models:
        model, tools = CASES[name]
        folder = arguments.work / name.replace("/", "")
        folder.mkdir(exist_ok=True)
        bench = Bench(
            model, original_of(model, arguments.data, folder, peers), arguments.data, folder
        )
        for tool in (t for t in tools if any(fnmatchcase(t, each) for each in arguments.tools)):
            row = bench.row(tool, peers)
            if tool in DLA:  # which no GPU's plan says anything of
                row.pop("rtx", None)
            print(name, tool, row, flush=True)
            results.setdefault(name, {"rows": {}})["rows"][tool] = row
            stored.write_text(json.dumps(results, indent=1) + "\n")
    if all(results.get(n, {"rows": {}})["rows"].keys() >= t.keys() for n, (_, t) in CASES.items()):
        write_table({name: results[name] for name in CASES}, HERE.parent / "docs/measurements.md")


if __name__ == "__main__":
    main()
