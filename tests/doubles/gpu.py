"""A GPU whose streams do nothing until they are waited for, so that a missing wait shows."""

import itertools
import sys
import weakref
from collections import deque
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

POISON = 0xFF  # as floats, NaN


class Misuse(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Misuse(message)


class Recording(NamedTuple):
    layers: list[dict]  # as the inspector gives them
    layer_ms: list[tuple[str, float]]
    run_ms: float


class Gpu:
    def __init__(self, name="Double", capability=(8, 6), dla_cores=0):
        self.name, self.capability = name, capability
        self.dla_cores = dla_cores
        self.ranges, self.pinned = {}, {}  # what a build for DLA was told of tensors and layers
        self.plugins = []  # the namespaces into which TensorRT's own were loaded
        self.failing = {}  # a call's name, and how many more of it succeed
        self.history = []  # uploads and runs as they are queued, and runs as they end
        self.tensorrt_objects = weakref.WeakSet()
        self.configs = []
        self.warnings = []  # what the builder logs
        self.contexts_pushed = 0
        self.needs_context = False
        self.clock_ms = 0.0
        self.launch_ms = 0.0  # what launching an engine's kernels one by one adds to a run
        self.engines_synchronise = False  # as those with loops do, so they cannot be captured
        self.refuses_fp16_scales = False  # as TensorRT 10.16 does on an Orin
        self.while_building = lambda: None
        self.int8_speed = 1  # how many times as fast an engine with Q/DQ is
        self.spoil = lambda outputs: None  # it changes what an engine with Q/DQ gives, in place
        self.faults = []  # of TensorRT's kernels; see faults.py
        self.recordings = {}  # by a graph's name, the real engine that it is to pass for
        self.last_error = None
        self._capture = None
        self._graphs, self._executables = {}, {}
        self._handles = itertools.count(0x1000, 0x1000)
        self._device, self._pinned, self._streams, self._events = {}, {}, {}, {}
        self._writing = {}  # a device address, and the stream and place of its latest write
        self._seen = {}  # for each stream, how far along each other stream it is known to be

    def fails(self, call):
        if call in self.failing:
            self.failing[call] -= 1
        return self.failing.get(call, 0) == -1

    def leaks(self):
        kinds = {
            "device memory": self._device,
            "pinned memory": self._pinned,
            "streams": self._streams,
            "events": self._events,
            "CUDA graphs": self._graphs or self._executables,
            "a capture": self._capture,
            "TensorRT objects": self.tensorrt_objects,
            "contexts": self.contexts_pushed,
        }
        return [kind for kind, left in kinds.items() if left]

    def _new(self, table, value):
        require(self.contexts_pushed or not self.needs_context, "no current context")
        table[handle := next(self._handles)] = value
        return handle

    def allocate(self, size):
        require(not self._capture, "an allocation during capture")
        return self._new(self._device, np.full(size, POISON, np.uint8))

    def allocate_pinned(self, size):
        require(not self._capture, "an allocation during capture")
        array = np.full(size, POISON, np.uint8)
        self._pinned[array.ctypes.data] = array
        return array.ctypes.data

    def free(self, address):
        require(not self._capture, "memory freed during capture")
        require(not any(self._streams.values()), "memory freed while work is queued")
        # The traceback of an earlier misuse holds the object that raised it.
        is_held = isinstance(sys.exc_info()[1], Misuse)
        require(is_held or not self.tensorrt_objects, "memory freed before TensorRT's objects")
        require(address in self._device or address in self._pinned, "a double free")
        (self._device if address in self._device else self._pinned).pop(address)

    def new_stream(self):
        handle = self._new(self._streams, deque())
        self._seen[handle] = {handle: 0}
        return handle

    def destroy_stream(self, stream):
        require(not self._streams.pop(stream), "a stream destroyed while work is queued")

    def new_event(self):
        return self._new(self._events, None)

    def destroy_event(self, event):
        del self._events[event]

    def _bytes(self, table, address, size):
        require(address in table, "an address that is unset, freed, or not pinned")
        require(size <= len(table[address]), "a buffer that is too small")
        return table[address][:size]

    def device_bytes(self, address, size):
        return self._bytes(self._device, address, size)

    def queue(self, stream, work, reads=(), writes=()):
        require(stream in self._streams, "the default stream, or a destroyed one")
        if self.is_capturing(stream):
            self._capture.work.append((work, tuple(reads), tuple(writes)))
            return
        seen = self._seen[stream]
        for address in (*reads, *writes):
            other, place = self._writing.get(address, (stream, 0))
            pending = any(queued <= place for queued, _ in self._streams.get(other, ()))
            require(not pending or seen.get(other, 0) >= place, "a race between two streams")
        seen[stream] += 1
        self._writing.update(dict.fromkeys((*reads, *writes), (stream, seen[stream])))
        self._streams[stream].append((seen[stream], work))

    def upload(self, address, host, size, stream):
        source, target = self._bytes(self._pinned, host, size), self.device_bytes(address, size)
        snapshot = source.copy()

        def work():
            require(np.array_equal(source, snapshot), "a host buffer changed during its copy")
            target[:] = source

        self.history.append("upload")
        self.queue(stream, work, writes=[address])

    def download(self, host, address, size, stream):
        target, source = self._bytes(self._pinned, host, size), self.device_bytes(address, size)
        target[:] = POISON  # what a read before the wait gets
        self.queue(stream, lambda: np.copyto(target, source), reads=[address])

    def record(self, event, stream):
        require(not self.is_capturing(stream), "an event recorded during capture has no time")
        moment = {}
        self.queue(stream, lambda: moment.update(ms=self.clock_ms))
        self._events[event] = (stream, dict(self._seen[stream]), moment)

    def hold_until(self, stream, event):
        require(self._events[event], "a wait for an event that was never recorded")
        other, seen, _ = self._events[event]
        self.queue(stream, lambda: self.run(other, seen[other]))
        self._seen[stream][other] = seen[other]

    def run(self, stream, up_to=np.inf):
        require(not self._capture, "a synchronisation during capture")
        queue = self._streams[stream]
        while queue and queue[0][0] <= up_to:
            queue.popleft()[1]()

    def wait_for(self, event):
        stream, seen, _ = self._events[event]
        self.run(stream, seen[stream])

    def milliseconds(self, start, end):
        moments = [self._events[event][2] for event in (start, end)]
        require(all(moments), "the time of an event that has not happened")
        return moments[1]["ms"] - moments[0]["ms"]

    def is_capturing(self, stream):
        return bool(self._capture) and self._capture.stream == stream

    def begin_capture(self, stream):
        require(stream in self._streams, "the default stream, or a destroyed one")
        require(not self._capture, "a capture within a capture")
        self._capture = SimpleNamespace(stream=stream, work=[], is_valid=True)
        self.history.append("capture")

    def invalidate_capture(self):
        self._capture.is_valid = False

    def end_capture(self, stream):
        """The graph, or `None` if the capture was spoilt."""
        require(self.is_capturing(stream), "the end of a capture that never began")
        capture, self._capture = self._capture, None
        return self._new(self._graphs, capture.work) if capture.is_valid else None

    def instantiate(self, graph):
        require(graph in self._graphs, "a graph that is null or destroyed")
        return self._new(self._executables, self._graphs[graph])

    def launch(self, executable, stream):
        require(self._executables.get(executable), "a graph that is empty or not instantiated")
        self.history.append("graph")
        for work, reads, writes in self._executables[executable]:
            self.queue(stream, work, reads, writes)

    def destroy_graph(self, graph):
        require(self._graphs.pop(graph, None) is not None, "a graph that is null or destroyed")

    def destroy_executable(self, executable):
        require(self._executables.pop(executable, None) is not None, "no such executable graph")
