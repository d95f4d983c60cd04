"""What the runner needs of a loaded model, be it an engine or a graph in ONNX Runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Callable, ContextManager, Iterable, Iterator

import numpy as np

from .feeds import Feed, TensorSpec


@dataclass(frozen=True)
class Stopwatch:
    method: str  # cuda_graph, plain_launches or wall_clock
    run: Callable[[], float]  # one batch, and its milliseconds


@dataclass(frozen=True)
class TimedLayer:
    name: str
    ms: float
    precision: str = ""  # where the runtime tells it
    nodes: tuple[str, ...] = ()  # those of the graph that it runs


class Model(ABC):
    inputs: list[TensorSpec]
    batch_size: int  # what it is tuned and timed for

    @abstractmethod
    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        """Each batch's outputs, by name. A batch has at most `batch_size` samples."""

    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        (outputs,) = self.run_all([feed])
        return outputs

    @abstractmethod
    def stopwatch(self, feed: Feed) -> ContextManager[Stopwatch]:
        """For runs of the feed's values, repeated to the model's usual shape."""

    @abstractmethod
    def layer_times(self, feed: Feed) -> list[TimedLayer]:
        """The layers of such a run, in their order."""

    @abstractmethod
    def device_memory(self) -> int: ...

    def node_precisions(self) -> dict[str, str]:
        """The precision that each of the graph's nodes really got, if the runtime tells it."""
        return {}
