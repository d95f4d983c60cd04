"""The manifest that says what a folder of our `.batch` files holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Layout
from narrowgauge.common.stored_format import Content, StoredFormat
from narrowgauge.data.dataset import Labelling
from narrowgauge.data.labels.target_files import as_numbers, as_picture, open_target
from narrowgauge.data.labels.target_survey import TargetForm, look_at, surveyed


def _add_nothing(content: Content) -> None:
    """The next version has more keys, and their defaults describe an older folder."""


FORMAT = StoredFormat([_add_nothing, _add_nothing])
MANIFEST_NAME = "manifest.json"
_LABELS = ("labels", "boxes", "targets", "texts")
_BY_SAMPLE = ["names", "hashes", "labels", "boxes", "frames", "sources"]
_BY_SAMPLE += ["sizes", "outlines", "targets", "texts", "stretches"]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    files: list[str] = field(default_factory=list)
    layout: Layout = "chw"
    # If the files hold bytes and not tensors: the value of each byte, for each channel.
    byte_values: list[list[float]] | None = None
    recipe: dict[str, Any] | None = None  # None for tensors that came ready-made
    names: list[str]
    # Of the pixels, so that a renamed or re-saved image is still recognised.
    hashes: list[str] = field(default_factory=list)
    labels: list[int] | None = None
    classes: list[str] = field(default_factory=list)
    # Whether the labels come from sorting folder names, so that a missing folder shifts them.
    classes_guessed: bool = False
    skipped: list[str] = field(default_factory=list)
    boxes: list[list[list[float]]] | None = None  # each sample's `Box` rows
    # For each box, its `mask` as COCO's run lengths, its `keypoints` and its `area`, if labelled.
    outlines: list[list[dict[str, Any]]] | None = None
    category_ids: list[int] = field(default_factory=list)
    targets: list[str] | None = None  # files in this folder, named by their pixels' hash
    target_form: dict[str, Any] | None = None  # their `TargetForm`
    without_target: list[str] = field(default_factory=list)  # the images left out for that
    texts: list[str] | None = None
    # For each head that has labels of its own: those of these fields that differ.
    heads: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Where positions matter: each image's own width and height, and where it lies in the input.
    sizes: list[list[int]] | None = None
    frames: list[list[float]] | None = None
    has_own_sizes: bool = False  # whether the tensors differ in size, and so have a file each
    # The model's further inputs, by name: the files of each image, and each `OtherInput`.
    further_images: dict[str, list[str]] = field(default_factory=dict)
    other_inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Hashes of the samples as they came, which no recipe changes.
    sources: list[str] = field(default_factory=list)
    # For a frame, the stretch of video that it is from. No split may part the frames of one.
    stretches: list[str | None] = field(default_factory=list)
    folder: Path | None = field(default=None, compare=False)  # where it was read; not stored

    def _target_path(self, row: int) -> Path:
        assert self.folder is not None
        assert self.targets is not None
        return self.folder / self.targets[row]

    def _target_file(self, row: int) -> Image.Image:
        if self._target_path(row).suffix == ".npy":
            kind = self._form.kind
            raise NarrowgaugeError(
                f"The targets are {kind}, and no images. Set task="
                f"{'optical_flow' if kind == 'flow' else kind}, or give PNG files."
            )
        return open_target(self._target_path(row))

    @cached_property
    def _form(self) -> TargetForm:
        if self.target_form:
            return TargetForm(**self.target_form)
        names = enumerate(self.names)
        return surveyed([look_at(self._target_file(row), f"of {name}") for row, name in names])

    def mask(self, row: int) -> np.ndarray:
        """A sample's target as the class of each pixel. Black and white are 0 and 1."""
        return self._form.mask(self._target_file(row))

    def picture(self, row: int) -> np.ndarray:
        """A sample's target as HWC bytes, or HW bytes if it is grey."""
        return as_picture(self._target_file(row))

    def numbers(self, row: int, channels: int) -> np.ndarray:
        """A sample's depth or optical flow as (channel, row, column), with NaN where unknown."""
        if self._target_path(row).suffix == ".npy":
            values = np.load(self._target_path(row))
        else:
            image = self._target_file(row)
            numbers = as_picture(image) if image.mode == "P" else as_numbers(image)
            values = np.atleast_3d(numbers).transpose(2, 0, 1)
        if len(values) != channels:
            raise NarrowgaugeError(
                f"The target of {self.names[row]} has {len(values)} numbers for each pixel, and "
                f"the task needs {channels}. Give targets of the model's kind."
            )
        return np.asarray(values, np.float32)

    def of_head(self, head: str, takes: str | None = None) -> "Manifest":
        """With only a head's labels: its own, or the field of the dataset's that it `takes`."""
        none: dict[str, Any] = {name: None for name in _LABELS if name != takes}
        if any(getattr(self, name) for name in none):  # whose classes those are
            none["classes"] = []
        return replace(self, heads={}, **none | self.heads.get(head, {}))

    def labelling(self) -> Labelling:
        if self.boxes is not None:
            return Labelling("boxes")
        if self.targets:
            return self._form.labelling()
        if self.labels is not None:
            return Labelling("classes")
        return Labelling("text" if self.texts else "nothing")

    def only(self, rows: Sequence[int]) -> "Manifest":
        """The manifest of just these samples."""
        kept: dict[str, Any] = {}
        for name in _BY_SAMPLE:
            if values := getattr(self, name):
                kept[name] = [values[row] for row in rows]
        heads = {
            head: own | {name: [own[name][row] for row in rows] for name in _LABELS if name in own}
            for head, own in self.heads.items()
        }
        return replace(self, heads=heads, **kept)

    def save(self, folder: Path) -> None:
        stored = {key.name: getattr(self, key.name) for key in fields(self) if key.name != "folder"}
        FORMAT.write_json(folder / MANIFEST_NAME, stored)

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        try:
            return cls(**FORMAT.read_json(path), folder=folder)
        except TypeError as error:
            raise NarrowgaugeError(f"{path} is damaged ({error}). Decode again.") from error

    @classmethod
    def beside(cls, folder: Path) -> "Manifest | None":
        return cls.load(folder) if (folder / MANIFEST_NAME).is_file() else None
