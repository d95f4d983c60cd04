"""The manifest that says what a folder of our `.batch` files holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_versioned_json, write_json
from narrowgauge.common.setting_types import Layout

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    files: list[str]
    layout: Layout
    recipe: dict[str, Any] | None  # None for tensors that came ready-made
    names: list[str]
    hashes: list[str]  # of the pixels, so that a renamed or re-saved image is still recognised
    labels: list[int] | None
    classes: list[str]
    classes_guessed: bool  # labels come from sorting folder names, so a missing folder shifts them
    skipped: list[str]
    # For detection: each sample's `Box` rows, and where its whole image lies in the model's input.
    boxes: list[list[list[float]]] | None = None
    frames: list[list[float]] | None = None
    # Hashes of the samples as they came, which no recipe changes.
    sources: list[str] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        write_json(folder / MANIFEST_NAME, {"format_version": FORMAT_VERSION, **vars(self)})

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        try:
            return cls(**read_versioned_json(path, FORMAT_VERSION))
        except TypeError as error:
            raise NarrowgaugeError(f"{path} is damaged ({error}). Decode again.") from error

    @classmethod
    def beside(cls, folder: Path) -> "Manifest | None":
        return cls.load(folder) if (folder / MANIFEST_NAME).is_file() else None
