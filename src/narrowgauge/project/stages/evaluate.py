from dataclasses import replace

from narrowgauge.errors import NarrowgaugeError
from narrowgauge.evaluation.runs import against_graph, run_engine, run_graph
from narrowgauge.files import digest
from narrowgauge.graphs import load_graph
from narrowgauge.project import paths
from narrowgauge.project.host import current_backend
from narrowgauge.project.receipts import read_receipt
from narrowgauge.project.schema import Settings


def run(resolved: Settings, precision: str) -> None:
    model, folder = load_graph(paths.graph(precision)), paths.BATCHES / "evaluation"
    output, task = resolved["output"], f"evaluating {precision}"
    if "backend" not in resolved:
        run_graph(model, folder, output, task).save(paths.predictions(precision))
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
        predictions = run_engine(engine, resolved["builder"], folder, output, task)
    measured = {**predictions.measured, **against_graph(predictions, model, folder, output)}
    replace(predictions, measured=measured).save(paths.predictions(precision))
