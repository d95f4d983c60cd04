"""An engine on a device against its graph in ONNX Runtime, by the task's own measures."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from narrowgauge.backends.link import Link
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.devices.predicting import Predictor
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.runner.exported.judging import answers_of
from narrowgauge.runner.feeds import in_batches
from narrowgauge.runner.machine import ModelFile
from narrowgauge.runner.parting import Parting, parting_of
from narrowgauge.runner.readings.answers import SampleAnswers, answers_in
from narrowgauge.runner.readings.reading import Arrays, Reading


def spread_rows(count: int, most: int) -> list[int]:
    """Rows from all over a set, which may be sorted by class."""
    taken = min(count, most)
    return [place * (count - 1) // max(taken - 1, 1) for place in range(taken)]


def graph_answers(model: ir.Model, reading: Reading, chunks: SampleChunks) -> Iterable[Arrays]:
    """Each sample's answer, by ONNX Runtime."""
    session = Session(model)
    feeds = in_batches(chunks.feeds(), 1 if session.runs_singly else session.fixed_batch or 1)
    return answers_of(reading, in_parallel(lambda feed: (session.run(feed), dict(feed)), feeds))


@dataclass(frozen=True)
class EngineAnswers:
    """Each sample's answer from the FP32 graph, a precision's graph and that graph's engine."""

    reading: Reading
    fp32: list[Arrays]
    graph: list[Arrays]
    engine: list[Arrays]

    def parting(self, rows: slice = slice(None)) -> Parting | None:
        return parting_of(self.reading, self.fp32[rows], self.graph[rows], self.engine[rows])


@dataclass(frozen=True)
class GraphCheck:
    reference: ir.Model  # the FP32 graph
    reading: Reading
    chunks: SampleChunks

    @classmethod
    def on(cls, manifest: Manifest, reference: ir.Model, decoding: Decoding) -> "GraphCheck":
        """On as many of the manifest's samples as the task needs."""
        reading = Predictor.of_kept_outputs(reference, manifest, decoding).reading
        samples = stored_feeds(manifest, input_specs(reference.graph))
        rows = spread_rows(len(samples), reading.check_samples)
        have_own_sizes = bool(GraphFacts.of(reference).varying)
        return cls(reference, reading, SampleChunks(samples, rows, have_own_sizes))

    @cached_property
    def _fp32(self) -> list[Arrays]:
        return list(graph_answers(self.reference, self.reading, self.chunks))

    def answers(self, link: Link, engine: ModelFile, model: ir.Model) -> EngineAnswers:
        """`model` is the graph that the engine was built from."""
        kept = link.run(engine, self.chunks, SampleAnswers(self.reading.to_json()))
        with closing(kept) as batches:
            found = [answer for _, batch in batches for answer in answers_in(batch)]
        own = self._fp32
        if model is not self.reference:
            own = list(graph_answers(model, self.reading, self.chunks))
        return EngineAnswers(self.reading, self._fp32, own, found)
