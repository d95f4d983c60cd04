"""Scoring a folder of `.batch` files with a graph or an engine."""

import math
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.engine import Engine
from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.data.batch_stream import BatchStream
from narrowgauge.data.manifest import Manifest
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.evaluation.metrics import classification_metrics
from narrowgauge.evaluation.predictions import Predictions, predict

# Batches of about this many values keep a model's activations within the processor's cache.
BATCH_VALUES = 2**15
# How many samples the CPU also runs, to compare an engine with its graph.
COMPARED_SAMPLES = 256


def _names(folder: Path) -> list[str]:
    if names := Manifest.load(folder).names:
        return names
    raise NarrowgaugeError(
        "There is nothing to evaluate on. Set dataset.evaluation, or stop at the engines with "
        "`dvc repro build`."
    )


def run_graph(
    model: ir.Model, folder: Path, output: str | None, task: str, limit: int | None = None
) -> Predictions:
    names, session = _names(folder)[:limit], Session(model)
    size = session.fixed_batch or max(1, BATCH_VALUES // math.prod(BatchStream(folder, 1).dims))
    starts = range(0, len(names), size)
    stream = BatchStream(folder, size, max_batches=limit and len(starts))
    batches = (batch.tensors[: limit and limit - size * row] for row, batch in enumerate(stream))
    return Predictions(RUNTIME, predict(session.run_all, batches, names, output=output, task=task))


def run_engine(
    engine: Engine, runtime: str, folder: Path, output: str | None, task: str
) -> Predictions:
    names, stream = _names(folder), BatchStream(folder, engine.batch_size)
    batches = (batch.tensors for batch in stream)
    scores = predict(engine.run_all, batches, names, output=output, task=task)
    measured = engine.latency(next(iter(stream)).tensors)
    return Predictions(runtime, scores, {**measured, "device_memory_bytes": engine.device_memory()})


def against_graph(
    predictions: Predictions, model: ir.Model, folder: Path, output: str | None
) -> dict[str, float | str]:
    """How closely an engine's scores follow ONNX Runtime's for the graph that it was built from."""
    expected = run_graph(model, folder, output, "running its graph", COMPARED_SAMPLES).scores
    metrics = classification_metrics(expected, predictions.scores[: len(expected)], None)
    found: dict[str, float | str] = {**metrics, "samples": len(expected), "runtime": RUNTIME}
    return {f"graph_{name}": value for name, value in found.items()}
