"""Building, running and timing candidates on the project's device, as its stages would."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from narrowgauge.common.files import write_bytes
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.devices.predicting import Predictor
from narrowgauge.devices.site import Site, for_onnx_runtime
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.runner.machine import Machine, ModelFile
from narrowgauge.runner.timing import Timing


@dataclass(frozen=True)
class Runnable:
    """An engine, or for ONNX Runtime a graph."""

    path: Path
    precision: str


@dataclass(frozen=True)
class DeviceRuns:
    site: Site
    machine: Machine
    name: str
    predictor: Predictor  # for the samples that judge
    facts: GraphFacts

    def build(self, model: ir.Model, graph: Path, precision: str) -> Runnable:
        """`graph` is the model's file. What is built lies beside it."""
        built, _, can_run = self.site.build(precision, graph, graph.parent)
        if built:
            assert can_run
            return Runnable(built.engine, precision)
        path = graph.with_name("as_run.onnx")
        write_bytes(path, for_onnx_runtime(model))
        return Runnable(path, precision)

    def _file(self, runnable: Runnable) -> ModelFile:
        return self.site.settings(runnable.precision).engine_file(runnable.path, self.facts)

    def predict(self, runnable: Runnable) -> Predictions:
        with self.site.link() as link:
            return self.predictor.predict(link, self._file(runnable), "judging the engine")

    def time(self, runnables: Mapping[str, Runnable]) -> dict[str, Timing]:
        """In interleaved rounds."""
        files = {name: self._file(each) for name, each in runnables.items()}
        with self.site.link() as link:
            return link.time(files, self.predictor.chunks)
