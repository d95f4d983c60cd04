"""Unpacking zip and tar archives within limits."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import require_free_space

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_ENTRIES = 2_000_000
DEFAULT_LIMIT_GB = 20.0
_UTF8_FLAG = 0x800
# zipfile raises RuntimeError for encrypted entries and unknown compression.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _Entry(NamedTuple):
    name: str
    size: int
    is_plain_file: bool
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.is_dir()


def _zip_name(item: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so, and zipfile then takes them for DOS's."""
    with suppress(UnicodeError):
        if not item.flag_bits & _UTF8_FLAG:
            return item.filename.encode("cp437").decode()
    return item.filename


@contextmanager
def _entries(archive: Path) -> Iterator[Iterator[_Entry]]:
    # Tar is tried first, since a tar that ends with a zip file also passes for a zip.
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            yield (
                _Entry(item.name, item.size, item.isfile(), partial(tar.extractfile, item))
                for item in tar
                if not item.isdir()
            )
    else:
        with zipfile.ZipFile(archive) as zipped:
            yield (
                _Entry(
                    _zip_name(item),
                    item.file_size,
                    not stat.S_ISLNK(item.external_attr >> 16),
                    partial(zipped.open, item),
                )
                for item in zipped.infolist()
                if not item.filename.endswith(("/", "\\"))
            )


def _relative_path(archive: Path, entry: _Entry) -> PurePosixPath:
    path = PurePosixPath(entry.name.replace("\\", "/"))
    if PureWindowsPath(entry.name).anchor or ".." in path.parts or not path.parts:
        raise NarrowgaugeError(
            f"{archive}: the entry {entry.name!r} points outside the archive's folder. Pack it "
            "again with relative paths."
        )
    if not entry.is_plain_file:
        raise NarrowgaugeError(
            f"{archive}: the entry {entry.name!r} is a link or a device. Pack the files themselves "
            "(tar --dereference --hard-dereference)."
        )
    return path


def unpack(
    archive: Path,
    folder: Path,
    limit_gb: float = DEFAULT_LIMIT_GB,
    wanted: Callable[[str], bool] = lambda name: True,
) -> None:
    """Unpack the files whose base name is `wanted`. All entries are checked before any is read."""
    try:
        with _entries(archive) as entries:
            chosen: dict[PurePosixPath, _Entry] = {}
            total = 0
            for count, entry in enumerate(entries, 1):
                path = _relative_path(archive, entry)
                total += entry.size
                if total > limit_gb * 1e9 or count > MAX_ENTRIES:
                    raise NarrowgaugeError(
                        f"{archive} expands past the limit of {limit_gb:g} GB or {MAX_ENTRIES:,} "
                        f"files, at {entry.name!r}. Unpack it yourself and give the folder."
                    )
                if wanted(path.name):
                    chosen[path] = entry
            needed = sum(entry.size for entry in chosen.values())
            require_free_space(folder, needed, f"Unpacking {archive}")
            for path, entry in chosen.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                source = entry.open()
                assert source is not None
                with source, (folder / path).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (*_DAMAGE, OSError, ValueError) as error:
        raise NarrowgaugeError(
            f"{archive} cannot be unpacked ({error}). Check that it is a whole, unencrypted zip or "
            "tar archive."
        ) from error
