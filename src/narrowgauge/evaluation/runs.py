"""Running a graph over a set of samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.predictions import Predictions

# Batches of about this many values keep a model's activations within the processor's cache.
BATCH_VALUES = 2**15


def evaluation_manifest(folder: Path) -> Manifest:
    manifest = Manifest.load(folder)
    if not manifest.names:
        raise NarrowgaugeError(
            "There is nothing to evaluate on. Set dataset.evaluation, or stop at the engines with "
            "`dvc repro build`."
        )
    return manifest


def predict(
    session: Session,
    samples: Feeds,
    rows: Sequence[int],
    manifest: Manifest,
    decoding: Decoding,
    title: str = "evaluating",
    *,
    quiet: bool = False,
) -> Predictions:
    """ONNX Runtime's predictions for these rows of the samples, which `manifest` describes."""
    size = 1 if session.runs_singly else max(1, BATCH_VALUES // samples.values_per_sample())
    feeds = samples.batches(rows, 1 if manifest.has_own_sizes else session.fixed_batch or size)
    return collect(session.run_all, feeds, manifest, RUNTIME, decoding, title, quiet=quiet)


def run_graph(
    model: ir.Model, folder: Path, decoding: Decoding, title: str, rows: Sequence[int] | None = None
) -> Predictions:
    """ONNX Runtime's predictions for the samples in a folder, or for these rows of them."""
    manifest = evaluation_manifest(folder)
    session = Session(model)
    samples = stored_feeds(manifest, session.inputs)
    rows = range(len(samples)) if rows is None else rows
    decoding = replace(decoding, facts=session.facts)
    return predict(session, samples, rows, manifest.only(rows), decoding, title)
