"""Running a TensorRT engine. No GPU has run this code; the tests run it against a strict double."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.backends.gpu.device import Buffer, Device
from narrowgauge.backends.library import Library
from narrowgauge.backends.timing import time_runs
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, TensorSpec, repeated_to, sample_count
from narrowgauge.common.model_input import shape_text

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Slot:
    """The memory of one batch in flight."""

    buffers: dict[str, Buffer]
    uploaded: Any
    finished: Any


class Engine:
    """A loaded engine, with the memory and streams that run it.

    TensorRT's objects are held here alone, so that `close` frees them in the order it needs.
    """

    def __init__(self, library: Library, device: Device) -> None:
        self._library = library
        self._device = device
        self._runtime: Any = None
        self._engine: Any = None
        self._runtime_config: Any = None
        self._context: Any = None
        self._copying: Any = None
        self._computing: Any = None
        self._slots: list[_Slot] = []

    def open(self, path: Path, *, host_code_allowed: bool) -> None:
        library = self._library
        trt = self._library.trt
        library.lines.clear()
        self._runtime = trt.Runtime(library.logger)
        # A version-compatible engine carries code that runs on the host.
        self._runtime.engine_host_code_allowed = host_code_allowed
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self._engine is None:
            raise library.failure(
                f"load {path}",
                "An engine runs only with the TensorRT and the kind of GPU that it was built for. "
                "Build it again here; if it is version-compatible and you trust it, set "
                "backend.version_compatible=true.",
            )
        names = [self._engine.get_tensor_name(i) for i in range(self._engine.num_io_tensors)]
        self._dtypes: dict[str, np.dtype[Any]] = {
            n: np.dtype(trt.nptype(self._engine.get_tensor_dtype(n))) for n in names
        }
        inputs = [n for n in names if self._engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.inputs = [self._spec(name) for name in inputs]
        self._outputs = [name for name in names if name not in inputs]
        declared = tuple(self._engine.get_tensor_shape(inputs[0]))
        least = usual = declared
        if -1 in declared:
            least, usual, _ = self._engine.get_tensor_profile_shape(inputs[0], 0)
        self._least_batch: int = least[0]
        self.batch_size: int = usual[0]

    def _spec(self, name: str) -> TensorSpec:
        declared = self._engine.get_tensor_shape(name)
        shape = tuple(None if size < 0 else size for size in declared)
        return TensorSpec(name, shape, self._dtypes[name])

    def close(self) -> None:
        try:
            self._device.synchronise()
        finally:
            self._context = None
            self._runtime_config = None
            self._engine = None
            self._runtime = None
            self._slots.clear()
            self._copying = self._computing = None

    def layer_information(self) -> str:
        as_json = self._library.trt.LayerInformationFormat.JSON
        return str(self._engine.create_engine_inspector().get_engine_information(as_json))

    def device_memory(self) -> int:
        """The bytes that a run needs, beside the weights and the inputs and outputs."""
        if hasattr(self._engine, "device_memory_size_v2"):
            return int(self._engine.device_memory_size_v2)
        return int(self._engine.device_memory_size)

    def _set_shapes(self, feed: Feed) -> Shapes:
        """Tell the context the feed's shapes, and return those of all the inputs and outputs."""
        for spec in self.inputs:
            shape = feed[spec.name].shape
            if not self._context.set_input_shape(spec.name, shape):
                raise self._library.failure(
                    f"take a batch of {shape_text(shape)} for an input of {shape_text(spec.shape)}",
                    "Use a recipe that makes the engine's input shape.",
                )
        count = sample_count(feed)
        shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._dtypes}
        for name in self._outputs:
            if min(shapes[name], default=0) < 0 or shapes[name][:1] != (count,):
                raise NarrowgaugeError(
                    f"The engine's output {name!r} has the shape {shape_text(shapes[name])} for a "
                    f"batch of {count}. Export the model with outputs of a fixed size for each "
                    "sample."
                )
        return shapes

    def _size(self, name: str, shapes: Shapes) -> int:
        return math.prod(shapes[name]) * self._dtypes[name].itemsize

    def _view(self, slot: _Slot, name: str, shapes: Shapes) -> np.ndarray:
        host = slot.buffers[name].host[: self._size(name, shapes)]
        return host.view(self._dtypes[name]).reshape(shapes[name])

    def _new_context(self) -> Any:
        if not self._library.is_rtx:
            return self._engine.create_execution_context()
        # Otherwise TensorRT-RTX runs slower fallback kernels while it compiles those for a shape.
        eager = self._library.trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._runtime_config = self._engine.create_runtime_config()
        if self._runtime_config is None:
            return None
        self._runtime_config.dynamic_shapes_kernel_specialization_strategy = eager
        return self._engine.create_execution_context(self._runtime_config)

    def _prepare(self, feed: Feed) -> None:
        if self._slots:
            return
        device = self._device
        self._context = self._new_context()
        if self._context is None:
            raise self._library.failure(
                "make an execution context", "Free GPU memory, or lower backend.max_batch."
            )
        self._shapes = self._set_shapes(repeated_to(feed, self.batch_size))
        self._copying = device.stream()
        self._computing = device.stream()
        for _ in range(2):
            buffers = {name: device.buffer(self._size(name, self._shapes)) for name in self._dtypes}
            self._slots.append(_Slot(buffers, device.event(), device.event()))

    def _bind(self, slot: _Slot) -> None:
        for name, buffer in slot.buffers.items():
            if not self._context.set_tensor_address(name, buffer.address):
                raise self._library.failure(f"bind {name!r}", "Build the engine again.")

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(self._computing.handle):
            raise self._library.failure(
                "run the engine", "Check the GPU with `narrowgauge doctor`."
            )

    def _start(self, slot: _Slot, feed: Feed) -> Shapes:
        """Queue a batch. One below the engine's least size is repeated to fill that."""
        device = self._device
        feed = repeated_to(feed, max(sample_count(feed), self._least_batch))
        if any(feed[spec.name].shape != self._shapes[spec.name] for spec in self.inputs):
            device.synchronise()  # the run in flight keeps its shape
            self._shapes = self._set_shapes(feed)
        shapes = self._shapes
        for spec in self.inputs:
            self._view(slot, spec.name, shapes)[:] = feed[spec.name]
            device.upload(slot.buffers[spec.name], self._size(spec.name, shapes), self._copying)
        device.record(slot.uploaded, self._copying)
        device.hold_until(self._computing, slot.uploaded)
        self._bind(slot)
        self._enqueue()
        for name in self._outputs:
            device.download(slot.buffers[name], self._size(name, shapes), self._computing)
        device.record(slot.finished, self._computing)
        return shapes

    def _finish(self, slot: _Slot, shapes: Shapes, count: int) -> dict[str, np.ndarray]:
        self._device.wait_for(slot.finished)
        return {name: self._view(slot, name, shapes)[:count].copy() for name in self._outputs}

    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        """Each batch's outputs, by name. A batch is copied in while the one before it runs."""
        self._device.synchronise()
        running = None
        for index, feed in enumerate(feeds):
            count = sample_count(feed)
            if count > self.batch_size:
                raise ValueError(f"a batch of {count} for buffers of {self.batch_size}")
            self._prepare(feed)
            slot = self._slots[index % 2]
            previous = running
            running = (slot, self._start(slot, feed), count)
            if previous:
                yield self._finish(*previous)
        if running:
            yield self._finish(*running)

    def latency(self, feed: Feed) -> dict[str, float | str]:
        """The timings of a full batch that is on the device already."""
        # This run binds the tensors, and does the work that TensorRT puts off until a shape's
        # first run, which cannot be captured.
        list(self.run_all([repeated_to(feed, self.batch_size)]))
        stream = self._computing
        # Only TensorRT-RTX can say beforehand. With the others, a capture just fails.
        capturable = not self._library.is_rtx or self._context.is_stream_capturable(stream.handle)
        times, timed_with = time_runs(self._device, stream, self._enqueue, capturable=capturable)
        return {
            "batch": self.batch_size,
            "latency_median_ms": float(np.median(times)),
            "latency_p99_ms": float(np.percentile(times, 99)),
            "samples_per_second": 1000 * self.batch_size / float(times.mean()),
            "timed_with": timed_with,
        }
