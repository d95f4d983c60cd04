"""Changes to a project's files, which are planned first and then made all or not at all."""

import difflib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from narrowgauge.common.files import replacing


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _put(path: Path, content: bytes | None) -> None:
    """Write or delete a file. A link stays a link, and the file keeps its permissions."""
    if content is None:
        path.unlink(missing_ok=True)
        return
    target = path.resolve()
    with replacing(target) as partial:
        partial.write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)


def _shown(path: Path, content: bytes | None) -> list[str]:
    if content is None:
        return [f"removed: {path}"]
    if not path.exists():
        return [f"new file: {path}"]
    before, after = (
        each.decode("utf-8-sig", "replace").splitlines() for each in (path.read_bytes(), content)
    )
    return list(difflib.unified_diff(before, after, str(path), str(path), lineterm=""))


@dataclass
class FileChanges:
    contents: dict[Path, bytes | None] = field(default_factory=dict)  # None deletes
    notes: list[str] = field(default_factory=list)

    def write(self, path: Path, text: str) -> None:
        """Give a file this text, with the line ends that it has."""
        before = _content(path)
        if before is None or before.decode("utf-8-sig", "replace").replace("\r\n", "\n") != text:
            newline = "\r\n" if b"\r\n" in (before or b"") else "\n"
            self.contents[path] = text.replace("\n", newline).encode()

    def add_lines(self, path: Path, lines: list[str]) -> None:
        """Add the lines that a file lacks to its end."""
        before = _content(path) or b""
        if absent := [line for line in map(str.encode, lines) if line not in before.splitlines()]:
            gap = b"\n" if before and not before.endswith(b"\n") else b""
            self.contents[path] = before + gap + b"".join(line + b"\n" for line in absent)

    def delete(self, path: Path) -> None:
        self.contents[path] = None

    def save_beside(self, path: Path, lost: str) -> None:
        """Keep a copy of a file whose edits are about to go, and say so."""
        names = (f"{path.name}.before-upgrade{number or ''}" for number in count())
        copy = next(each for each in map(path.with_name, names) if not os.path.lexists(each))
        self.contents[copy] = path.read_bytes()
        self.notes.append(f"{path}: {lost} cannot be carried over. Yours is saved as {copy}.")

    def shown(self) -> list[str]:
        lines = [line for change in self.contents.items() for line in _shown(*change)]
        return [*lines, *(f"note: {note}" for note in self.notes)]

    @contextmanager
    def made(self) -> Iterator[None]:
        """Make the changes in their order. If one fails, or the block does, undo them all."""
        originals: dict[Path, bytes | None] = {}
        folders = {folder for path in self.contents for folder in path.parents}
        new_folders = sorted((each for each in folders if not each.exists()), reverse=True)
        try:
            for path, content in self.contents.items():
                originals[path] = _content(path)
                _put(path, content)
            yield
        except BaseException:
            for path, original in reversed(originals.items()):
                with suppress(OSError):  # the file that could not be written is unchanged
                    _put(path, original)
            for folder in new_folders:
                with suppress(OSError):
                    folder.rmdir()
            raise
