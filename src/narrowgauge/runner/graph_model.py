"""A graph that ONNX Runtime runs on the processor."""

from __future__ import annotations

import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator

import numpy as np

from .feeds import (
    Feed,
    TensorSpec,
    as_inputs,
    lead_input,
    repeated_to,
    sample_count,
    with_batch_axis,
)
from .host import resident_bytes
from .model import Model, Stopwatch, TimedLayer
from .parallel import THREADS_BESIDE_PASSES, in_parallel
from .sessions import open_session, profiled_calls, run_session

_PROFILED_RUNS = 2  # the first is not counted
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def _spec(described: Any) -> TensorSpec:
    kind = described.type[len("tensor(") : -1]
    shape = tuple(size if isinstance(size, int) else None for size in described.shape)
    return TensorSpec(described.name, shape, np.dtype(_NUMPY_NAMES.get(kind, kind)))


class GraphModel(Model):
    """`rows` names the outputs whose first axis the data sizes. `scratch` is for a profile.

    One that `is_timed` gives all cores to one pass. Any other runs a pass on each core.
    """

    def __init__(
        self, path: Path, batch: int, rows: Collection[str], scratch: Path | None, *, is_timed: bool
    ) -> None:
        self._path = path
        self._rows = rows
        self._scratch = scratch
        before = resident_bytes()
        self._session = open_session(path, threads=0 if is_timed else THREADS_BESIDE_PASSES)
        self._memory = resident_bytes() - before
        self.inputs = list(map(_spec, self._session.get_inputs()))
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._fixed_batch = lead_input(self.inputs).shape[0]
        self.batch_size = self._fixed_batch or batch

    def _pass(self, feed: Feed) -> dict[str, np.ndarray]:
        count = sample_count(feed)
        filled = as_inputs(repeated_to(feed, self._fixed_batch or count), self.inputs)
        outputs = {}
        for name, array in zip(self._outputs, run_session(self._session, filled)):
            if self.batch_size == 1:
                array = with_batch_axis(array, count, is_rows=name in self._rows)
            outputs[name] = array[:count]
        return outputs

    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        return in_parallel(self._pass, feeds)

    def _usual(self, feed: Feed) -> Feed:
        return as_inputs(repeated_to(feed, self.batch_size), self.inputs)

    @contextmanager
    def stopwatch(self, feed: Feed) -> Iterator[Stopwatch]:
        arrays = self._usual(feed)

        def timed() -> float:
            start = time.perf_counter()
            run_session(self._session, arrays)
            return 1000 * (time.perf_counter() - start)

        before = resident_bytes()
        timed()
        self._memory += resident_bytes() - before
        yield Stopwatch("wall_clock", timed)

    def layer_times(self, feed: Feed) -> list[TimedLayer]:
        usual = self._usual(feed)
        calls = profiled_calls(self._path, usual, runs=_PROFILED_RUNS, scratch=self._scratch)
        times: dict[str, float] = {}
        for name, event in calls:
            times[name] = times.get(name, 0) + event["dur"] / 1000
        return [TimedLayer(name, ms, nodes=(name,)) for name, ms in times.items()]

    def device_memory(self) -> int:
        """How much the process grew by loading the graph and by its first timed run."""
        return max(self._memory, 0)
