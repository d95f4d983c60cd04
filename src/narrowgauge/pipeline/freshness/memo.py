"""What was read last time, so that a run with nothing to do opens no image or model."""

import json
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from narrowgauge.common import files

FORMAT_VERSION = 2
# A file could change again unseen within one tick of its file system's clock, at worst 2 s long.
_SETTLING_NS = 2 * 10**9


class _Signature(NamedTuple):
    mode: int
    size: int
    inode: int
    modified_ns: int
    changed_ns: int  # which a new link to the file also moves


def _signature(path: str) -> _Signature | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - runs once per image, where pathlib is slow
    except OSError:
        return None
    return _Signature(
        status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    )


def _is_same(now: _Signature | None, stored: object) -> bool:
    return stored == (now and list(now))


def _written(signature: _Signature | None) -> tuple[int, int] | None:
    return None if signature is None else (signature.size, signature.modified_ns)


class Memo:
    """A record of each path that was consulted, and a result that holds while none changes."""

    def __init__(self, path: Path) -> None:
        self._key = self._result = None
        self._known: dict[str, tuple[object, str | None]] = {}
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] == FORMAT_VERSION:
                self._known = {name: (a, b) for name, (a, b) in stored["files"].items()}
                self._key, self._result = stored["key"], dict(stored["result"])
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            pass  # a memo only saves time, so a damaged one is as good as none
        self._files: dict[str, tuple[_Signature | None, str | None]] = {}
        self._settled_before = time.time_ns() - _SETTLING_NS

    def recall(self, key: list[str]) -> dict[str, Any] | None:
        """The stored result, if it was stored under this key and still holds."""
        holds = self._key == key and all(
            _is_same(_signature(path), signature) for path, (signature, _) in self._known.items()
        )
        return self._result if holds else None

    def digest(self, path: Path) -> str | None:
        """Watch a path, and return the hash of its content if it is a file."""
        name = str(path.absolute())
        if name in self._files:
            return self._files[name][1]
        signature = _signature(name)
        known_signature, digest = self._known.get(name, (None, None))
        if signature is None or not stat.S_ISREG(signature.mode) or not os.access(name, os.R_OK):
            digest = None
        elif not _is_same(signature, known_signature):
            digest = files.digest(path)
        self._files[name] = (signature, digest)
        return digest

    def watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.digest(path)

    def written_since(self) -> list[Path]:
        """The watched paths that were written, made or deleted after they were first consulted."""
        return [
            Path(name)
            for name, (signature, _) in self._files.items()
            if _written(_signature(name)) != _written(signature)
        ]

    def store(
        self, path: Path, key: list[str] | None = None, result: dict[str, Any] | None = None
    ) -> None:
        """Write the memo. With no result only the hashes serve, and the earlier ones are kept."""
        watched = dict(self._known) if result is None else {}
        for name, (signature, digest) in self._files.items():
            is_settled = signature is None or signature.changed_ns <= self._settled_before
            watched[name] = (signature if is_settled else "unsettled", digest)
        content = {"key": key, "files": watched, "result": result or {}}
        files.write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}))
