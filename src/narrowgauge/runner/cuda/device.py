"""The little of CUDA that running an engine needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 86 for compute capability 8.6
    driver: str

    @property
    def has_fp8(self) -> bool:
        return self.capability >= 89  # Ada is the first

    def __str__(self) -> str:
        return f"{self.name} (SM{self.capability}, driver {self.driver})"


@dataclass(frozen=True)
class Buffer:
    """Pinned host bytes, and as many on the device."""

    host: np.ndarray
    address: int


@dataclass(frozen=True)
class Stream:
    handle: int
    native: Any


class CudaDevice(ABC):
    """The first visible GPU. Leaving a `with` block waits for its work and frees all it made.

    Copies only start on their stream: leave the buffer alone until that has been waited for.
    """

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._streams: list[Stream] = []

    def __enter__(self) -> CudaDevice:
        return self

    def __exit__(self, *error: object) -> None:
        with self._cleanup:
            self.synchronise()

    def stream(self) -> Stream:
        self._streams.append(self._new_stream())
        return self._streams[-1]

    def synchronise(self) -> None:
        for stream in self._streams:
            self._wait_for_stream(stream)

    @contextmanager
    def captured(
        self, stream: Stream, enqueue: Callable[[], None]
    ) -> Iterator[Callable[[], None] | None]:
        """What `enqueue` puts on the stream, as a function that launches it as one CUDA graph.

        It is `None` if the work cannot be captured, or if the package has no graphs.
        """
        yield None

    @abstractmethod
    def _new_stream(self) -> Stream: ...

    @abstractmethod
    def _wait_for_stream(self, stream: Stream) -> None: ...

    @abstractmethod
    def gpu(self) -> tuple[str, int, int]:
        """Its name, its compute capability, and the CUDA version of its driver."""

    @abstractmethod
    def buffer(self, size: int) -> Buffer: ...

    @abstractmethod
    def upload(self, buffer: Buffer, size: int, stream: Stream) -> None: ...

    @abstractmethod
    def download(self, buffer: Buffer, size: int, stream: Stream) -> None: ...

    @abstractmethod
    def event(self) -> Any: ...

    @abstractmethod
    def record(self, event: Any, stream: Stream) -> None: ...

    @abstractmethod
    def hold_until(self, stream: Stream, event: Any) -> None:
        """Make the stream's later work wait for the event."""

    @abstractmethod
    def wait_for(self, event: Any) -> None: ...

    @abstractmethod
    def milliseconds(self, start: Any, end: Any) -> float: ...
