"""Running a graph or an engine over a set of samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.engine import Engine
from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, TensorSpec
from narrowgauge.data.batch_stream import BatchStream
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.predictions import Predictions

# Batches of about this many values keep a model's activations within the processor's cache.
BATCH_VALUES = 2**15


def _manifest(folder: Path) -> Manifest:
    manifest = Manifest.load(folder)
    if not manifest.names:
        raise NarrowgaugeError(
            "There is nothing to evaluate on. Set dataset.evaluation, or stop at the engines with "
            "`dvc repro build`."
        )
    return manifest


def batch_size(session: Session, values_per_sample: int) -> int:
    return session.fixed_batch or max(1, BATCH_VALUES // values_per_sample)


def _stored_feeds(
    stream: BatchStream, inputs: Sequence[TensorSpec], limit: int | None = None
) -> Iterator[Feed]:
    """The stream's batches, up to `limit` samples. A `.batch` file holds one image input."""
    if len(inputs) != 1:
        names = ", ".join(each.name for each in inputs)
        raise NarrowgaugeError(f"The model has the inputs {names}. Build it with one image input.")
    for index, batch in enumerate(stream):
        left = None if limit is None else limit - index * stream.batch_size
        yield {inputs[0].name: batch.tensors[:left]}


def run_graph(
    model: ir.Model, folder: Path, decoding: Decoding, title: str, limit: int | None = None
) -> Predictions:
    """ONNX Runtime's predictions for the samples in a folder, or for the first `limit` of them."""
    manifest = _manifest(folder)
    session = Session(model)
    size = batch_size(session, math.prod(BatchStream(folder, 1).dims))
    most_batches = None
    if limit is not None:
        manifest = manifest.only(range(min(limit, len(manifest.names))))
        most_batches = math.ceil(limit / size)
    stream = BatchStream(folder, size, max_batches=most_batches)
    feeds = _stored_feeds(stream, session.inputs, limit)
    return collect(session.run_all, feeds, manifest, RUNTIME, decoding, title)


def run_engine(
    engine: Engine, runtime: str, folder: Path, decoding: Decoding, title: str
) -> Predictions:
    """An engine's predictions for the samples in a folder, with its timings."""
    manifest = _manifest(folder)
    stream = BatchStream(folder, engine.batch_size)
    feeds = _stored_feeds(stream, engine.inputs)
    found = collect(engine.run_all, feeds, manifest, runtime, decoding, title)
    timings = engine.latency(next(_stored_feeds(stream, engine.inputs)))
    return replace(found, measured={**timings, "device_memory_bytes": engine.device_memory()})
