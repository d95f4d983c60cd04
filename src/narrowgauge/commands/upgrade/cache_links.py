"""Ending the hard links between a project's files and DVC's cache, which older releases chose.

Writing over a linked file also changes the cached one, under its old hash. DVC would then restore
and push the wrong content for good.
"""

import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from dvc.config import Config

from narrowgauge.commands.file_changes import FileChanges
from narrowgauge.common.files import digest, read_text, replacing, require_free_space

_CONFIG = Path(".dvc/config")
_OUR_SETTING = re.compile(r"^[ \t]*type *= *\"?hardlink, *copy\"?[ \t]*(\n|\Z)", re.MULTILINE)
_EMPTY_SECTION = re.compile(r"^\[cache\]\s*(?=^\[|\Z)", re.MULTILINE)
_LINKS = ("hardlink", "symlink")


def plan_cache_type(changes: FileChanges) -> None:
    if _CONFIG.is_file() and _OUR_SETTING.search(text := read_text(_CONFIG)):
        changes.write(_CONFIG, _EMPTY_SECTION.sub("", _OUR_SETTING.sub("", text)))


def _files_with_links(folder: Path) -> Iterator[tuple[tuple[int, int], Path]]:
    """Each file that has another name somewhere, with what identifies it on the disk."""
    for path in folder.rglob("*"):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            yield (status.st_dev, status.st_ino), path


def _make_a_copy(path: Path) -> None:
    require_free_space(path.parent, path.stat().st_size, f"A copy of {path}")
    with replacing(path) as partial:
        shutil.copy2(path, partial)
        partial.chmod(path.stat().st_mode | stat.S_IWUSR)


def end_links(*, dry_run: bool) -> list[str]:
    """Turn each file of the project that is linked into the cache into a copy. Say what is done."""
    settings = Config(str(_CONFIG.parent))["cache"]
    if not dry_run and any(kind in str(settings.get("type")) for kind in _LINKS):
        return [
            "note: your own DVC settings ask for links into the cache, so writing over a file "
            "would damage its cached version. Unset cache.type, and upgrade again."
        ]
    cache = Path(settings.get("dir", _CONFIG.parent / "cache")).resolve()
    cached = list(_files_with_links(cache / "files/md5"))
    on_disk = dict(cached)
    linked = [
        path
        for identity, path in (_files_with_links(Path()) if cached else ())
        if identity in on_disk and not path.resolve().is_relative_to(cache)
    ]
    said = [f"from hard links into DVC's cache to copies: {len(linked):,} files"] if linked else []
    if dry_run:
        return said
    for path in linked:
        _make_a_copy(path)
    for _, path in cached:
        if digest(path, "md5") != path.parent.name + path.stem:
            # DVC trusts a read-only file in its cache, and checks any other before it pushes it.
            _make_a_copy(path)
            said.append(
                f"note: {path} was written over through a link, so that version of the file is no "
                "longer in DVC's cache. If it is an output, run `dvc repro --force`. If it is "
                "yours, `dvc pull` it from a remote that got it earlier."
            )
    return said
