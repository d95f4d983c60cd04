"""Running a TensorRT engine. No GPU has run this code; the tests run it against a strict double."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Dict, Tuple

import numpy as np

from .callbacks import OutputMemory, layer_profiler, output_allocator
from .cuda.device import Buffer, CudaDevice
from .engine_file import read_plan
from .engine_layers import precision_of, precisions_from_inspector
from .errors import NarrowgaugeError
from .feeds import (
    Feed,
    TensorSpec,
    as_inputs,
    lead_input,
    repeated_to,
    sample_count,
    shape_text,
    with_batch_axis,
)
from .library import Library
from .log_layers import layers_from_inspector
from .model import Model, Stopwatch, TimedLayer

Shapes = Dict[str, Tuple[int, ...]]
_PROFILED_RUNS = 10
# TensorRT's own `nptype` fails in 8.5 under any NumPy from 1.24 on.
_NUMPY_NAMES = {"FLOAT": "float32", "HALF": "float16"}


@dataclass(frozen=True)
class _Slot:
    """The memory of one batch in flight."""

    buffers: dict[str, Buffer]
    uploaded: Any
    finished: Any


class Engine(Model):
    """A loaded engine, with the memory and streams that run it.

    TensorRT's objects are held here alone, so that `close` frees them in the order it needs.
    """

    def __init__(self, library: Library, device: CudaDevice) -> None:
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
        self._callbacks: list[Any] = []  # TensorRT does not keep them alive

    def open(self, path: Path, *, host_code_allowed: bool, dla_core: int | None = None) -> None:
        library = self._library
        trt = library.trt
        library.lines.clear()
        self._runtime = trt.Runtime(library.logger)
        # A version-compatible engine carries code that runs on the host.
        if host_code_allowed:
            self._runtime.engine_host_code_allowed = True
        if dla_core is not None:
            self._runtime.DLA_core = dla_core
        self._engine = self._runtime.deserialize_cuda_engine(read_plan(path))
        if self._engine is None:
            raise library.failure(
                f"load {path}",
                "An engine runs only with the TensorRT and the kind of GPU that it was built for. "
                "Build it again here; if it is version-compatible and you trust it, set "
                "backend.version_compatible=true.",
            )
        names = [self._engine.get_tensor_name(i) for i in range(self._engine.num_io_tensors)]
        self._dtypes = {name: self._dtype(name) for name in names}
        inputs = [n for n in names if self._engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.inputs = [self._spec(name) for name in inputs]
        self._outputs = [name for name in names if name not in inputs]
        self._ranges = {spec.name: self._shape_range(spec) for spec in self.inputs}
        least, usual, most = self._ranges[lead_input(self.inputs).name]
        self._least_batch = least[0]
        self.batch_size = usual[0]
        self._takes_only_one = most[0] == 1

    def _dtype(self, name: str) -> np.dtype[Any]:
        kind: str = self._engine.get_tensor_dtype(name).name
        try:
            return np.dtype(_NUMPY_NAMES.get(kind, kind.lower()))
        except TypeError as error:
            raise NarrowgaugeError(
                f"The engine's tensor {name!r} is {kind}, which NumPy does not have. Build it with "
                "FP32 or FP16 inputs and outputs."
            ) from error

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
            self._callbacks.clear()
            self._memories.clear()
            self._copying = self._computing = None

    def _layer_information(self) -> str:
        as_json = self._library.trt.LayerInformationFormat.JSON
        return str(self._engine.create_engine_inspector().get_engine_information(as_json))

    def node_precisions(self) -> dict[str, str]:
        return precisions_from_inspector(self._layer_information())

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
        self._callbacks.append(output_allocator(self._library.trt, self._memories[name]))
        if not self._context.set_output_allocator(name, self._callbacks[-1]):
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
        usual = {}
        for name, array in as_inputs(feed, self.inputs).items():
            if feed[name].ndim > array.ndim:  # an input with no batch axis
                usual[name] = np.resize(feed[name], (self.batch_size, *feed[name].shape[1:]))
            else:
                usual[name] = np.resize(array, self._ranges[name][1])
        return usual

    @contextmanager
    def stopwatch(self, feed: Feed) -> Iterator[Stopwatch]:
        """It times by CUDA events, on a batch that is on the GPU already.

        Launching kernels one by one can take longer than running them, which hides what INT8 gains
        on a small model. A CUDA graph launches them all at once.
        """
        device = self._device
        # This run binds the tensors, and does the work that TensorRT puts off until a shape's
        # first run, which cannot be captured.
        self.run(self._usual(feed))
        stream = self._computing
        start, end = device.event(), device.event()

        def timed(launch: Callable[[], None]) -> float:
            device.record(start, stream)
            launch()
            device.record(end, stream)
            device.wait_for(end)
            return device.milliseconds(start, end)

        # Only TensorRT-RTX can say beforehand. With the others, a capture just fails.
        capturable = not self._library.is_rtx or self._context.is_stream_capturable(stream.handle)
        # A run that sizes an output waits for the GPU, which a capture does not allow.
        if capturable and not self._memories:
            with device.captured(stream, self._enqueue) as replay:
                if replay:
                    yield Stopwatch("cuda_graph", partial(timed, replay))
                    return
        yield Stopwatch("plain_launches", partial(timed, self._enqueue))

    def layer_times(self, feed: Feed) -> list[TimedLayer]:
        """A profiler stays with its context and slows it, so ask for these after all timing."""
        self.run(self._usual(feed))
        times: dict[str, list[float]] = {}
        self._callbacks.append(layer_profiler(self._library.trt, times))
        self._context.profiler = self._callbacks[-1]
        for _ in range(_PROFILED_RUNS):
            self._enqueue()
            self._device.synchronise()
        inspected = {each.name: each for each in layers_from_inspector(self._layer_information())}
        layers = []
        for name, own in times.items():
            # A layer in a loop reports several times in each run.
            ms = float(np.median(own)) * len(own) / _PROFILED_RUNS
            known = (
                (precision_of(inspected[name]), inspected[name].nodes) if name in inspected else ()
            )
            layers.append(TimedLayer(name, round(ms, 5), *known))
        return layers
