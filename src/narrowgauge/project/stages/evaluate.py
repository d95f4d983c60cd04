import math

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.data.batch_stream import BatchStream
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.predictions import Predictions, predict
from narrowgauge.graphs import load_graph
from narrowgauge.project import paths
from narrowgauge.project.schema import Settings

# Batches of about this many values keep a model's activations within the processor's cache.
BATCH_VALUES = 2**15


def run(resolved: Settings, precision: str) -> None:
    folder = paths.BATCHES / "evaluation"
    session = Session(load_graph(paths.graph(precision)))
    sample_values = math.prod(BatchStream(folder, 1).dims)
    stream = BatchStream(folder, session.fixed_batch or max(1, BATCH_VALUES // sample_values))
    scores = predict(
        session.run,
        (batch.tensors for batch in stream),
        Manifest.load(folder).names,
        output=resolved["output"],
        task=f"evaluating {precision}",
    )
    Predictions(RUNTIME, scores).save(paths.predictions(precision))
