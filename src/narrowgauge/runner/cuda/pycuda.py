"""A device through pycuda, whose calls raise on failure."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import NarrowgaugeError
from .device import Buffer, CudaDevice, Stream


class PycudaDevice(CudaDevice):
    def __init__(self) -> None:
        super().__init__()
        self._cuda = import_module("pycuda.driver")
        self._call(self._cuda.init)
        self._device = self._call(self._cuda.Device, 0)

    def __enter__(self) -> CudaDevice:
        # The primary context is the one that TensorRT uses; `pycuda.autoinit` would make another.
        context = self._call(self._device.retain_primary_context)
        self._cleanup.callback(self._call, context.detach)
        self._call(context.push)
        self._cleanup.callback(self._call, context.pop)
        return self

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except self._cuda.Error as error:
            raise NarrowgaugeError(
                f"{error}. Check the driver and memory with nvidia-smi."
            ) from error

    def _new_stream(self) -> Stream:
        stream = self._call(self._cuda.Stream)
        self._cleanup.callback(self._streams.clear)  # pycuda destroys it with its last reference
        return Stream(stream.handle, stream)

    def _wait_for_stream(self, stream: Stream) -> None:
        self._call(stream.native.synchronize)

    def gpu(self) -> tuple[str, int, int]:
        major, minor = self._call(self._device.compute_capability)
        driver = self._call(self._cuda.get_driver_version)
        return self._call(self._device.name), 10 * major + minor, driver

    def buffer(self, size: int) -> Buffer:
        host = self._call(self._cuda.pagelocked_empty, size, np.uint8)
        self._cleanup.callback(self._call, host.base.free)
        allocation = self._call(self._cuda.mem_alloc, size)
        self._cleanup.callback(self._call, allocation.free)
        return Buffer(host, int(allocation))

    def upload(self, buffer: Buffer, size: int, stream: Stream) -> None:
        self._call(self._cuda.memcpy_htod_async, buffer.address, buffer.host[:size], stream.native)

    def download(self, buffer: Buffer, size: int, stream: Stream) -> None:
        self._call(self._cuda.memcpy_dtoh_async, buffer.host[:size], buffer.address, stream.native)

    def event(self) -> Any:
        return self._call(self._cuda.Event)

    def record(self, event: Any, stream: Stream) -> None:
        self._call(event.record, stream.native)

    def hold_until(self, stream: Stream, event: Any) -> None:
        self._call(stream.native.wait_for_event, event)

    def wait_for(self, event: Any) -> None:
        self._call(event.synchronize)

    def milliseconds(self, start: Any, end: Any) -> float:
        return float(self._call(end.time_since, start))
