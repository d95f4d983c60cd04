"""Memory for an engine's output whose size TensorRT only learns while it runs."""

from typing import Any

from narrowgauge.backends.gpu.device import Buffer, Device


class OutputMemory:
    """A buffer that grows as TensorRT asks, and the shape that the last run gave the output."""

    def __init__(self, device: Device) -> None:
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
