"""Labelled masks and keypoints, in the form that a manifest keeps them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from narrowgauge.data.dataset import Outline


def encoded_mask(mask: np.ndarray) -> bytes:
    """COCO's compressed run lengths of a mask."""
    from pycocotools import mask as coco_masks

    return bytes(coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"])


def decoded_mask(run_lengths: Mapping[str, Any]) -> np.ndarray:
    from pycocotools import mask as coco_masks

    if isinstance(run_lengths["counts"], list):
        run_lengths = coco_masks.frPyObjects(dict(run_lengths), *run_lengths["size"])
    return np.asarray(coco_masks.decode(run_lengths), bool)


def _mask(outline: Outline, width: int, height: int) -> bytes | None:
    if outline.run_lengths:
        mask = Image.fromarray(decoded_mask(outline.run_lengths))
        return encoded_mask(np.asarray(mask.resize((width, height), Image.Resampling.NEAREST)))
    if not outline.polygons:
        return None
    from pycocotools import mask as coco_masks

    polygons = [
        (np.reshape(each, (-1, 2)) * [width, height]).round(6).ravel().tolist()
        for each in outline.polygons
    ]
    return bytes(coco_masks.merge(coco_masks.frPyObjects(polygons, height, width))["counts"])


def stored_outline(outline: Outline, width: int, height: int) -> dict[str, Any]:
    """What is labelled of one object, on an image of this size."""
    mask = _mask(outline, width, height)
    stored = {"mask": mask and mask.decode(), "keypoints": outline.keypoints, "area": outline.area}
    if [len(each) for each in outline.polygons] == [8]:  # which may be a rotated box
        stored["corners"] = outline.polygons[0]
    return {key: value for key, value in stored.items() if value}
