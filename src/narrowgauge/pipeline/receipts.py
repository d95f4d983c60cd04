"""The note that a fetch or a build leaves in its folder, of what it did."""

from pathlib import Path
from typing import Any

from narrowgauge.common.stored_format import StoredFormat

_NAME = "receipt.json"
_FORMAT = StoredFormat()


def write_receipt(folder: Path, **content: object) -> None:
    _FORMAT.write_json(folder / _NAME, content)


def read_receipt(folder: Path) -> dict[str, Any]:
    return _FORMAT.read_json(folder / _NAME)
