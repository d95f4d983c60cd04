"""A device through NVIDIA's cuda-bindings, whose calls return a status and then their result."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import NarrowgaugeError
from .device import Buffer, CudaDevice, Stream


def _runtime_api() -> Any:
    try:
        return import_module("cuda.bindings.runtime")
    except ModuleNotFoundError:
        return import_module("cuda.cudart")  # its name in the releases for CUDA 11 and Python 3.8


class CudaBindingsDevice(CudaDevice):
    def __init__(self) -> None:
        super().__init__()
        self._cuda = _runtime_api()
        if not self._call("cudaDriverGetVersion"):
            raise NarrowgaugeError("there is no NVIDIA driver")
        if not self._call("cudaGetDeviceCount"):
            raise NarrowgaugeError("CUDA sees no device")

    def _call(self, name: str, *arguments: object) -> Any:
        status, *results = getattr(self._cuda, name)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise NarrowgaugeError(
                f"{name} failed with {status.name}. Check the driver and memory with nvidia-smi."
            )
        return results[0] if results else None

    def _owned(self, make: str, free: str, *arguments: object) -> Any:
        made = self._call(make, *arguments)
        self._cleanup.callback(self._call, free, made)
        return made

    def _new_stream(self) -> Stream:
        flags = self._cuda.cudaStreamNonBlocking
        stream = self._owned("cudaStreamCreateWithFlags", "cudaStreamDestroy", flags)
        return Stream(int(stream), stream)

    def _wait_for_stream(self, stream: Stream) -> None:
        self._call("cudaStreamSynchronize", stream.native)

    def _graph_of(self, stream: Stream, enqueue: Callable[[], None]) -> Any:
        # In the global mode, an allocation by any other thread would spoil the capture.
        mode = self._cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", stream.native, mode)
        with ExitStack() as cleanup:
            try:
                enqueue()
            finally:  # the stream is of no use until its capture has ended, well or not
                graph = self._call("cudaStreamEndCapture", stream.native)
                cleanup.callback(self._call, "cudaGraphDestroy", graph)
            return self._call("cudaGraphInstantiateWithFlags", graph, 0)

    @contextmanager
    def captured(
        self, stream: Stream, enqueue: Callable[[], None]
    ) -> Iterator[Callable[[], None] | None]:
        try:
            graph = self._graph_of(stream, enqueue)
        except NarrowgaugeError:
            self._cuda.cudaGetLastError()  # clears it, so that no later check takes it for its own
            graph = None
        if graph is None:
            yield None
            return
        try:
            yield partial(self._call, "cudaGraphLaunch", graph, stream.native)
        finally:
            self._call("cudaGraphExecDestroy", graph)

    def gpu(self) -> tuple[str, int, int]:
        properties = self._call("cudaGetDeviceProperties", 0)
        name = properties.name.partition(b"\0")[0].decode()
        return name, 10 * properties.major + properties.minor, self._call("cudaDriverGetVersion")

    def buffer(self, size: int) -> Buffer:
        pinned = self._owned("cudaMallocHost", "cudaFreeHost", size)
        host = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(pinned)))
        return Buffer(host, int(self._owned("cudaMalloc", "cudaFree", size)))

    def upload(self, buffer: Buffer, size: int, stream: Stream) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._call(
            "cudaMemcpyAsync", buffer.address, buffer.host.ctypes.data, size, kind, stream.native
        )

    def download(self, buffer: Buffer, size: int, stream: Stream) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._call(
            "cudaMemcpyAsync", buffer.host.ctypes.data, buffer.address, size, kind, stream.native
        )

    def event(self) -> Any:
        return self._owned("cudaEventCreate", "cudaEventDestroy")

    def record(self, event: Any, stream: Stream) -> None:
        self._call("cudaEventRecord", event, stream.native)

    def hold_until(self, stream: Stream, event: Any) -> None:
        self._call("cudaStreamWaitEvent", stream.native, event, 0)

    def wait_for(self, event: Any) -> None:
        self._call("cudaEventSynchronize", event)

    def milliseconds(self, start: Any, end: Any) -> float:
        return float(self._call("cudaEventElapsedTime", start, end))
