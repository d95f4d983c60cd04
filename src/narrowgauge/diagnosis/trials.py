"""Building graphs on the device and judging their engines, with a journal to go on from."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine_build import BuildError, build_engine
from narrowgauge.backends.link import Link
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.backends.session import Session
from narrowgauge.common.feeds import Feed, fixed_batch, repeated_to, sample_count
from narrowgauge.common.files import write_json
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.devices.graph_check import GraphCheck
from narrowgauge.diagnosis.parts import Part, unrounded
from narrowgauge.runner.files import bytes_hash, json_hash
from narrowgauge.runner.parting import Parting, parting_of
from narrowgauge.runner.readings.answers import TensorAnswers, answers_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Symptom:
    parting: Parting
    feed: Feed  # the batch that shows it most


@dataclass
class Trials:
    link: Link
    settings: BuildSettings
    check: GraphCheck
    scratch: Path
    journal: Path  # a folder, with a file for each trial that has ended
    builds: int = 0

    def _outcome(
        self, title: str, model: ir.Model, chunks: SampleChunks, judge: Callable[[], Any]
    ) -> Any:
        deciding = [self.link.machine.runtime, self.settings.deciding(), self.settings.dla_core]
        deciding += [self.check.reading.to_json(), bytes_hash(graph_bytes(model))]
        deciding += [bytes_hash(chunks.packed(rows)) for rows in chunks.parts]
        path = self.journal / f"{json_hash(deciding)}.json"
        if path.is_file():
            log.info("known already: %s", title)
        else:
            self.builds += 1
            log.info("build %d: %s", self.builds, title)
            write_json(path, judge())
        return json.loads(path.read_bytes())

    @contextmanager
    def _engine(self, model: ir.Model) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            graph = Path(folder, "diagnosed.onnx")
            graph.write_bytes(graph_bytes(model))
            yield build_engine(self.link, self.settings, graph, Path(folder), self.scratch).engine

    def symptom(self, model: ir.Model, title: str) -> Symptom | None:
        """How a whole graph's engine parts from it, as the pipeline would judge that."""
        facts, chunks = GraphFacts.of(model), self.check.chunks
        size = fixed_batch(model.graph) or (1 if facts.varying else self.settings.opt_batch)

        def judge() -> dict[str, Any] | None:
            with self._engine(model) as path:
                file = self.settings.engine_file(path, facts)
                answers = self.check.answers(self.link, file, model)
            if (parting := answers.parting()) is None:
                return None

            def gravity(start: int) -> float:
                own = answers.parting(slice(start, start + size))
                return own.share_of_limit if own else 0

            start = max(range(0, len(chunks.rows), size), key=gravity)
            return {"parting": asdict(parting), "rows": list(chunks.rows[start : start + size])}

        if (found := self._outcome(title, model, chunks, judge)) is None:
            return None
        feed = repeated_to(chunks.samples.batch(found["rows"]), size)
        return Symptom(Parting(**found["parting"]), feed)

    def wrong_nodes(self, part: Part, title: str) -> list[str] | None:
        """The nodes whose outputs part from the graph's, or `None` if the part does not build."""
        chunks = SampleChunks(StoredFeeds(part.feed), range(sample_count(part.feed)))
        reading = TensorAnswers(unordered=sorted(GraphFacts.of(part.model).selected))

        def judge() -> list[str] | None:
            try:
                with self._engine(part.model) as path:
                    ((_, kept),) = self.link.run(self.settings.engine_file(path), chunks, reading)
            except BuildError:
                log.info("That part does not build by itself, and is passed over.")
                return None
            exact = Session(unrounded(part.model)).run_once(part.feed)
            sides = (reading.keep(exact, {}), reading.keep(dict(part.expected), {}), kept)
            tensors = zip(sorted(part.makers), *map(answers_in, sides), strict=True)
            return [
                part.makers[name]
                for name, *answers in tensors
                if parting_of(reading, *([each] for each in answers))
            ]

        found: list[str] | None = self._outcome(title, part.model, chunks, judge)
        return found
