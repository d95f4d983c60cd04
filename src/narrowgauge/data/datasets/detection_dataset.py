"""`dataset=detection`: each split is a folder or list of images with YOLO labels, or COCO JSON."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from narrowgauge.common.bounded import Count
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import Location, Split
from narrowgauge.data.dataset import Dataset, Labelling, Sample, SampleSet
from narrowgauge.data.files.folders import walk
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.files.image_tree import images_in, is_picture, is_video_file
from narrowgauge.data.frames import is_video_sample
from narrowgauge.data.labels.classes import read_classes
from narrowgauge.data.labels.coco import CocoFile
from narrowgauge.data.labels.dota_labels import has_dota_labels, with_dota_labels
from narrowgauge.data.labels.yolo_labels import (
    label_file,
    label_tree,
    labels_folders,
    warn_of_orphans,
    with_yolo_labels,
)

log = logging.getLogger(__name__)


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

    def _path(self, split: Split) -> Path:
        return existing(getattr(self, split), f"dataset.{split}")

    def _coco(self, split: Split) -> CocoFile:
        given = getattr(self, f"{split}_images")
        return CocoFile(self._path(split), given and existing(given, f"dataset.{split}_images"))

    def _unlabelled(self, split: Split) -> list[Sample]:
        path = self._path(split)
        if _is_json(path):
            return self._coco(split).images()
        if is_video_file(path):
            return [Sample(path.name, path)]
        if path.is_file():
            return read_image_list(path, with_labels=False)
        if not (images := images_in(path)):
            raise NarrowgaugeError(f"{path} holds no images. Give YOLO's images folder.")
        return [Sample(each.relative_to(path).as_posix(), each, place=str(path)) for each in images]

    def local_files(self, split: Split) -> Iterator[Path]:
        path = self._path(split)
        yield path
        if self.classes:
            yield existing(self.classes, "dataset.classes")
        if path.is_dir():
            images = [each for each in walk(path) if is_picture(each) or each.is_dir()]
            labels, inside = label_tree(path)
            yield from (*images, labels, *inside)
        else:
            images = [file for each in self._unlabelled(split) for file in each.image_files()]
            yield from images
            yield from () if _is_json(path) else map(label_file, images)
        if not _is_json(path):
            # Where labels are looked for depends on whether such a folder exists.
            folders = dict.fromkeys(image.parent for image in images)
            yield from (labels for each in folders for labels in labels_folders(each))

    def _labelled(
        self, split: Split, samples: list[Sample], classes: list[str], keypoints: int | None
    ) -> SampleSet:
        path = self._path(split)
        if samples and all(map(is_video_sample, samples)):
            raise NarrowgaugeError(
                f"{path} has only video, whose frames have no boxes. To evaluate without labels, "
                "use dataset=images."
            )
        if _is_json(path):
            found = self._coco(split).labelled(classes)
            if split == "calibration":  # where no fault in the labels may stop the run
                return replace(
                    found, samples=[replace(s, labelled_size=None) for s in found.samples]
                )
            return found
        if has_dota_labels(samples):
            # Without a list of the classes, each split would number them in its own way.
            is_needless = split == "calibration" and not classes
            return (
                SampleSet(samples, classes) if is_needless else with_dota_labels(samples, classes)
            )
        stated = self.keypoint_shape[0] if self.keypoint_shape else None
        labelled = with_yolo_labels(samples, stated, keypoints)
        if path.is_dir() and split == "evaluation":
            warn_of_orphans(path, (path / each.name for each in samples))
        return SampleSet(labelled, classes)

    def read(self, split: Split, fetched: Path) -> SampleSet:
        return self.read_for(ModelInputs({}), split, fetched)

    def read_for(self, inputs: ModelInputs, split: Split, fetched: Path) -> SampleSet:
        samples = self._unlabelled(split)
        classes = read_classes(Path(self.classes)) if self.classes else []
        try:
            return self._labelled(split, samples, classes, inputs.keypoints)
        except NarrowgaugeError as error:
            if split != "calibration":
                raise
            log.info("calibration needs no labels, and goes on without these: %s", error)
            return SampleSet(samples, classes)
