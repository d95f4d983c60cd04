"""`dataset=detection`: each split is a folder or list of images with YOLO labels, or COCO JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from narrowgauge.common.bounded import Count
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.setting_types import Location, Split
from narrowgauge.data.classes import read_classes
from narrowgauge.data.coco import read_coco
from narrowgauge.data.dataset import Dataset, Labelling, Sample, SampleSet
from narrowgauge.data.folders import walk
from narrowgauge.data.image_list import read_image_list
from narrowgauge.data.images import is_image_name
from narrowgauge.data.yolo_labels import label_file, with_yolo_labels


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


@dataclass(frozen=True)
class Detection(Dataset):
    calibration: Location | None = None
    evaluation: Location | None = None
    calibration_images: Location | None = None
    evaluation_images: Location | None = None
    classes: Location | None = None
    keypoint_shape: tuple[Count, Literal[2, 3]] | None = None

    def labelling(self, split: Split) -> Labelling:
        return Labelling("boxes")

    def _listed(self, split: Split) -> tuple[Path, SampleSet]:
        path = existing(getattr(self, split), f"dataset.{split}")
        if _is_json(path):
            given = getattr(self, f"{split}_images")
            return path, read_coco(path, given and existing(given, f"dataset.{split}_images"))
        if path.is_file():
            return path, SampleSet(read_image_list(path))
        images = [each for each in walk(path) if is_image_name(each.name) and each.is_file()]
        if not images:
            raise NarrowgaugeError(f"{path} holds no images. Give YOLO's images folder.")
        names = (each.relative_to(path).as_posix() for each in images)
        return path, SampleSet([Sample(name, path / name, place=str(path)) for name in names])

    def local_files(self, split: Split) -> Iterator[Path]:
        path, listed = self._listed(split)
        yield path
        yield from filter(Path.is_dir, walk(path))
        if self.classes:
            yield existing(self.classes, "dataset.classes")
        for sample in listed.samples:
            assert isinstance(sample.source, Path)
            yield sample.source
            if not _is_json(path):
                yield label_file(sample.source)
        # Where labels are looked for depends on whether such a folder exists.
        yield from (above / "labels" for above in (path.absolute(), *path.absolute().parents[:3]))

    def read(self, split: Split, fetched: Path) -> SampleSet:
        path, listed = self._listed(split)
        if not _is_json(path):
            listed = SampleSet([with_yolo_labels(s, self.keypoint_shape) for s in listed.samples])
        return replace(listed, classes=read_classes(Path(self.classes))) if self.classes else listed
