"""What a task asks of the targets as they are decoded, and the labels of a model's heads."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.setting_types import Location
from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.image_list import ImageList
from narrowgauge.data.labels.target_fields import read_field
from narrowgauge.data.labels.target_files import open_target, stored_target
from narrowgauge.data.labels.target_palette import Palette
from narrowgauge.data.labels.target_survey import KnownLook, Look, look_at, surveyed
from narrowgauge.data.labels.targets import target_files, with_targets
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.runner.parallel import ordered_map


class StoredTarget(NamedTuple):
    name: str  # in its split's folder
    content: bytes
    look: Look | KnownLook
    size: tuple[int, int]  # the width and height

    def write(self, folder: Path) -> None:
        (folder / self.name).parent.mkdir(exist_ok=True)
        (folder / self.name).write_bytes(self.content)


def _stored_field(values: np.ndarray, name: str) -> StoredTarget:
    file = io.BytesIO()
    np.save(file, values)
    content = file.getvalue()
    stored_name = f"targets/{hashlib.sha256(content).hexdigest()[:32]}.npy"
    size = (values.shape[2], values.shape[1])
    return StoredTarget(stored_name, content, KnownLook.of_field(values, name), size)


def _require_proportions(size: Sequence[int], image_size: Sequence[int]) -> None:
    """A target may be a scaled copy, whose sides were rounded."""
    least = max((side - 1) / whole for side, whole in zip(size, image_size, strict=True))
    most = min((side + 1) / whole for side, whole in zip(size, image_size, strict=True))
    if least >= most:
        raise NarrowgaugeError(
            f"it is {size[0]}x{size[1]}, and the image is {image_size[0]}x{image_size[1]}; give it "
            "the image's size, or at least its proportions"
        )


@dataclass(frozen=True)
class TargetReading:
    palette: Location | None = None
    fits_image: bool = False  # whether even an ordinary image must have its image's proportions

    @cached_property
    def colours(self) -> Palette | None:
        return (
            Palette.read(existing(self.palette, "segmentation.palette")) if self.palette else None
        )

    @property
    def classes(self) -> list[str]:
        return self.colours.classes if self.colours else []

    def _stored_image(self, path: Path, upright: bool) -> StoredTarget:
        image = open_target(path, upright=upright)
        if self.colours:
            mask = self.colours.index_mask(image)
            return StoredTarget(*stored_target(mask), KnownLook(path.name, "masks"), image.size)
        return StoredTarget(*stored_target(image), look_at(image, path.name), image.size)

    def stored(
        self, path: Path, image_size: Sequence[int] | None, *, upright: bool
    ) -> StoredTarget:
        """An error's message is the reason alone, for the caller to put beside the file's name."""
        values = read_field(path)
        if values is None:
            target = self._stored_image(path, upright)
        else:
            target = _stored_field(values, path.name)
        if image_size and (self.fits_image or values is not None):
            _require_proportions(target.size, image_size)
        return target


def _file_name(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).name


@dataclass(frozen=True)
class HeadLabels:
    """The labels of one of a model's heads: a folder of targets, or a list."""

    setting: str  # that names them
    location: Location
    kind: str  # the manifest's field for them: `targets`, `labels` or `texts`
    reading: TargetReading = field(default_factory=TargetReading)

    def local_files(self) -> list[Path]:
        path = existing(self.location, self.setting)
        if path.is_dir() != (self.kind == "targets"):
            wanted = "a list of `path,label`" if path.is_dir() else "a folder of targets"
            raise NarrowgaugeError(f"{self.setting} is {path}, and the head's task needs {wanted}.")
        return target_files(path) if path.is_dir() else [path]

    def _require_all(self, names: Sequence[str], found: Sequence[object]) -> None:
        if missing := [name for name, each in zip(names, found, strict=True) if each is None]:
            raise NarrowgaugeError(
                f"{self.setting}: {self.location} has nothing for {len(missing):,} of the samples, "
                f"such as {missing[0]}. Label them, or leave them out of the dataset."
            )

    def _listed(self, path: Path, names: Sequence[str]) -> dict[str, Any]:
        """A sample is found by its path as the dataset has it, or else by its file's name."""
        samples = list(ImageList(path, as_text=self.kind == "texts"))
        by_path = {each.name: each.text or each.label for each in samples}
        by_file: dict[str, int | str | None] = {}
        for name, label in by_path.items():
            if by_file.setdefault(_file_name(name), label) != label:
                by_file[_file_name(name)] = None
        labels = [by_path.get(name, by_file.get(_file_name(name))) for name in names]
        self._require_all(names, labels)
        return {self.kind: labels, "classes": []}

    def stored(self, manifest: Manifest, folder: Path, *, upright: bool) -> dict[str, Any]:
        """The head's own fields of the manifest. Its targets are written into `folder`."""
        source = existing(self.location, self.setting)
        if self.kind != "targets":
            return self._listed(source, manifest.names)
        named = [Sample(name, Path()) for name in manifest.names]
        samples = with_targets(named, source, self.setting)
        self._require_all(manifest.names, [each.target for each in samples])

        def store(row: int) -> StoredTarget:
            path = samples[row].target
            assert path is not None
            size = manifest.sizes[row] if manifest.sizes else None
            try:
                return self.reading.stored(path, size, upright=upright)
            except NarrowgaugeError as error:
                raise NarrowgaugeError(
                    f"{self.setting}: {path} cannot be used: {error}."
                ) from error

        names, looks = [], []
        for target in ordered_map(store, range(len(samples)), None):
            target.write(folder)
            names.append(target.name)
            looks.append(target.look)
        classes = self.reading.classes
        return {"targets": names, "target_form": asdict(surveyed(looks)), "classes": classes}


@dataclass(frozen=True)
class TargetRules:
    reading: TargetReading = field(default_factory=TargetReading)  # of the dataset's own
    heads: dict[str, HeadLabels] = field(default_factory=dict)

    def local_files(self) -> Iterator[Path]:
        for reading in (self.reading, *(each.reading for each in self.heads.values())):
            if reading.colours:
                yield reading.colours.path
        for head in self.heads.values():
            yield from head.local_files()
