"""Hashes of files and folders, by their content."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from narrowgauge.common.progress import progress
from narrowgauge.pipeline.memo import Memo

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
                digests[Path(os.path.abspath(path))] = digest  # noqa: PTH100 - follows no link
            advance(1)
    folders = {path if digest == _FOLDER else path.parent for path, digest in digests.items()}
    base = os.path.commonpath(list(folders)) if folders else ""
    return content_hash([(path.relative_to(base).as_posix(), d) for path, d in digests.items()])
