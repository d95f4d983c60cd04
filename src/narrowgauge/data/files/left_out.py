"""Saying which files a dataset has that it cannot use."""

import logging
from collections.abc import Sequence
from pathlib import Path

log = logging.getLogger(__name__)
_NAMES_SHOWN = 5


def warn_of_files(files: Sequence[Path], folder: Path, fault: str, remedy: str) -> None:
    """`fault` completes "Files in the folder that ..."."""
    if not files:
        return
    # Without the folder's own path, which differs between machines and would end up in metrics/.
    names = [path.relative_to(folder).as_posix() for path in files[:_NAMES_SHOWN]]
    more = " and more" if len(files) > _NAMES_SHOWN else ""
    log.warning(
        "Files in %s that %s (%s): %s%s. %s",
        folder.name,
        fault,
        f"{len(files):,}",
        ", ".join(names),
        more,
        remedy,
    )
