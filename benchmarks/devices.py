"""FP8, attention and DLA beside Model Optimizer, for docs/measurements.md.

    python benchmarks/devices.py DATA WORK [--models NAME ...] [--tools PATTERN ...]

The method and the arguments are those of benchmarks/int8.py. Nothing is timed.
"""

import argparse
import json
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from int8 import HERE, Bench, original_of, peers_python
from int8_models import IMAGENET, MODELS, Model
from int8_tables import line, table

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
DINOV2 = Model("facebook/dinov2-small", IMAGENET, calibration=48, evaluation=100, group="other")
CASES = {
    "ResNet-18": (MODELS["ResNet-18"], FP8 | DLA),
    "YOLOv8n": (MODELS["YOLOv8n"], FP8 | DLA),
    "DINOv2-S": (DINOV2, FP8 | ATTENTION),
    "ViT-B/16": (MODELS["ViT-B/16"], FP8 | ATTENTION),
    # On 200 images, a few doubtful ones decide a KL divergence this small.
    "ViT-B/16, 1,000 images": (replace(MODELS["ViT-B/16"], evaluation=1000), FP8),
}


def error_of(row: dict) -> float:
    return row["kl"] if "kl" in row else row["relative_error"]


def cell(row: dict) -> str:
    plan = row.get("rtx")
    cost = f"; {plan['kernels']}, {plan['mb_at_best']:.0f}" if plan else ""
    return f"{error_of(row):.3g}{cost}"


def write_table(results: dict, page: Path) -> None:
    ratios = [
        error_of(rows["ours:auto,fp8"]) / min(error_of(rows[peer]) for peer in PEERS_IN_FP8)
        for rows in (result["rows"] for result in results.values())
    ]
    lines = [
        *table(results, FP8, cell),
        line("Our FP8 error over the better of those", [f"{ratio:.2f}" for ratio in ratios]),
        *table(results, ATTENTION | DLA, cell)[2:],
    ]
    block = r"(?s)(?<=<!-- devices -->\n).*?(?=<!-- end of devices -->)"
    page.write_text(re.sub(block, lambda _: "\n".join([*lines, "", ""]), page.read_text()))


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
