"""Time FP16, Model Optimizer's INT8 and narrowgauge's side by side, on the GPU that is here.

    python benchmarks/gpu.py WORK [--models NAME ...] [--batch 8] [--backend tensorrt]

WORK is the folder in which benchmarks/int8.py left its graphs; that needs no GPU, so it can run on
another machine. The table is printed as Markdown, and its figures go to WORK/gpu.json. The exit
status is 1 if any graph was not timed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge import NarrowgaugeError
from narrowgauge.backends.auto import AutoBackend
from narrowgauge.backends.backend import Backend
from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.feeds import Feed
from narrowgauge.common.files import write_text
from narrowgauge.common.graphs import dimensions, load_graph, name_of
from narrowgauge.runner.cuda.discovery import find_gpu
from narrowgauge.runner.machine import ModelFile, timings

GRAPHS = {
    "fp16": "FP16",
    "modelopt_entropy": "Model Optimizer, entropy",
    "ours_auto": "narrowgauge `auto`, tuned for `tensorrt`",
    "ours_auto_rtx": "narrowgauge `auto`, tuned for `tensorrt_rtx`",
}
COLUMNS = ["Batch", "Median ms", "p99 ms", "Speed-up", "Layers in INT8", "Timed with"]
Row = dict[str, Any]


def chosen_backend(name: str, batch: int) -> Backend:
    """It builds for one batch size, which is how a deployed engine is fastest."""
    if isinstance(gpu := find_gpu(), str):
        raise NarrowgaugeError(
            f"Nothing was timed, since {gpu}. Without one, benchmarks/rtx_plan.py gives a graph's "
            "kernels and bytes."
        )
    backend: Backend = AutoBackend(batch, batch, batch)
    if name != "auto":
        backend = TensorRT(
            batch, batch, batch, library="tensorrt" if name == "tensorrt" else "tensorrt_rtx"
        )
    if not backend.runs_engines():
        raise NarrowgaugeError(
            f"Nothing was timed, since no engine can run on {gpu}: {backend.explain()}. Run "
            "`pip install tensorrt`, and leave out --backend."
        )
    return backend


def how_to_make(work: Path) -> str:
    return f"`python benchmarks/int8.py DATA {work}` makes the graphs, with no GPU."


def model_folders(work: Path, names: list[str] | None) -> list[Path]:
    found = sorted({path.parent for name in GRAPHS for path in work.glob(f"*/{name}.onnx")})
    wanted = [work / name.replace("/", "") for name in names] if names else found
    if empty := [folder for folder in wanted or [work] if folder not in found]:
        raise NarrowgaugeError(
            f"There are no graphs to time in {', '.join(map(str, empty))}. {how_to_make(work)}"
        )
    return wanted


def noise_for(path: Path) -> Feed:
    image = load_graph(path).graph.inputs[0]
    sample_shape = [size or 0 for size in dimensions(image)[1:]]
    if not sample_shape or not all(sample_shape):
        raise NarrowgaugeError(f"{path} does not fix the size of its input.")
    # Not zeros: a GPU draws less power on them, and so may clock higher than it does in use.
    return {name_of(image): np.random.default_rng(0).random((1, *sample_shape), np.float32)}


def time_model(backend: Backend, folder: Path, scratch: Path) -> dict[str, Row]:
    """A graph that cannot be built does not stop the others, which are then timed in turns."""
    rows: dict[str, Row] = {}
    files, feeds = {}, {}
    for name in GRAPHS:
        path = folder / f"{name}.onnx"
        if not path.exists():
            print(f"{path} is missing. {how_to_make(folder.parent)}", file=sys.stderr)
            rows[name] = {"failed": "missing"}
            continue
        try:
            feeds[name] = noise_for(path)
            built = backend.build(path, scratch, folder / "engines")
        except NarrowgaugeError as error:
            print(error, file=sys.stderr)
            rows[name] = {"failed": "failed"}
            continue
        assert built is not None  # a backend that runs engines builds them
        files[name] = ModelFile(built.engine)
        quantized = quantized_layers(load_graph(path).graph)
        in_int8 = sum(built.precisions.get(layer) == "int8" for layer in quantized)
        rows[name] = {"quantised_layers": len(quantized), "int8_layers": in_int8}
    for name, timing in (timings(backend.machine(), files, feeds) if files else {}).items():
        rows[name] |= {
            "batch": timing.batch,
            "latency_median_ms": timing.median_ms,
            "latency_p99_ms": timing.p99_ms,
            "timed_with": timing.timed_with,
        }
    return rows


def cells(row: Row, fp16: Row) -> list[str]:
    if "failed" in row:
        return ["", row["failed"], "", "", "", ""]
    median = row["latency_median_ms"]
    is_comparable = fp16.get("batch") == row["batch"]
    return [
        str(row["batch"]),
        f"{median:.3f}",
        f"{row['latency_p99_ms']:.3f}",
        f"{fp16['latency_median_ms'] / median:.2f}" if is_comparable else "",
        f"{row['int8_layers']} of {row['quantised_layers']}" if row["quantised_layers"] else "",
        row["timed_with"],
    ]


def table(model: str, rows: dict[str, Row]) -> str:
    lines = [[model, *COLUMNS], ["---"] * (1 + len(COLUMNS))]
    lines += [[GRAPHS[name], *cells(row, rows["fp16"])] for name, row in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time FP16 and INT8 engines side by side.")
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", help="by default, all that are in WORK")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--backend", choices=["auto", "tensorrt", "tensorrt_rtx"], default="auto")
    arguments = parser.parse_args()
    if arguments.batch < 1:
        parser.error("--batch must be at least 1")
    try:
        backend = chosen_backend(arguments.backend, arguments.batch)
        folders, runtime = model_folders(arguments.work, arguments.models), backend.describe()
    except NarrowgaugeError as error:
        sys.exit(str(error))
    print(f"Timed by {runtime}. The speed-up is over FP16.\n", flush=True)
    models = {}
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            models[folder.name] = time_model(backend, folder, Path(scratch))
        print(table(folder.name, models[folder.name]), flush=True)
        results = {"runtime": runtime, "models": models}
        write_text(arguments.work / "gpu.json", json.dumps(results, indent=1) + "\n")
    if any("failed" in row for rows in models.values() for row in rows.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
