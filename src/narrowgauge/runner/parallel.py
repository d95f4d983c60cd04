"""Work on all cores, in order and in bounded memory."""

from __future__ import annotations

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable, Iterable, Iterator, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
QUEUED_PER_WORKER = 8


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    queued_per_worker: int = QUEUED_PER_WORKER,
) -> Iterator[Result]:
    """The results of `work` in order, made on threads and only a few ahead of their consumer."""
    workers = workers or usable_cores()
    queue: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            queue.append(pool.submit(work, item))
            if len(queue) >= queued_per_worker * workers:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        for waiting in queue:
            waiting.cancel()
        pool.shutdown()


# A core for each sample is faster than all cores for one, but each pass needs its own memory.
PASSES_AT_ONCE = min(usable_cores(), 4)
# A session's pool is shared by the passes, and each caller's own thread works too.
THREADS_BESIDE_PASSES = usable_cores() - PASSES_AT_ONCE + 1


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map work that runs a session with those threads. The caller's own thread takes the items."""
    return ordered_map(work, items, PASSES_AT_ONCE, queued_per_worker=2)
