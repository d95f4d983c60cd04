"""Detectors that number their classes by COCO's category ids, as DETR does, and not from 0."""

import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.tasks.settings import DetectionSettings

# COCO planned 90 categories, and never labelled these.
_COCO_IDS = [each for each in range(1, 91) if each not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def as_labels(
    numbers: np.ndarray, class_count: int | None, manifest: Manifest, settings: DetectionSettings
) -> np.ndarray:
    """The dataset's label for each of the model's class numbers, or -1 where it has none."""
    if manifest.boxes is None or settings.class_numbers == "labels":
        return numbers
    ids = manifest.category_ids or _COCO_IDS
    if settings.class_numbers == "auto":
        has_a_class_per_id = class_count == max(ids) + 1 or class_count == max(_COCO_IDS) + 1
        if not has_a_class_per_id or class_count == len(manifest.classes):
            return numbers
    labels = {category: label for label, category in enumerate(ids)}
    return np.array([labels.get(number, -1) for number in numbers.tolist()], int)
