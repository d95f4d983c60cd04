"""Listing folders the same way on every machine."""

from collections.abc import Iterator
from pathlib import Path

_CLUTTER = "__MACOSX"


def children(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what archivers add."""
    paths = (path for path in folder.iterdir() if path.name[0] != "." and path.name != _CLUTTER)
    return sorted(paths, key=lambda path: path.name)


def walk(folder: Path, depth: int = 64, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Files and folders, to `depth` folders down. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in _above or not folder.is_dir():
        return
    for path in children(folder):
        yield path
        if depth > 0 and path.is_dir():
            yield from walk(path, depth - 1, _above | {real})
