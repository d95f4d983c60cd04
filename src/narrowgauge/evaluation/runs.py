"""Running a graph or an engine over a folder of `.batch` files."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.engine import Engine
from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.data.batch_stream import BatchStream
from narrowgauge.data.manifest import Manifest
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.collect import Task, collect
from narrowgauge.evaluation.predictions import Predictions

# Batches of about this many values keep a model's activations within the processor's cache.
BATCH_VALUES = 2**15


def _manifest(folder: Path) -> Manifest:
    if (manifest := Manifest.load(folder)).names:
        return manifest
    raise NarrowgaugeError(
        "There is nothing to evaluate on. Set dataset.evaluation, or stop at the engines with "
        "`dvc repro build`."
    )


def batch_size(session: Session, sample_shape: Sequence[int]) -> int:
    return session.fixed_batch or max(1, BATCH_VALUES // math.prod(sample_shape))


def run_graph(
    model: ir.Model, folder: Path, task: Task, title: str, limit: int | None = None
) -> Predictions:
    manifest, session = _manifest(folder), Session(model)
    manifest = replace(manifest, names=manifest.names[:limit])
    size = batch_size(session, BatchStream(folder, 1).dims)
    stream = BatchStream(folder, size, max_batches=limit and math.ceil(limit / size))
    batches = (batch.tensors[: limit and limit - size * row] for row, batch in enumerate(stream))
    return collect(session.run_all, batches, manifest, RUNTIME, task, title)


def run_engine(engine: Engine, runtime: str, folder: Path, task: Task, title: str) -> Predictions:
    manifest, stream = _manifest(folder), BatchStream(folder, engine.batch_size)
    batches = (batch.tensors for batch in stream)
    found = collect(engine.run_all, batches, manifest, runtime, task, title)
    timings = engine.latency(next(iter(stream)).tensors)
    return replace(found, measured={**timings, "device_memory_bytes": engine.device_memory()})
