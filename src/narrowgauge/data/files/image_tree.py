"""Folders of images: plain, or one folder per class."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.folders import children, walk
from narrowgauge.data.files.images import is_image_name, is_media_name, is_video_name
from narrowgauge.data.files.left_out import warn_of_files
from narrowgauge.data.labels.classes import Labels, are_numbers, are_synsets

# Formats of pictures that we do not read.
_OTHER_SUFFIXES = {".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jp2", ".jxl", ".mpo"}
_OTHER_SUFFIXES |= {".nef", ".pfm", ".psd", ".svg"}


def _is_image(path: Path) -> bool:
    return is_image_name(path.name) and not path.is_dir()


def is_video_file(path: Path) -> bool:
    return is_video_name(path.name) and not path.is_dir()


def is_picture(path: Path) -> bool:
    """Whether a file's name is a picture's or a video's, in a format that we read or not."""
    return is_media_name(path.name) or path.suffix.lower() in _OTHER_SUFFIXES


def images_in(root: Path) -> list[Path]:
    """The images and videos in a folder and below it. Pictures in other formats are named."""
    pictures = [path for path in walk(root) if is_picture(path) and not path.is_dir()]
    images = [path for path in pictures if is_media_name(path.name)]
    others = [path for path in pictures if path.suffix.lower() in _OTHER_SUFFIXES]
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
        # Beside class folders, a video would be left out anyway.
        if any(map(is_video_file, children(folder))) and not class_folders(inside[0]):
            return folder
        folder = inside[0]


def _is_for_videos(root: Path, folders: list[Path]) -> bool:
    """Whether the folders only sort videos, or keep the one set of images apart from them."""
    with_images = (folder for folder in folders if any(map(_is_image, walk(folder))))
    return len(list(islice(with_images, 2))) < 2 and any(map(is_video_file, walk(root)))


def class_folders(root: Path) -> list[str]:
    """The names of a tree's class folders, empty ones too. A plain folder has none."""
    inside = children(root)
    folders = [path for path in inside if path.is_dir()]
    loose = next(filter(_is_image, inside), None)
    if loose is None:
        return [] if _is_for_videos(root, folders) else [folder.name for folder in folders]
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
