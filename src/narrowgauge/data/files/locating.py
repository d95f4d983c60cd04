"""Finding the file that a list or an annotation names, whichever system or tool wrote it."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=256)
def _entries(folder: Path, _modified_ns: int) -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    for path in folder.iterdir():
        entries.setdefault(folded(path.name), []).append(path)
    return entries


def in_any_case(path: Path) -> Path:
    """The path as this file system spells it.

    Windows and macOS ignore letter case, and macOS stores accents in a form of its own.
    """
    if path.exists() or path.parent == path:
        return path
    folder = in_any_case(path.parent)
    if not folder.is_dir():
        return path
    matches = _entries(folder, folder.stat().st_mtime_ns).get(folded(path.name), [])
    return matches[0] if len(matches) == 1 else folder / path.name


def _spellings(name: str) -> Iterator[str]:
    yield name
    portable = name.replace("\\", "/")
    yield portable
    yield f"{portable}.ppm"  # which TensorRT's SSD lists leave out
    parts = PurePosixPath(portable).parts
    if parts[:1] == ("data",):  # CVAT puts this before each path
        yield "/".join(parts[1:])
    if "upload" in parts:  # Label Studio names a place on its server, and exports into images/
        yield from (unquote(parts[-1]), f"images/{unquote(parts[-1])}")


def locate(folders: Sequence[Path], name: str) -> Path:
    """The named file in the first folder that has it, or else where it was expected."""
    for spell in (Path, in_any_case):
        for folder in folders:
            for spelling in _spellings(name):
                if (path := spell(folder / spelling)).is_file():
                    return path
    expected = folders[0] / name.replace("\\", "/")
    return expected if expected.suffix else expected.with_name(f"{expected.name}.ppm")
