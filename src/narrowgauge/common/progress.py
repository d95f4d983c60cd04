"""Progress of long work: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def progress(task: str, total: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of further items done."""
    if quiet or not log.isEnabledFor(logging.INFO):
        yield lambda count: None
        return
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True)) as bar:
            row = bar.add_task(task, total=total)
            yield lambda count: bar.advance(row, count)
        return

    done = 0
    last_line = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if done == total or time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", task, done, total)
            last_line = time.monotonic()

    yield advance
