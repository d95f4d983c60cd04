"""Our folder on a remote device: files named by their hashes, within a bound on their size."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from .errors import NarrowgaugeError
from .files import bytes_hash, write_bytes

_OURS = re.compile(r"[0-9a-f]{64}(\.\w+)?")
# Samples can be streamed again, so they leave room for the graphs and engines of the same run.
_SHARE_FOR_SAMPLES = 0.75
_FREE_AFTER_SAMPLES = 2**30


class Store:
    """Only one process uses it at a time. The files used longest ago are the first to go."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder = folder / "narrowgauge-files"
        self._most_bytes = most_bytes
        self._needed: set[str] = set()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for left in self.folder.glob("*.partial"):
            shutil.rmtree(left) if left.is_dir() else left.unlink()
        self._count()
        self._make_room(0, most_bytes)  # in case the bound was lowered

    def _count(self) -> None:
        found = [(p.name, p.stat()) for p in self.folder.iterdir() if _OURS.fullmatch(p.name)]
        found.sort(key=lambda each: each[1].st_mtime_ns)
        self._sizes = {name: stat.st_size for name, stat in found}

    def reserve(self, *names: str) -> None:
        """Keep these for as long as this process lives."""
        self._needed.update(names)

    def _make_room(self, size: int, most: float, *, keep_free: int = 0) -> bool:
        spare = [name for name in self._sizes if name not in self._needed]
        over_bound = sum(self._sizes.values()) + size - most
        over_disk = size + keep_free - shutil.disk_usage(self.folder).free
        excess = max(over_bound, over_disk)
        if excess > sum(self._sizes[name] for name in spare):
            return False
        while excess > 0:
            name = spare.pop(0)
            (self.folder / name).unlink(missing_ok=True)
            excess -= self._sizes.pop(name)
        return True

    def get(self, name: str) -> bytes | None:
        """A file's content, unless it is missing, or is named by a hash that it no longer has."""
        if name not in self._sizes:
            return None
        content = (self.folder / name).read_bytes()
        if "." not in name and bytes_hash(content) != name:
            return None
        os.utime(self.folder / name)
        return content

    def has(self, name: str) -> bool:
        return name in self._sizes

    def _write(self, name: str, content: bytes) -> None:
        write_bytes(self.folder / name, content)
        self._sizes[name] = len(content)

    def put(self, name: str, content: bytes) -> None:
        self._count()  # TensorRT's timing cache grows unasked
        self.reserve(name)
        size = f"{len(content) / 1e6:,.1f} MB"
        if not self._make_room(len(content), self._most_bytes):
            free = shutil.disk_usage(self.folder).free
            if len(content) > free:
                raise NarrowgaugeError(
                    f"The disk is full: {self.folder} needs {size} more, and {free / 1e6:,.1f} MB "
                    "is free. Free some space, or set device.folder to a larger disk."
                )
            raise NarrowgaugeError(
                f"{self.folder} may hold {self._most_bytes / 1e9:g} GB, and this run needs {size} "
                "more for its graphs and engines. Raise device.most_gb."
            )
        self._write(name, content)

    def offer(self, name: str, samples: bytes) -> None:
        """Keep samples for the next run, if there is room."""
        most = _SHARE_FOR_SAMPLES * self._most_bytes
        if self._make_room(len(samples), most, keep_free=_FREE_AFTER_SAMPLES):
            with suppress(OSError):
                self._write(name, samples)
