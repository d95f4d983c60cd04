"""`dataset=images`: each split is a list, a folder, an archive of either, or a video."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Gt

from narrowgauge.common.download import check_download, download
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import Location, Split, is_url
from narrowgauge.common.stored_format import StoredFormat
from narrowgauge.data.dataset import Dataset, Labelling, Sample, SampleSet
from narrowgauge.data.files.archives import DEFAULT_LIMIT_GB, is_archive, unpack
from narrowgauge.data.files.columns import LabelError, target_column
from narrowgauge.data.files.folders import walk
from narrowgauge.data.files.image_list import ImageList, names_an_image
from narrowgauge.data.files.image_tree import (
    class_folders,
    is_picture,
    is_video_file,
    read_image_tree,
    unwrapped,
)
from narrowgauge.data.files.images import is_target_name
from narrowgauge.data.files.left_out import warn_of_files
from narrowgauge.data.files.other_files import require_a_list
from narrowgauge.data.labels.classes import (
    IMAGENET_CLASSES,
    SYNSET_FILES,
    Labels,
    are_numbers,
    are_synsets,
    read_classes,
)
from narrowgauge.data.labels.targets import target_files, target_labelling, with_targets
from narrowgauge.data.selection import Draw

log = logging.getLogger(__name__)
_CLASSES_FILE = "classes.json"
_CLASSES_FORMAT = StoredFormat()
_UNPACKED = "unpacked"


def _packed_list(folder: Path) -> Path | None:
    """The list inside an archive, which the user has no way to point at."""
    lists = [
        path
        for path in walk(folder, depth=1)
        if path.suffix.lower() in (".txt", ".csv", ".tsv") and names_an_image(path)
    ]
    if len(lists) > 1:
        raise NarrowgaugeError(
            f"The archive holds several lists ({', '.join(path.name for path in lists)}). Unpack "
            "it and give the path of one."
        )
    return lists[0] if lists else None


@dataclass(frozen=True)
class Images(Dataset):
    calibration: Location | None = None
    evaluation: Location | None = None
    classes: Location | None = None
    calibration_checksum: str | None = None
    evaluation_checksum: str | None = None
    calibration_mirrors: tuple[str, ...] = ()
    evaluation_mirrors: tuple[str, ...] = ()
    archive_limit_gb: Annotated[float, Gt(0)] = DEFAULT_LIMIT_GB
    calibration_targets: Location | None = None
    evaluation_targets: Location | None = None
    labels: Literal["classes", "text"] = "classes"

    def __post_init__(self) -> None:
        for split in self.splits():
            if remote := self._remote(split):
                check_download(*remote)

    def _remote(self, split: Split) -> tuple[list[str], str | None, str] | None:
        location = getattr(self, split)
        key = f"{split}_checksum"
        if location is None or not is_url(location):
            return None
        return [location, *getattr(self, f"{split}_mirrors")], getattr(self, key), f"dataset.{key}"

    def _local(self, split: Split) -> Path:
        path = existing(getattr(self, split), f"dataset.{split}")
        if path.is_file() and not (is_archive(path) or is_video_file(path)):
            require_a_list(path)
        return path

    def _is_packed(self, split: Split) -> bool:
        return self._remote(split) is not None or is_archive(self._local(split))

    def _given_classes(self) -> list[str]:
        return read_classes(existing(self.classes, "dataset.classes")) if self.classes else []

    def _list_or_tree(self, split: Split, fetched: Path) -> Path:
        path = fetched / _UNPACKED if self._is_packed(split) else self._local(split)
        if self._is_packed(split) and (packed_list := _packed_list(path)):
            return packed_list
        return unwrapped(path, self._given_classes()) if path.is_dir() else path

    def _listed(self, split: Split, path: Path, classes: list[str]) -> ImageList:
        try:
            return ImageList(path, classes, as_text=self.labels == "text")
        except LabelError:
            if split != "calibration":
                raise
            # Only a budget needs them, and it says so.
            return ImageList(path, with_labels=False)

    def _targets(self, split: Split) -> Path | None:
        key = f"{split}_targets"
        folder = getattr(self, key) and existing(getattr(self, key), f"dataset.{key}")
        if folder and not target_files(folder):
            raise NarrowgaugeError(f"dataset.{key}: {folder} holds no images. Give their folder.")
        return folder or None

    def labelling(self, split: Split) -> Labelling | None:
        if folder := self._targets(split):
            return target_labelling(target_files(folder))
        if self._is_packed(split):
            return None
        source = self._list_or_tree(split, Path())
        if is_video_file(source):
            return Labelling("nothing")
        if not source.is_dir():
            listed = self._listed(split, source, self._given_classes())
            if _is_labelled(listed[0]):
                return Labelling(self.labels)
            column = target_column(listed.image_columns)
            return _labelling_of_column(listed[0], column) if column else Labelling("nothing")
        if not class_folders(source):
            return Labelling("nothing")
        if self.classes or any(map(self._is_packed, self.splits())):
            return Labelling("classes")
        names, guessed = _tree_classes([self._list_or_tree(s, Path()) for s in self.splits()])
        return Labelling("classes", len(names) if guessed else None)

    def local_files(self, split: Split) -> Iterator[Path]:
        return self.files_behind(split, None)

    def files_behind(self, split: Split, drawn: Draw | None) -> Iterator[Path]:
        """The split's files. Of the images in a list, only those that are `drawn` matter."""
        if folder := self._targets(split):
            yield folder
            yield from (item for item in walk(folder) if is_target_name(item.name) or item.is_dir())
        if self.classes:
            yield existing(self.classes, "dataset.classes")
        if self._remote(split):
            return
        path = self._local(split)
        yield path
        if path.is_dir():
            yield from (item for item in walk(path) if is_picture(item) or item.is_dir())
            root = unwrapped(path, self._given_classes())
            if not self.classes and are_synsets(class_folders(root)):
                yield from _synset_files(root)
        elif not (is_archive(path) or is_video_file(path)) and (drawn is None or drawn.samples):
            listed = self._listed(split, path, self._given_classes())
            # The draw depends on which images have targets, and on how long the videos are.
            needs_all = folder or target_column(listed.image_columns) or listed.has_videos
            for sample in drawn.of(listed) if drawn and not needs_all else listed:
                yield from sample.image_files()

    def fetch(self, folder: Path) -> None:
        for split in self.splits():
            if self._is_packed(split):
                remote = self._remote(split)
                archive = download(*remote) if remote else self._local(split)
                (folder / split / _UNPACKED).mkdir()
                unpack(archive, folder / split / _UNPACKED, self.archive_limit_gb)
        # Classes are settled here, where both splits are in view, so that both label alike.
        sources = {split: self._list_or_tree(split, folder / split) for split in self.splits()}
        given = self._given_classes()
        found, guessed = (given, False) if given else _tree_classes(list(sources.values()))
        targets = list(map(self._targets, sources))
        for split, source in sources.items():
            is_tree = source.is_dir() and bool(class_folders(source))
            content = {"classes": found if is_tree else given, "guessed": guessed and is_tree}
            if len(targets) > 1 and targets[0] and targets[0] == targets[1]:
                content["shares_targets"] = True
            _CLASSES_FORMAT.write_json(folder / split / _CLASSES_FILE, content)

    def read(self, split: Split, fetched: Path) -> SampleSet:
        stored = _CLASSES_FORMAT.read_json(fetched / _CLASSES_FILE)
        source = self._list_or_tree(split, fetched)
        samples: Sequence[Sample]
        if source.is_dir():
            samples = read_image_tree(source, stored["classes"])
        elif is_video_file(source):
            samples = [Sample(source.name, source)]
        else:
            samples = self._listed(split, source, stored["classes"])
        if self._is_packed(split) and not source.is_dir():
            _require_inside(samples, fetched / _UNPACKED)
        if self.labels == "text" and split == "evaluation" and samples[0].text is None:
            raise NarrowgaugeError(
                f"dataset.labels is text, and {source} has no texts. Give a list with a text after "
                "each path, or in a column called `text`."
            )
        if folder := self._targets(split):
            samples = _paired(samples, folder, f"dataset.{split}_targets")
            if source.is_dir() and not stored.get("shares_targets"):
                spare = sorted(set(target_files(folder)) - {each.target for each in samples})
                warn_of_files(
                    spare, folder, "belong to no image", "Add their images, or remove them."
                )
            # A folder's name is no class where the labels are masks or pictures.
            return SampleSet(samples, self._given_classes())
        return SampleSet(samples, stored["classes"], stored["guessed"])

    def read_for(self, inputs: ModelInputs, split: Split, fetched: Path) -> SampleSet:
        """A list's column of masks is its targets, unless the model has an input for it."""
        found = self.read(split, fetched)
        samples, first = found.samples, found.samples[0]
        columns = samples.image_columns if isinstance(samples, ImageList) else first.inputs or ()
        if len(columns) <= max(1, inputs.image_count):
            return found
        if (column := target_column(columns)) and not (self._targets(split) or _is_labelled(first)):
            return replace(found, samples=[_with_target(each, column) for each in samples])
        log.warning(
            "The %s list has more columns of images (%s) than the model has inputs. One holds the "
            "targets only if it has a name such as `mask`, and there are no other labels.",
            split,
            ", ".join(columns),
        )
        return found


def _is_labelled(sample: Sample) -> bool:
    return sample.label is not None or sample.text is not None


def _labelling_of_column(first: Sample, column: str) -> Labelling | None:
    """Only the model tells whether a column of ordinary images is one of its inputs."""
    path = _with_target(first, column).target
    found = target_labelling([path]) if path else None
    return found if found and found.kind in ("depth", "flow") else None


def _with_target(sample: Sample, column: str) -> Sample:
    inputs = dict(sample.inputs or {})
    target = inputs.pop(column, None)
    return replace(sample, inputs=inputs, target=target if isinstance(target, Path) else None)


def _require_inside(samples: Sequence[Sample], folder: Path) -> None:
    """An archive may be a stranger's, and its list must not bring other pictures into a report."""
    inside = folder.resolve()
    for sample in samples:
        if not all(path.resolve().is_relative_to(inside) for path in sample.image_files()):
            raise NarrowgaugeError(
                f"{sample.place} names an image outside its archive. Pack it again with relative "
                "paths, or unpack it and give the list."
            )


def _paired(samples: Sequence[Sample], folder: Path, key: str) -> list[Sample]:
    paired = [replace(each, label=None) for each in with_targets(samples, folder, key)]
    if all(each.target is None for each in paired):
        raise NarrowgaugeError(
            f"{key}: no file in {folder} has the stem of an image, such as {samples[0].name}. "
            "Name each mask or picture as its image is named."
        )
    return paired


def _synset_files(root: Path) -> list[Path]:
    return [folder / name for folder in (root, root.parent) for name in SYNSET_FILES]


def _tree_classes(sources: list[Path]) -> tuple[list[str], bool]:
    """The classes that the trees' folder names imply, and whether their order is a guess."""
    trees = [source for source in sources if source.is_dir()]
    names = sorted({name for tree in trees for name in class_folders(tree)})
    if are_numbers(names):
        return [], False
    if not are_synsets(names):
        return names, True
    for path in (path for tree in trees for path in _synset_files(tree) if path.is_file()):
        classes = read_classes(path)
        if None not in map(Labels(classes).find, names):
            return classes, False
    # ImageNet's order is the sorted order of all its synsets.
    return names, len(names) != IMAGENET_CLASSES
