"""Running a TensorRT engine. No GPU has run this code; the tests run it against a strict double."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.backends.gpu.device import Buffer, Device
from narrowgauge.backends.library import Library
from narrowgauge.backends.output_memory import OutputMemory, output_allocator
from narrowgauge.backends.timing import time_runs
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import (
    Feed,
    TensorSpec,
    as_inputs,
    lead_input,
    repeated_to,
    sample_count,
    with_batch_axis,
)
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
        self._shapes: Shapes = {}
        self._memories: dict[str, OutputMemory] = {}  # for outputs whose size the data decides
        self._allocators: list[Any] = []  # TensorRT does not keep them alive

    def open(self, path: Path, *, host_code_allowed: bool, dla_core: int | None = None) -> None:
        library = self._library
        trt = self._library.trt
        library.lines.clear()
        self._runtime = trt.Runtime(library.logger)
        # A version-compatible engine carries code that runs on the host.
        self._runtime.engine_host_code_allowed = host_code_allowed
        if dla_core is not None:
            self._runtime.DLA_core = dla_core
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
        self._ranges = {spec.name: self._shape_range(spec) for spec in self.inputs}
        least, usual, most = self._ranges[lead_input(self.inputs).name]
        self._least_batch = least[0]
        self.batch_size = usual[0]
        self._takes_only_one = most[0] == 1

    def _shape_range(self, spec: TensorSpec) -> list[tuple[int, ...]]:
        """An input's least, usual and most shape."""
        if None in spec.shape:
            return list(map(tuple, self._engine.get_tensor_profile_shape(spec.name, 0)))
        return [tuple(self._engine.get_tensor_shape(spec.name))] * 3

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
            self._allocators.clear()
            self._memories.clear()
            self._copying = self._computing = None

    def layer_information(self) -> str:
        as_json = self._library.trt.LayerInformationFormat.JSON
        return str(self._engine.create_engine_inspector().get_engine_information(as_json))

    def device_memory(self) -> int:
        """The bytes that a run needs, beside the weights and the inputs and outputs."""
        if hasattr(self._engine, "device_memory_size_v2"):
            return int(self._engine.device_memory_size_v2)
        return int(self._engine.device_memory_size)

    def _set_shapes(self, arrays: Feed) -> Shapes:
        """Tell the context the inputs' shapes, and return those of all the inputs and outputs."""
        for name, array in arrays.items():
            if not self._context.set_input_shape(name, array.shape):
                least, _, most = map(shape_text, self._ranges[name])
                raise self._library.failure(
                    f"take a batch of {shape_text(array.shape)} for an input of {least} to {most}",
                    "Use a recipe that makes the engine's input shape, or change model.min_size "
                    "and model.max_size.",
                )
        return {name: tuple(self._context.get_tensor_shape(name)) for name in self._dtypes}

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

    def _prepare(self) -> None:
        if self._slots:
            return
        device = self._device
        self._context = self._new_context()
        if self._context is None:
            raise self._library.failure(
                "make an execution context", "Free GPU memory, or lower backend.max_batch."
            )
        self._copying = device.stream()
        self._computing = device.stream()
        self._slots = [_Slot({}, device.event(), device.event()) for _ in range(2)]

    def _let_tensorrt_size(self, name: str) -> None:
        self._memories[name] = OutputMemory(self._device)
        self._allocators.append(output_allocator(self._library.trt, self._memories[name]))
        if not self._context.set_output_allocator(name, self._allocators[-1]):
            raise self._library.failure(f"size {name!r}", "Build the engine again.")

    def _bind(self, slot: _Slot) -> None:
        """Give each tensor memory for its present shape."""
        for name, shape in self._shapes.items():
            if -1 in shape:
                if name not in self._memories:
                    self._let_tensorrt_size(name)
                continue
            size = self._size(name, self._shapes)
            if name not in slot.buffers:
                slot.buffers[name] = self._device.buffer(size)
            elif size > len(slot.buffers[name].host):
                # Twice the need, since an outgrown buffer is only freed with the device.
                slot.buffers[name] = self._device.buffer(2 * size)
            if not self._context.set_tensor_address(name, slot.buffers[name].address):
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
        arrays = as_inputs(feed, self.inputs)
        if any(array.shape != self._shapes.get(name) for name, array in arrays.items()):
            device.synchronise()  # the run in flight keeps its shape
            self._shapes = self._set_shapes(arrays)
        shapes = dict(self._shapes)
        self._bind(slot)
        for name, array in arrays.items():
            self._view(slot, name, shapes)[...] = array
            device.upload(slot.buffers[name], self._size(name, shapes), self._copying)
        device.record(slot.uploaded, self._copying)
        device.hold_until(self._computing, slot.uploaded)
        self._enqueue()
        for name, memory in self._memories.items():
            slot.buffers[name] = memory.buffer
            shapes[name] = memory.shape
        for name in self._outputs:
            if size := self._size(name, shapes):
                device.download(slot.buffers[name], size, self._computing)
        device.record(slot.finished, self._computing)
        return shapes

    def _finish(self, slot: _Slot, shapes: Shapes, count: int) -> dict[str, np.ndarray]:
        self._device.wait_for(slot.finished)
        outputs = {}
        for name in self._outputs:
            array = self._view(slot, name, shapes)
            if self._takes_only_one or self._memories:
                is_rows = name in self._memories and self._shapes[name][0] == -1
                array = with_batch_axis(array, count, is_rows=is_rows)
            ran = max(count, self._least_batch)
            if array.shape[:1] != (ran,):
                raise NarrowgaugeError(
                    f"The engine's output {name!r} has the shape {shape_text(array.shape)} for a "
                    f"batch of {ran}. Export the model with the batch as the first dimension of "
                    "its outputs, or with a batch of 1."
                )
            outputs[name] = array[:count].copy()
        return outputs

    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        """Each batch's outputs, by name. A batch is copied in while the one before it runs."""
        self._device.synchronise()
        running = None
        for index, feed in enumerate(feeds):
            count = sample_count(feed)
            if count > self.batch_size:
                raise ValueError(f"a batch of {count} for buffers of {self.batch_size}")
            self._prepare()
            slot = self._slots[index % 2]
            previous = running
            running = (slot, self._start(slot, feed), count)
            if previous:
                yield self._finish(*previous)
            if self._memories:  # which the next run would write over
                yield self._finish(*running)
                running = None
        if running:
            yield self._finish(*running)

    def _usual(self, feed: Feed) -> Feed:
        """The feed's values, repeated or cut to the shapes that the engine is tuned for."""
        arrays = as_inputs(feed, self.inputs)
        usual = {name: np.resize(array, self._ranges[name][1]) for name, array in arrays.items()}
        unbatched = {name: feed[name] for name in usual if feed[name].ndim > usual[name].ndim}
        return usual | {
            name: np.resize(array, (self.batch_size, *array.shape[1:]))
            for name, array in unbatched.items()
        }

    def latency(self, feed: Feed) -> dict[str, float | str]:
        """The timings of a batch of the usual shape that is on the device already."""
        # This run binds the tensors, and does the work that TensorRT puts off until a shape's
        # first run, which cannot be captured.
        list(self.run_all([self._usual(feed)]))
        stream = self._computing
        # Only TensorRT-RTX can say beforehand. With the others, a capture just fails.
        capturable = not self._library.is_rtx or self._context.is_stream_capturable(stream.handle)
        # A run that sizes an output waits for the GPU, which a capture does not allow.
        capturable = capturable and not self._memories
        times, timed_with = time_runs(self._device, stream, self._enqueue, capturable=capturable)
        return {
            "batch": self.batch_size,
            "latency_median_ms": float(np.median(times)),
            "latency_p99_ms": float(np.percentile(times, 99)),
            "samples_per_second": 1000 * self.batch_size / float(times.mean()),
            "timed_with": timed_with,
        }
