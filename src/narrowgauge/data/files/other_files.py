"""Naming what a file is, where it was given in place of images."""

from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.files.images import is_image_name, is_video

_REMEDIES = {
    ".npy": "an array. Use dataset=arrays.",
    ".npz": "a file of arrays. Use dataset=arrays.",
    ".batch": "a file of tensors. Use dataset=batches.",
    ".json": "JSON. For COCO's annotations, use dataset=detection.",
    ".xlsx": "a spreadsheet. Save it as CSV.",
    ".yaml": "YAML. For a data.yaml, use dataset=ultralytics.",
    ".yml": "YAML. For a data.yaml, use dataset=ultralytics.",
}


def require_a_list(path: Path) -> None:
    """Refuse a file that is plainly something else, before it is read as text."""
    with path.open("rb") as file:
        head = file.read(1024)
    # Text in UTF-16 has zeros too, but never three in a row.
    is_binary = b"\0\0\0" in head
    if is_video(path):
        what = "a video. To use its frames, give it its usual suffix, such as .mp4."
    elif is_image_name(path.name):
        what = "a single image. Give a folder of images, or a list of them."
    elif remedy := _REMEDIES.get(path.suffix.lower()):
        what = remedy
    elif is_binary:
        what = "no list of images in UTF-8 text. Give one, or a folder; unpack an archive first."
    else:
        return
    raise NarrowgaugeError(f"{path} is {what}")
