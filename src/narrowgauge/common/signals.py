"""Ending on a signal as on Ctrl-C, so that every clean-up runs, in child processes too."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
# How long a clean-up may take before it is cut short.
_PATIENCE_SECONDS = 8.0


def _stop_descendants() -> None:
    """Interrupt them all, as a terminal would: DVC passes no signal on to its stage."""
    import psutil

    def is_alive(process: Any) -> bool:
        with suppress(psutil.Error):
            return bool(process.status() != psutil.STATUS_ZOMBIE)
        return False

    # A shell starts a background job with SIGINT ignored, and the job's children inherit that.
    can_interrupt = signal.getsignal(signal.SIGINT) != signal.SIG_IGN
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.send_signal(signal.SIGINT if can_interrupt else signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(map(is_alive, descendants)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in filter(is_alive, [*descendants, *psutil.Process().children(recursive=True)]):
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A signal raises KeyboardInterrupt in the block, and then exits with 128 plus its number."""
    received: list[int] = []
    deaf_until = 0.0

    def stop(number: int, frame: object) -> None:
        nonlocal deaf_until
        # A signal often comes twice, once to us and once to our group.
        if time.monotonic() < deaf_until:
            return
        deaf_until = time.monotonic() + 2 * _PATIENCE_SECONDS
        received.append(number)
        _stop_descendants()
        raise KeyboardInterrupt

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (each for each in signal.Signals if each.name in _NAMES):
            # `nohup` asks for SIGHUP to be ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                before[number] = signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            raise SystemExit(128 + received[0]) from None
