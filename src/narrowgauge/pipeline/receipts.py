"""The note that a fetch or a build leaves in its folder, of what it did."""

from pathlib import Path
from typing import Any

from narrowgauge.common.files import read_versioned_json, write_json

_NAME, _FORMAT_VERSION = "receipt.json", 1


def write_receipt(folder: Path, **content: object) -> None:
    write_json(folder / _NAME, {"format_version": _FORMAT_VERSION, **content})


def read_receipt(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / _NAME, _FORMAT_VERSION)
