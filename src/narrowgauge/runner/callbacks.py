"""What TensorRT calls while it runs: to ask for an output's memory, and to tell a layer's time."""

from __future__ import annotations

from typing import Any

from .cuda.device import Buffer, CudaDevice


class OutputMemory:
    """A buffer that grows as TensorRT asks, and the shape that the last run gave the output."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self.buffer: Buffer = device.buffer(1)
        self.shape: tuple[int, ...] = ()

    def address_for(self, size: int) -> int:
        if size > len(self.buffer.host):
            # Twice the need, since an outgrown buffer is only freed with the device.
            self.buffer = self._device.buffer(2 * size)
        return self.buffer.address


def output_allocator(trt: Any, memory: OutputMemory) -> Any:
    """TensorRT's callbacks. Their base class only exists once a TensorRT is loaded."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)

        def reallocate_output(self, name: str, address: int, size: int, alignment: int) -> int:
            return memory.address_for(size)

        def reallocate_output_async(
            self, name: str, address: int, size: int, alignment: int, stream: int
        ) -> int:
            return memory.address_for(size)

        def notify_shape(self, name: str, shape: Any) -> None:
            memory.shape = tuple(shape)

    return Allocator()


def layer_profiler(trt: Any, times: dict[str, list[float]]) -> Any:
    """It adds each layer's milliseconds to `times`."""

    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)

        def report_layer_time(self, name: str, ms: float) -> None:
            times.setdefault(name, []).append(ms)

    return Profiler()
