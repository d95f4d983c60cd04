"""The manifest that says what a folder of our `.batch` files holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Layout
from narrowgauge.common.stored_format import StoredFormat

FORMAT = StoredFormat()
MANIFEST_NAME = "manifest.json"
_BY_SAMPLE = ("names", "hashes", "labels", "boxes", "frames", "sources")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    files: list[str] = field(default_factory=list)
    layout: Layout = "chw"
    recipe: dict[str, Any] | None = None  # None for tensors that came ready-made
    names: list[str]
    # Of the pixels, so that a renamed or re-saved image is still recognised.
    hashes: list[str] = field(default_factory=list)
    labels: list[int] | None = None
    classes: list[str] = field(default_factory=list)
    # Whether the labels come from sorting folder names, so that a missing folder shifts them.
    classes_guessed: bool = False
    skipped: list[str] = field(default_factory=list)
    # For detection: each sample's `Box` rows, and where its whole image lies in the model's input.
    boxes: list[list[list[float]]] | None = None
    frames: list[list[float]] | None = None
    # Hashes of the samples as they came, which no recipe changes.
    sources: list[str] = field(default_factory=list)

    def only(self, rows: Sequence[int]) -> "Manifest":
        """The manifest of just these samples."""
        kept: dict[str, Any] = {}
        for name in _BY_SAMPLE:
            if values := getattr(self, name):
                kept[name] = [values[row] for row in rows]
        return replace(self, **kept)

    def save(self, folder: Path) -> None:
        FORMAT.write_json(folder / MANIFEST_NAME, vars(self))

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        try:
            return cls(**FORMAT.read_json(path))
        except TypeError as error:
            raise NarrowgaugeError(f"{path} is damaged ({error}). Decode again.") from error

    @classmethod
    def beside(cls, folder: Path) -> "Manifest | None":
        return cls.load(folder) if (folder / MANIFEST_NAME).is_file() else None
