"""Hashing files, and writing them so that a killed process leaves no half-written one."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Iterator, Mapping


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path; the file made there becomes `target` if the block succeeds.

    The name is this call's own, since parallel jobs may write the same file.
    """
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def stream_hash(stream: IO[bytes], algorithm: str = "sha256") -> str:
    hashed = hashlib.new(algorithm)
    while chunk := stream.read(2**20):
        hashed.update(chunk)
    return hashed.hexdigest()


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return stream_hash(file, algorithm)


def bytes_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def json_hash(content: object) -> str:
    return bytes_hash(json.dumps(content, sort_keys=True).encode())


def with_checksum(content: Mapping[str, Any]) -> dict[str, Any]:
    """JSON in which any edit shows."""
    return {"checksum": json_hash(content), **content}


def is_unedited(stored: Mapping[str, Any]) -> bool:
    content = {key: stored[key] for key in stored if key != "checksum"}
    return bool(stored.get("checksum") == json_hash(content))
