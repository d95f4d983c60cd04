"""`cuda.bindings.runtime` and `pycuda.driver` over the simulated GPU."""

import ctypes
import enum
from types import ModuleType

import numpy as np

from doubles.gpu import require


def module_of(name, members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def cuda_bindings(gpu):
    status = enum.IntEnum(
        "cudaError_t",
        {
            "cudaSuccess": 0,
            "cudaErrorMemoryAllocation": 2,
            "cudaErrorStreamCaptureInvalidated": 901,
        },
    )
    modes = enum.IntEnum("cudaStreamCaptureMode", {"cudaStreamCaptureModeThreadLocal": 1})
    kinds = enum.IntEnum(
        "cudaMemcpyKind", {"cudaMemcpyHostToDevice": 1, "cudaMemcpyDeviceToHost": 2}
    )

    class cudaDeviceProp:
        name = gpu.name.encode()
        major, minor = gpu.capability

    def copy(target, source, size, kind, stream):
        (gpu.upload if kind == 1 else gpu.download)(target, source, size, stream)

    def begin_capture(stream, mode):
        require(isinstance(mode, modes), "a capture mode that is not of its enum")
        gpu.begin_capture(stream)

    def cudaStreamEndCapture(stream):
        if graph := gpu.end_capture(stream):
            return status.cudaSuccess, graph
        gpu.last_error = status.cudaErrorStreamCaptureInvalidated
        return gpu.last_error, None

    def cudaGetLastError():
        error, gpu.last_error = gpu.last_error, None
        return (error or status.cudaSuccess,)

    def with_status(name, function):
        def call(*arguments):
            if gpu.fails(name):
                return status.cudaErrorMemoryAllocation, None
            result = function(*arguments)
            return (status.cudaSuccess,) if result is None else (status.cudaSuccess, result)

        return call

    functions = {
        "cudaGetDeviceCount": lambda: 1,
        "cudaGetDeviceProperties": lambda device: cudaDeviceProp(),
        "cudaDriverGetVersion": lambda: 13000,
        "cudaMalloc": gpu.allocate,
        "cudaMallocHost": gpu.allocate_pinned,
        "cudaFree": gpu.free,
        "cudaFreeHost": gpu.free,
        "cudaStreamCreateWithFlags": lambda flags: gpu.new_stream(),
        "cudaStreamDestroy": gpu.destroy_stream,
        "cudaStreamSynchronize": gpu.run,
        "cudaStreamWaitEvent": lambda stream, event, flags: gpu.hold_until(stream, event),
        "cudaMemcpyAsync": copy,
        "cudaEventCreate": gpu.new_event,
        "cudaEventDestroy": gpu.destroy_event,
        "cudaEventRecord": gpu.record,
        "cudaEventSynchronize": gpu.wait_for,
        "cudaEventElapsedTime": gpu.milliseconds,
        "cudaStreamBeginCapture": begin_capture,
        "cudaGraphInstantiateWithFlags": lambda graph, flags: gpu.instantiate(graph),
        "cudaGraphLaunch": gpu.launch,
        "cudaGraphDestroy": gpu.destroy_graph,
        "cudaGraphExecDestroy": gpu.destroy_executable,
    }
    members = {name: with_status(name, function) for name, function in functions.items()}
    others = (status, kinds, modes, cudaDeviceProp, cudaStreamEndCapture, cudaGetLastError)
    members |= {each.__name__: each for each in others}
    return module_of("cuda.bindings.runtime", {**members, "cudaStreamNonBlocking": 1})


def pycuda_driver(gpu):
    gpu.needs_context = True

    class Error(Exception):
        pass

    class Context:
        def push(self):
            gpu.contexts_pushed += 1

        def pop(self):
            require(not {"device memory", "pinned memory"} & set(gpu.leaks()), "an early pop")
            gpu.contexts_pushed -= 1

        def detach(self):
            pass

    class Device:
        def __init__(self, number):
            require(number == 0, "no such device")

        def name(self):
            return gpu.name

        def compute_capability(self):
            return gpu.capability

        def retain_primary_context(self):
            return Context()

    class Stream:
        handle = None

        def __init__(self):
            self.handle = gpu.new_stream()

        def __del__(self):
            gpu.destroy_stream(self.handle)

        def synchronize(self):
            gpu.run(self.handle)

        def wait_for_event(self, event):
            gpu.hold_until(self.handle, event._handle)

    class Event:
        def __init__(self):
            self._handle = gpu.new_event()

        def __del__(self):
            gpu.destroy_event(self._handle)

        def record(self, stream):
            gpu.record(self._handle, stream.handle)

        def synchronize(self):
            gpu.wait_for(self._handle)

        def time_since(self, start):
            return gpu.milliseconds(start._handle, self._handle)

    class DeviceAllocation:
        def __init__(self, size):
            if gpu.fails("cudaMalloc"):
                raise Error("cuMemAlloc failed: out of memory")
            self._address = gpu.allocate(size)

        def __int__(self):
            return self._address

        def free(self):
            gpu.free(self._address)

    class PagelockedHostAllocation:
        def __init__(self, size):
            self._address = gpu.allocate_pinned(size)
            view = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self._address))
            self.__array_interface__ = view.__array_interface__

        def free(self):
            gpu.free(self._address)

    classes = (Error, Context, Device, Stream, Event, DeviceAllocation, PagelockedHostAllocation)
    functions = {
        "init": lambda: None,
        "get_driver_version": lambda: 13000,
        "mem_alloc": lambda size: DeviceAllocation(size),
        "pagelocked_empty": lambda size, dtype: np.asarray(PagelockedHostAllocation(size)),
        "memcpy_htod_async": lambda address, array, stream: gpu.upload(
            address, array.ctypes.data, array.nbytes, stream.handle
        ),
        "memcpy_dtoh_async": lambda array, address, stream: gpu.download(
            array.ctypes.data, address, array.nbytes, stream.handle
        ),
    }
    return module_of("pycuda.driver", {each.__name__: each for each in classes} | functions)
