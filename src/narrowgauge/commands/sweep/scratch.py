"""The folders that points run in. A lock beside each shows whether its process still lives."""

import getpass
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


def node_scratch() -> Path:
    return Path(tempfile.gettempdir(), f"narrowgauge-{getpass.getuser()}")


@contextmanager
def _held_then_removed(folder: Path) -> Iterator[None]:
    lock = folder.with_name(f"{folder.name}.lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def clear_abandoned(parent: Path) -> None:
    """Remove the folders of points that were killed."""
    for folder in filter(Path.is_dir, parent.glob("point-*")):
        with suppress(Timeout), _held_then_removed(folder):
            pass


@contextmanager
def point_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    clear_abandoned(parent)
    folder = parent / f"point-{uuid.uuid4().hex[:12]}"
    with _held_then_removed(folder):
        folder.mkdir()
        yield folder
