"""Other graphs, measured against the float one by its task, on some calibration samples."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import onnx_ir as ir

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.feeds import Feed, Feeds
from narrowgauge.evaluation.collect import Decoding, OutputError, collect
from narrowgauge.evaluation.output_errors import new_infinities
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, Truth

RunAll = Callable[[Iterable[Feed]], Iterable[Arrays]]


class Comparison:
    def __init__(
        self, model: ir.Model, samples: Feeds, rows: Sequence[int], decoding: Decoding, truth: Truth
    ) -> None:
        session = Session(model)
        self._samples = samples
        self._rows = rows
        self._batch_size = session.fixed_batch or 1
        self.truth = replace(truth, manifest=truth.manifest.only(rows))
        self._decoding = decoding.settled(session, samples.batch(rows[:1]), self.truth.manifest)
        self.task = self._decoding.task
        self.reference = self.predictions(session.run_all)

    def predictions(self, run_all: RunAll) -> Predictions:
        feeds = self._samples.batches(self._rows, self._batch_size)
        manifest = self.truth.manifest
        title = "comparing on calibration samples"
        return collect(run_all, feeds, manifest, RUNTIME, self._decoding, title, quiet=True)

    def error(self, run_all: RunAll) -> float:
        """The task's measure of error for whatever gives these outputs."""
        try:
            found = self.predictions(run_all)
        except OutputError:
            return math.inf
        if new_infinities(self.reference, found):
            return math.inf
        return self.task.error(self.reference, found)
