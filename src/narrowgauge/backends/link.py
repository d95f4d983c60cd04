"""A runner that is ready for work: in this process, or at the far end of a connection."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.runner import machine as here
from narrowgauge.runner.building import BuildJob, BuildOutcome, build
from narrowgauge.runner.machine import Machine, ModelFile
from narrowgauge.runner.readings.reading import Arrays, Reading
from narrowgauge.runner.timing import Timing


class Link(ABC):
    """The paths that it is given are on this machine, wherever the runner is."""

    machine: Machine

    @abstractmethod
    def build(self, graph: bytes, job: BuildJob) -> BuildOutcome: ...

    @abstractmethod
    def node_precisions(self, file: ModelFile) -> dict[str, str]: ...

    @abstractmethod
    def run(
        self, file: ModelFile, samples: SampleChunks, reading: Reading
    ) -> Generator[tuple[int, Arrays], None, None]:
        """How many samples each batch has, and what the reading keeps of its outputs."""

    @abstractmethod
    def time(self, files: Mapping[str, ModelFile], samples: SampleChunks) -> dict[str, Timing]:
        """The files' times in interleaved rounds, on the first of the samples."""


@dataclass
class LocalLink(Link):
    machine: Machine
    scratch: Path  # for TensorRT's timing cache

    def build(self, graph: bytes, job: BuildJob) -> BuildOutcome:
        return build(self.machine, graph, job, self.scratch)

    def node_precisions(self, file: ModelFile) -> dict[str, str]:
        return here.node_precisions(self.machine, file)

    def run(
        self, file: ModelFile, samples: SampleChunks, reading: Reading
    ) -> Generator[tuple[int, Arrays], None, None]:
        return here.kept_outputs(self.machine, file, samples.feeds(), reading)

    def time(self, files: Mapping[str, ModelFile], samples: SampleChunks) -> dict[str, Timing]:
        return here.timings(self.machine, files, dict.fromkeys(files, next(samples.feeds())))
