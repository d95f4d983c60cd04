"""Keeping DVC's cache sound, though outputs are hard links into it.

Links keep batches from taking twice their space. They are read-only, but root can write through
one. DVC would then restore the edit under the old hash for good, as it never reads its cache again.
"""

import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from narrowgauge.common.files import digest, replacing, write_json
from narrowgauge.configuration import paths
from narrowgauge.pipeline.table import every_output

log = logging.getLogger(__name__)
_LOCKED = re.compile(r"path: ((?:artifacts|report)\S*)\s+(?:hash: md5\s+)?md5: ([0-9a-f]{32}\S*)")
# These are too large to copy, or are written anew by every run.
_LEFT_LINKED = (paths.BATCHES, paths.DATASET, paths.CONFIG)


def unlink_small_outputs() -> None:
    """Make graphs, engines and the like copies, so that writing over one harms nothing else."""
    for output in every_output():
        if any(map(output.is_relative_to, _LEFT_LINKED)):
            continue
        for path in filter(Path.is_file, [output, *output.rglob("*")]):
            if path.stat().st_nlink > 1:
                with replacing(path) as partial:
                    shutil.copyfile(path, partial)


def _written(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _cached_files(locked: dict[str, str]) -> Iterator[tuple[Path, str]]:
    """Each file in the cache that dvc.lock rests on, with the output that it belongs to."""
    from dvc.config import Config

    # As DVC finds it, but without importing the rest of DVC into each stage.
    places = (folder / ".dvc" for folder in (Path.cwd(), *Path.cwd().parents))
    own = next(filter(Path.is_dir, places), Path(".dvc"))
    cache = Path(Config(str(own))["cache"].get("dir", own / "cache"), "files", "md5")
    for output, name in locked.items():
        names = [name]
        if name.endswith(".dir"):  # a folder's listing
            listing = cache / name[:2] / name[2:]
            entries = json.loads(listing.read_bytes()) if listing.is_file() else []
            names = [entry["md5"] for entry in entries]
        yield from ((cache / each[:2] / each[2:], output) for each in names)


def evict_overwritten() -> list[str]:
    """Delete what was overwritten in the cache, so that DVC makes it again. Name those outputs."""
    locked = dict(_LOCKED.findall(paths.LOCK.read_text("utf-8"))) if paths.LOCK.is_file() else {}
    sound: dict[str, list[int] | None] = {}
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(paths.CHECKED_CACHE.read_bytes())
        sound = dict(stored["sound"])
        if stored["locked"] == locked and all(_written(Path(p)) == sound[p] for p in sound):
            return []
    checked = {}
    evicted = set()
    for path, output in _cached_files(locked):
        written = _written(path)
        is_new = written not in (None, sound.get(str(path)))
        if is_new and digest(path, "md5") != path.parent.name + path.name:
            path.unlink()
            evicted.add(output)
        checked[str(path)] = written
    write_json(paths.CHECKED_CACHE, {"locked": locked, "sound": checked})
    for output in sorted(evicted):
        log.warning("%s was written over, and so was its copy in DVC's cache.", output)
    return sorted(evicted)
