"""What `configure` read last time, so that a run with nothing to do opens no image or model."""

import json
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from narrowgauge.common import files

FORMAT_VERSION = 1
# A file could change again unseen within one tick of its file system's clock, at worst 2 s long.
_SETTLING_NS = 2 * 10**9
_UNSETTLED = [-1]


def _signature(path: str) -> list[int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - runs once per image, where pathlib is slow
    except OSError:
        return None
    return [status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


class Memo:
    """A record of each path that was consulted, and a result that holds while none changes."""

    def __init__(self, path: Path) -> None:
        try:
            stored = json.loads(path.read_bytes())
        except (OSError, ValueError):
            stored = {}
        self._stored = stored if stored.get("format_version") == FORMAT_VERSION else {}
        self._files: dict[str, tuple[list[int] | None, str | None]] = {}
        self._settled_before = time.time_ns() - _SETTLING_NS

    def recall(self, key: list[str]) -> Any:
        """The stored result, if it was stored under this key and still holds."""
        holds = self._stored.get("key") == key and all(
            _signature(path) == signature for path, (signature, _) in self._stored["files"].items()
        )
        return self._stored["result"] if holds else None

    def digest(self, path: Path) -> str | None:
        """Watch a path, and return the hash of its content if it is a file."""
        name = str(path.absolute())
        signature = _signature(name)
        digest: str | None
        known_signature, digest = self._stored.get("files", {}).get(name, (None, None))
        if name in self._files:
            return self._files[name][1]
        if signature is None or not stat.S_ISREG(signature[0]) or not os.access(name, os.R_OK):
            digest = None
        elif signature != known_signature:
            digest = files.digest(path)
        unsettled = signature is not None and signature[-1] > self._settled_before
        self._files[name] = (_UNSETTLED if unsettled else signature, digest)
        return digest

    def watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.digest(path)

    def store(self, path: Path, key: list[str] | None, result: object) -> None:
        """Write the memo. With no key the result is never recalled, and only the hashes serve."""
        content = {"key": key, "files": self._files, "result": result}
        files.write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}))
