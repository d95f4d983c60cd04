"""Folders of images: plain, or one folder per class."""

from collections.abc import Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.folders import children, walk
from narrowgauge.data.files.images import FRAMES_REMEDY, VIDEO_SUFFIXES, is_image_name
from narrowgauge.data.files.left_out import warn_of_files
from narrowgauge.data.labels.classes import Labels, are_numbers, are_synsets

# Formats of pictures that we do not read.
_OTHER_SUFFIXES = {".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jp2", ".jxl", ".mpo"}
_OTHER_SUFFIXES |= {".nef", ".pfm", ".psd", ".svg"}
_UNREAD_SUFFIXES = _OTHER_SUFFIXES | VIDEO_SUFFIXES


def _is_image(path: Path) -> bool:
    return is_image_name(path.name) and not path.is_dir()


def is_picture(path: Path) -> bool:
    """Whether a file's name is a picture's or a video's, in a format that we read or not."""
    return is_image_name(path.name) or path.suffix.lower() in _UNREAD_SUFFIXES


def images_in(root: Path) -> list[Path]:
    """The images in a folder and below it. Pictures in other formats are named."""
    pictures = [path for path in walk(root) if is_picture(path) and not path.is_dir()]
    images = [path for path in pictures if is_image_name(path.name)]
    others = [path for path in pictures if path.suffix.lower() in _OTHER_SUFFIXES]
    videos = [path for path in pictures if path.suffix.lower() in VIDEO_SUFFIXES]
    if videos and not images:
        raise NarrowgaugeError(
            f"{root} holds videos, such as {videos[0].name}, and no images. {FRAMES_REMEDY}"
        )
    warn_of_files(videos, root, "are left out, since they are videos", FRAMES_REMEDY)
    remedy = "Convert them to PNG or JPEG."
    warn_of_files(others, root, "are left out, since their format is not read", remedy)
    return images


def unwrapped(folder: Path, classes: Sequence[str] = ()) -> Path:
    """Step into the lone folders that archives and downloads wrap their content in."""
    while True:
        inside = [path for path in children(folder) if path.is_dir() or _is_image(path)]
        if len(inside) != 1 or not inside[0].is_dir():
            return folder
        name = inside[0].name
        if Labels(classes).find(name) is not None or are_synsets([name]):
            return folder
        folder = inside[0]


def class_folders(root: Path) -> list[str]:
    """The names of a tree's class folders, empty ones too. A plain folder has none."""
    inside = children(root)
    folders = [path for path in inside if path.is_dir()]
    loose = next(filter(_is_image, inside), None)
    if loose is None:
        return [folder.name for folder in folders]
    below = (path for folder in folders for path in walk(folder))
    if nested := next(filter(_is_image, below), None):
        raise NarrowgaugeError(
            f"{root} holds both loose images ({loose.name}) and folders of images "
            f"({nested.relative_to(root).parts[0]}). Put every image in a class folder, or none."
        )
    return []


def read_image_tree(root: Path, classes: Sequence[str]) -> list[Sample]:
    """The samples in a folder. Class folders are named from `classes`, or by their label."""
    names = class_folders(root)
    by_name = Labels(classes)
    labels = {name: by_name.find(name, None if name.isdigit() else str(root)) for name in names}
    # All by name or all by number, since a class may be called "1" and have the label 0.
    if None in labels.values() and are_numbers(names):
        labels = {name: int(name) for name in names}
    for name in (name for name, label in labels.items() if label is None):
        raise NarrowgaugeError(
            f"{root}: the folder {name!r} is not a class. Add it to the file that "
            "dataset.classes names, or move it."
        )
    samples = []
    for path in images_in(root):
        relative = path.relative_to(root)
        samples.append(Sample(relative.as_posix(), path, labels.get(relative.parts[0]), str(root)))
    if not samples:
        raise NarrowgaugeError(f"{root} holds no images. Check the path.")
    return samples
