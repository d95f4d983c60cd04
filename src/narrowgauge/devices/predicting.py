"""From what a device kept of a model's outputs to the task's predictions."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import onnx_ir as ir

from narrowgauge.backends.link import Link
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, input_specs
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.runner.machine import ModelFile
from narrowgauge.runner.readings.reading import Arrays, Reading


def chunks_of(manifest: Manifest, model: ir.Model) -> SampleChunks:
    samples = stored_feeds(manifest, input_specs(model.graph))
    return SampleChunks(samples, range(len(samples)), manifest.has_own_sizes)


@dataclass(frozen=True)
class Predictor:
    """For the engines of one graph, on the samples of one manifest."""

    manifest: Manifest
    chunks: SampleChunks
    decoding: Decoding
    reading: Reading

    @classmethod
    def of_whole_outputs(
        cls, model: ir.Model, manifest: Manifest, decoding: Decoding
    ) -> "Predictor":
        decoding = replace(decoding, facts=GraphFacts.of(model))
        return cls(manifest, chunks_of(manifest, model), decoding, Reading())

    @classmethod
    def of_kept_outputs(
        cls, model: ir.Model, manifest: Manifest, decoding: Decoding
    ) -> "Predictor":
        """The task is settled on the graph's own outputs, since a device sends only a part."""
        chunks = chunks_of(manifest, model)
        session = Session(model)
        feed = chunks.samples.batch(range(1))
        decoding = decoding.settled(session, feed, manifest)
        reading = decoding.task.reading(decoding.batch(session.run(feed), feed, manifest, range(1)))
        decoding = replace(decoding, has_whole_outputs=reading.keeps_whole_outputs)
        return cls(manifest, chunks, decoding, reading)

    def decoded(
        self, batches: Iterable[tuple[int, Arrays]], runtime: str, title: str
    ) -> Predictions:
        waiting: deque[Arrays] = deque()

        def feeds() -> Iterator[Feed]:
            """The device chooses the batches, so each one's outputs tell which inputs they had."""
            done = 0
            for count, kept in batches:
                if done + count > len(self.chunks.rows):
                    raise NarrowgaugeError(f"{runtime} gave outputs for too many samples.")
                waiting.append(kept)
                yield self.chunks.samples.batch(self.chunks.rows[done : done + count])
                done += count

        def outputs(fed: Iterable[Feed]) -> Iterator[Arrays]:
            return (self.reading.restore(waiting.popleft()) for _ in fed)

        return collect(outputs, feeds(), self.manifest, runtime, self.decoding, title)

    def predict(self, link: Link, file: ModelFile, title: str) -> Predictions:
        with closing(link.run(file, self.chunks, self.reading)) as batches:
            return self.decoded(batches, link.machine.runtime, title)
