"""Hashes of files and folders, by their content."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from narrowgauge.common.progress import progress
from narrowgauge.pipeline.freshness.memo import Memo

_MANY_FILES = 5000
_FOLDER = "folder"


def content_hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def files_fingerprint(paths: Iterable[Path], memo: Memo) -> str:
    """A hash of the names and contents, but not of where they lie or of their times.

    A folder counts by its name, since even an empty one may be a class.
    """
    listed = list(paths)
    digests = {}
    with progress("checking files", len(listed), quiet=len(listed) < _MANY_FILES) as advance:
        for path in listed:
            if digest := memo.digest(path) or (path.is_dir() and _FOLDER):
                digests[os.path.abspath(path)] = digest  # noqa: PTH100 - follows no link
            advance(1)
    # As text, since pathlib would take most of the time for a large set.
    folders = {name if d == _FOLDER else name.rpartition(os.sep)[0] for name, d in digests.items()}
    base = os.path.commonpath([folder + os.sep for folder in folders]) if folders else ""
    start = len(base.rstrip(os.sep)) + 1
    return content_hash([(n[start:].replace(os.sep, "/") or ".", d) for n, d in digests.items()])
