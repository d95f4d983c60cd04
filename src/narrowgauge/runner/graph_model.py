"""A graph that ONNX Runtime runs on the processor."""

from __future__ import annotations

import json
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator

import numpy as np

from .errors import NarrowgaugeError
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

_PROFILED_RUNS = 2  # the first is not counted
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_KERNEL = "_kernel_time"


def session_options() -> Any:
    options = import_module("onnxruntime").SessionOptions()
    options.log_severity_level = 4
    # The fused integer kernels saturate on processors without VNNI; plain Q/DQ does not.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # Idle threads would otherwise spin against whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _spec(described: Any) -> TensorSpec:
    kind = described.type[len("tensor(") : -1]
    shape = tuple(size if isinstance(size, int) else None for size in described.shape)
    return TensorSpec(described.name, shape, np.dtype(_NUMPY_NAMES.get(kind, kind)))


class GraphModel(Model):
    """`rows` names the outputs whose first axis the data sizes. `scratch` is for a profile."""

    def __init__(self, path: Path, batch: int, rows: Collection[str], scratch: Path | None) -> None:
        self._path = path
        self._rows = rows
        self._scratch = scratch
        before = resident_bytes()
        self._session = self._opened(session_options())
        self._memory = resident_bytes() - before
        self.inputs = list(map(_spec, self._session.get_inputs()))
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._fixed_batch = lead_input(self.inputs).shape[0]
        self.batch_size = self._fixed_batch or batch

    def _opened(self, options: Any) -> Any:
        runtime = import_module("onnxruntime")
        try:
            return runtime.InferenceSession(str(self._path), options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise NarrowgaugeError(
                f"onnxruntime {runtime.__version__} cannot load the graph: {error}\nIt must know "
                "the graph's opset; version 1.16 is the first that knows FP16 scales."
            ) from error

    def _pass(self, session: Any, arrays: Feed) -> list[np.ndarray]:
        try:
            return list(session.run(None, arrays))
        except Exception as error:
            raise NarrowgaugeError(f"ONNX Runtime cannot run the graph: {error}") from error

    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        for feed in feeds:
            count = sample_count(feed)
            filled = as_inputs(repeated_to(feed, self._fixed_batch or count), self.inputs)
            outputs = {}
            for name, array in zip(self._outputs, self._pass(self._session, filled)):
                if self.batch_size == 1:
                    array = with_batch_axis(array, count, is_rows=name in self._rows)
                outputs[name] = array[:count]
            yield outputs

    def _usual(self, feed: Feed) -> Feed:
        return as_inputs(repeated_to(feed, self.batch_size), self.inputs)

    @contextmanager
    def stopwatch(self, feed: Feed) -> Iterator[Stopwatch]:
        arrays = self._usual(feed)

        def timed() -> float:
            start = time.perf_counter()
            self._pass(self._session, arrays)
            return 1000 * (time.perf_counter() - start)

        before = resident_bytes()
        timed()
        self._memory += resident_bytes() - before
        yield Stopwatch("wall_clock", timed)

    def layer_times(self, feed: Feed) -> list[TimedLayer]:
        options = session_options()
        options.enable_profiling = True
        with tempfile.TemporaryDirectory(".partial", dir=self._scratch) as folder:
            options.profile_file_prefix = f"{folder}/profile"
            session = self._opened(options)
            for _ in range(_PROFILED_RUNS):
                self._pass(session, self._usual(feed))
            events = json.loads(Path(session.end_profiling()).read_bytes())
        start = max(each["ts"] for each in events if each["name"] == "model_run")
        times: dict[str, float] = {}
        for event in events:
            if event["name"].endswith(_KERNEL) and event["ts"] >= start:
                name = event["name"][: -len(_KERNEL)]
                times[name] = times.get(name, 0) + event["dur"] / 1000
        return [TimedLayer(name, ms, nodes=(name,)) for name, ms in times.items()]

    def device_memory(self) -> int:
        """How much the process grew by loading the graph and by its first timed run."""
        return max(self._memory, 0)
