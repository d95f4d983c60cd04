"""What INT8 costs on a model of each task, beside Model Optimizer, for docs/measurements.md.

    python benchmarks/tasks.py DATA WORK [--models NAME ...]

Each model goes through `narrowgauge init` and `dvc repro`. Model Optimizer then gets the project's
FP32 graph and calibration tensors, and the project's task scores the better of its two methods.
DATA and WORK are as for benchmarks/int8.py. What --models leaves out comes from the last run.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from int8 import last_line, peers_python
from int8_tables import line, replace_block
from task_models import CASES, Case, write_pairs

from narrowgauge import NarrowgaugeError
from narrowgauge.commands.current import configuration
from narrowgauge.common.feeds import fixed_batch, input_specs
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import instantiate
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.verdict import lint

HERE = Path(__file__).parent.absolute()
DOCS = HERE.parent / "docs"


def reproduce(case: Case, data: Path, work: Path, project: Path) -> None:
    shutil.rmtree(project, ignore_errors=True)
    # The ranking of the layers is in no column, and would take most of the time.
    settings = [*case.arguments(data, work), "report.ranking_samples=0"]
    subprocess.run(["narrowgauge", "init", project, *settings], check=True)
    subprocess.run(["dvc", "repro"], cwd=project, check=True)


def cost(graph: Path) -> dict:
    batch = fixed_batch(load_graph(paths.graph("fp32")).graph) or 8
    try:
        verdict = lint(load_graph(graph), "tensorrt", batch)
    except NarrowgaugeError as error:
        print(error)
        return {}
    return {"bytes": verdict.relative_bytes, "kernels": verdict.relative_kernels}


def model_optimizer(peers: Path, method: str) -> dict:
    """Its figures in the project in the current folder."""
    folder = Path("peer")
    folder.mkdir(exist_ok=True)
    specs = input_specs(load_graph(paths.graph("fp32")).graph)
    feeds = stored_feeds(Manifest.load(paths.BATCHES / "calibration"), specs)
    arrays = feeds.batch(range(len(feeds)))
    for index, spec in enumerate(specs):
        np.save(folder / f"{index}.npy", arrays[spec.name].astype(spec.dtype))
    out = folder / "int8.onnx"
    command = [peers, HERE / "quantizers.py", f"modelopt:{method}", paths.graph("fp32")]
    if not last_line([*command, folder / "0.npy", out], folder / "modelopt.log"):
        return {"failed": "did not finish"}

    current = configuration()
    task = instantiate("task", current.task_settings())
    decoding = Decoding(task, current.sections["model"].shared.output, current.labelling())
    model = load_graph(out)
    model.graph.sort()
    model.metadata_props.update(load_graph(paths.graph("fp32")).metadata_props)
    try:
        found = run_graph(model, paths.BATCHES / "evaluation", decoding, "evaluating the peer")
    except NarrowgaugeError as error:
        print(error)
        return {"failed": "its graph does not run"}
    reference = Predictions.load(paths.predictions("fp32"))
    truth = Truth(Manifest.load(paths.BATCHES / "evaluation"))
    return Scorer(task, reference, truth).score(found).summary | cost(out)


def measure(case: Case, data: Path, work: Path, project: Path, peers: Path) -> dict:
    exported = work / f"{Path(case.source).name}.onnx"
    if case.is_on_hub and not exported.exists():
        subprocess.run([peers, HERE / "export_models.py", case.source, exported], check=True)
    reproduce(case, data, work, project)
    with contextlib.chdir(project):
        rows = json.loads(paths.SUMMARY.read_text())
        rows["int8"] |= cost(paths.graph("int8"))
        tries = [model_optimizer(peers, method) for method in ("max", "entropy")]
        return {**rows, "peer": min(tries, key=lambda row: row.get("output_error", np.inf))}


def table(results: dict) -> list[str]:
    headings = ["Metric", "Images", "FP32", "INT8", "Peer", "Error", "Peer's error"]
    lines = [line("Model", headings), "|---" * (len(headings) + 1) + "|"]
    for name, case in CASES.items():
        rows = results[name]
        style = ".4f" if case.metric == "cosine" else ".2f"

        def cell(row: dict, key: str | None, style: str) -> str:
            return format(row[key], style) if key in row else row.get("failed", "")

        cells = [f"`{case.metric}`" if case.metric else "none", str(rows["int8"]["samples"])]
        cells += [cell(rows[each], case.metric, style) for each in ("fp32", "int8", "peer")]
        cells += [cell(rows[each], "output_error", ".3g") for each in ("int8", "peer")]
        lines.append(line(name, cells))
    return [*lines, ""]


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark INT8 on a model of each task.")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="*", choices=list(CASES), default=list(CASES))
    arguments = parser.parse_args()
    data, work = arguments.data.absolute(), arguments.work.absolute()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["PEER_BATCH"] = "1"  # it holds all the activations of a batch
    peers = peers_python(work)
    write_pairs(data, work / "pairs")
    stored = work / "tasks.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for name in arguments.models:
        results[name] = measure(CASES[name], data, work, work / name.replace(" ", ""), peers)
        stored.write_text(json.dumps(results, indent=1) + "\n")
    if results.keys() >= CASES.keys():
        replace_block(DOCS / "measurements.md", "tasks", table(results))


if __name__ == "__main__":
    main()
