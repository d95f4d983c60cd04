from dataclasses import replace

from narrowgauge.data.manifest import Manifest
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.collect import Task
from narrowgauge.tasks.yolo_outputs import DetectionSettings
from narrowgauge.evaluation.output_errors import distance
from narrowgauge.evaluation.runs import run_engine, run_graph
from narrowgauge.common.files import digest
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.pipeline.current_backend import current_backend
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.configuration.schema import Settings

# How many samples the CPU also runs, to compare an engine with its graph.
COMPARED_SAMPLES = 256


def run(resolved: Settings, precision: str) -> None:
    model, folder = load_graph(paths.graph(precision)), paths.BATCHES / "evaluation"
    task = Task(resolved["output"], DetectionSettings(**resolved["detection"]))
    title = f"evaluating {precision}"
    if "backend" not in resolved:
        run_graph(model, folder, task, title).save(paths.predictions(precision))
        return
    backend = current_backend(resolved)
    built = read_receipt(paths.ENGINES / precision / paths.TO_RUN)["engine"] or {}
    path = paths.ENGINES / precision / built.get("name", "")
    if built.get("builder") != resolved["builder"] or digest(path) != built["sha256"]:
        raise NarrowgaugeError(
            f"The {precision} engine is not the one that {resolved['builder']} built. Run "
            "`dvc repro` to build it again."
        )
    with backend.load(path) as engine:
        predictions = run_engine(engine, resolved["builder"], folder, task, title)
    expected = run_graph(model, folder, task, "running its graph", COMPARED_SAMPLES)
    samples = min(COMPARED_SAMPLES, len(Manifest.load(folder).names))
    compared = {**distance(expected, predictions), "samples": samples, "runtime": expected.runtime}
    measured = {**predictions.measured, **{f"graph_{key}": compared[key] for key in compared}}
    replace(predictions, measured=measured).save(paths.predictions(precision))
