"""Writing files so that a killed process leaves no half-written one."""

import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError

# The runner has these, since a device needs them too.
from narrowgauge.runner.files import digest as digest
from narrowgauge.runner.files import replacing as replacing
from narrowgauge.runner.files import write_bytes as write_bytes


def remove_partial_files(target: Path) -> None:
    """Clear what killed writers of a file left. The caller must be its only writer now."""
    for partial in target.parent.glob(f".{target.name}.*.partial"):
        partial.unlink()


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    """As `replacing`, for a folder that is ours alone, since all that is in it goes.

    The name is fixed, so that the next run clears what a killed one left.
    """
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if target.is_dir():
            shutil.rmtree(target)
        partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _would_be_lost(old: Path, new: Path) -> bool:
    return old.is_symlink() or (old.exists() and not filecmp.cmp(old, new, shallow=False))


@contextmanager
def filling_folder(target: Path, *, force: bool = False) -> Iterator[Path]:
    """Yield an empty folder; what is made there joins `target` if the block succeeds.

    It is for a folder that a user names, so nothing in it is deleted, and only `force` replaces a
    file with a different one.
    """
    real = Path(os.path.realpath(target))
    absent = [folder for folder in (real, *real.parents) if not folder.exists()]
    # Inside, since the target may be a mount point, or the only folder that we may write to.
    partial = real / f".{os.urandom(4).hex()}.partial"
    try:
        partial.mkdir(parents=True)
        yield partial
        names = sorted(path.name for path in partial.iterdir())
        taken = [name for name in names if _would_be_lost(real / name, partial / name)]
        if taken and not force:
            raise NarrowgaugeError(
                f"{target} has another {taken[0]} already, so nothing was written. Choose a new "
                "folder."
            )
        for name in names:
            (partial / name).replace(real / name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        for folder in absent:
            with suppress(OSError):  # only an empty one goes
                folder.rmdir()


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def typed_path(text: str) -> Path:
    """A shell leaves the `~` in `--output=~/a`. Where it names no home, it is part of a name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def existing(location: str | Path | None, key: str) -> Path:
    if location is None:
        raise NarrowgaugeError(f"{key} is not set. Give it a path.")
    path = Path(location)
    if not path.exists():
        raise NarrowgaugeError(f"{key}: {path} does not exist. Correct the path.")
    return path


def read_text(path: Path) -> str:
    """Read a file that a user typed or saved."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NarrowgaugeError(
            f"{path}, line {line}: the file is not UTF-8 text. Save it as UTF-8."
        ) from error


def require_free_space(folder: Path, needed: int, purpose: str) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise NarrowgaugeError(
            f"{purpose} needs {needed / 1e6:,.1f} MB in {folder}, and {free / 1e6:,.1f} MB is "
            "free. Free some space, or use fewer samples."
        )
