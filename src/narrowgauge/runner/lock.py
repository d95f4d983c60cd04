"""One run at a time on a device, since any other work would show in the times."""

from __future__ import annotations

import os
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator

# Not in our folder nor in $TMPDIR, since each user and each exported folder has its own of those.
LOCK = Path("/tmp/narrowgauge-device.lock")


@contextmanager
def sole_use(say: Callable[[str], None]) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that ends."""
    import fcntl  # here, since only Unix has it

    try:
        handle = os.open(LOCK, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(handle, 0o444)  # whatever the umask, so that other users can wait for it too
    except FileExistsError:
        handle = os.open(LOCK, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another run on this device to end")
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
