"""The versions of our own file formats. An older file is migrated as it is read."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text, write_json

Content = dict[str, Any]


def checked_version(path: Path, found: object, newest: int) -> int:
    """A file's format version, unless it has none or is newer than this release can read."""
    if type(found) is not int or found < 1:
        raise NarrowgaugeError(
            f"{path} is damaged: its format_version is {found!r}, and must be a number from 1 to "
            f"{newest}. Restore the file, or write it again."
        )
    if found > newest:
        raise NarrowgaugeError(
            f"{path} has format version {found}, and this narrowgauge reads up to version "
            f"{newest}. Upgrade narrowgauge."
        )
    return found


@dataclass(frozen=True)
class StoredFormat:
    """A file format. Each migration edits one version's content into the next one's, from 1 on."""

    migrations: Sequence[Callable[[Content], None]] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def stamped(self, content: Mapping[str, Any]) -> Content:
        """The content with its version, ready to be written."""
        return {"format_version": self.version, **content}

    def migrated(self, path: Path, stored: Mapping[str, Any]) -> Content:
        """What was read from `path` as the present version has it, without the version itself."""
        content = dict(stored)
        version = checked_version(path, content.pop("format_version", None), self.version)
        for migrate in self.migrations[version - 1 :]:
            migrate(content)
        return content

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write_json(path, self.stamped(content))

    def read_json(self, path: Path) -> Content:
        try:
            stored = dict(json.loads(read_text(path)))
        except (ValueError, TypeError) as error:
            raise NarrowgaugeError(
                f"{path} is damaged ({error}). Run `dvc repro` again."
            ) from error
        return self.migrated(path, stored)
