"""The stage that runs one precision's engine or graph on the evaluation samples."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.backend import Backend, OnnxRuntime
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding, OutputError
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import run_engine, run_graph
from narrowgauge.pipeline.current_backend import current_backend
from narrowgauge.pipeline.decoding_settings import DecodingSettings
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.pipeline.settings_file import Target

# How many samples the CPU also runs, to compare an engine with its graph.
COMPARED_SAMPLES = 256
_BATCHES = paths.BATCHES / "evaluation"


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(DecodingSettings):
    # Only where engines can run. Elsewhere ONNX Runtime runs the graph.
    backend: Target[Backend] | None = None
    builder: str | None = None


def _engine_path(precision: str, builder: str | None) -> Path:
    """The precision's engine, if it is still the one that this builder built."""
    built = read_receipt(paths.ENGINES / precision / paths.TO_RUN)["engine"] or {}
    path: Path = paths.ENGINES / precision / built.get("name", "")
    if built.get("builder") != builder or digest(path) != built["sha256"]:
        raise NarrowgaugeError(
            f"The {precision} engine is not the one that {builder} built. Run `dvc repro` to "
            "build it again."
        )
    return path


def _compared_with_graph(found: Predictions, model: ir.Model, decoding: Decoding) -> Predictions:
    """An engine's predictions, with their distance from its graph's among the measurements."""
    rows = range(min(COMPARED_SAMPLES, len(Manifest.load(_BATCHES).names)))
    expected = run_graph(model, _BATCHES, decoding, "running its graph", rows)
    compared = {
        **decoding.task.that_made(expected).distance(expected, found),
        "samples": len(rows),
        "runtime": expected.runtime,
    }
    named = {f"graph_{key}": value for key, value in compared.items()}
    return replace(found, measured={**found.measured, **named})


def _predict(settings: EvaluateSettings, precision: str) -> Predictions:
    model = load_graph(paths.graph(precision))
    decoding = replace(settings.decoding(), facts=GraphFacts.of(model))
    title = f"evaluating {precision}"
    backend: Backend = OnnxRuntime()
    if settings.backend:
        backend = current_backend(settings.backend, settings.builder).for_precision(precision)
    if not backend.runs_engines():
        return run_graph(model, _BATCHES, decoding, title)
    with backend.load(_engine_path(precision, settings.builder)) as engine:
        predictions = run_engine(engine, backend.describe(), _BATCHES, decoding, title)
    return _compared_with_graph(predictions, model, decoding)


def run(settings: EvaluateSettings, precision: str) -> None:
    try:
        predictions = _predict(settings, precision)
    except OutputError as error:
        # This fails in its own words if the sample, and not the precision, is at fault.
        reference = load_graph(paths.graph(REFERENCE))
        run_graph(reference, _BATCHES, settings.decoding(), "running fp32", [error.row])
        raise NarrowgaugeError(
            f"{error.fault} The FP32 graph is sound there, so {precision} is at fault. Calibrate "
            "on samples like this one, or name the last layers in calibration.exclude."
        ) from error
    predictions.save(paths.predictions(precision))
