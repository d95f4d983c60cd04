"""What a search has found so far, kept so that it goes on after an interruption."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pydantic
from filelock import FileLock, Timeout

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import write_bytes

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Journal:
    folder: Path

    def once(self, name: str, kind: type[T], work: Callable[[], T]) -> T:
        """The result of the work, which is done unless an earlier run left it whole."""
        adapter = pydantic.TypeAdapter(kind)
        path = self.folder / f"{name}.json"
        with suppress(FileNotFoundError, pydantic.ValidationError):
            return adapter.validate_json(path.read_bytes())
        result = work()
        write_bytes(path, adapter.dump_json(result))
        return result


@contextmanager
def journal_in(parent: Path, key: str) -> Iterator[Journal]:
    """`key` is a hash of all that the results rest on. They are deleted if the block succeeds."""
    parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(parent.with_suffix(".lock"), timeout=0).acquire()
    except Timeout as error:
        raise NarrowgaugeError(
            "Another `narrowgauge tune` is running in this project. Wait for it, or stop it."
        ) from error
    with held:
        folder = parent / key
        if folder.is_dir():
            log.info("going on from the search that was interrupted")
        else:
            shutil.rmtree(parent)
            folder.mkdir(parents=True)
        yield Journal(folder)
        shutil.rmtree(parent)
