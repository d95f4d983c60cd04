"""From a detector's class numbers to the dataset's labels: by name, or by COCO's category ids."""

from collections.abc import Sequence

from narrowgauge.common.graph_facts import class_names
from narrowgauge.data.classes import Labels
from narrowgauge.evaluation.task import BatchOutputs
from narrowgauge.tasks.settings import DetectionSettings

# COCO planned 90 categories, and never labelled these.
_COCO_IDS = [each for each in range(1, 91) if each not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def _by_name(model_classes: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """Nothing, unless the model names each of the dataset's classes once."""
    numbers = list(map(Labels(model_classes).find, classes))
    if None in numbers or len(set(numbers)) < len(numbers):
        return {}
    return {number: label for label, number in enumerate(numbers) if number is not None}


def labels_by_number(
    outputs: BatchOutputs, class_count: int | None, settings: DetectionSettings
) -> dict[int, int]:
    """The dataset's label for each of the model's class numbers. Empty if they are the labels."""
    manifest = outputs.manifest
    if manifest.boxes is None or settings.class_numbers == "labels":
        return {}
    ids = manifest.category_ids or _COCO_IDS
    if settings.class_numbers == "auto":
        if by_name := _by_name(class_names(outputs.metadata), manifest.classes):
            return by_name
        has_a_class_per_id = class_count in (max(ids) + 1, max(_COCO_IDS) + 1)
        if not has_a_class_per_id or class_count == len(manifest.classes):
            return {}
    return {category: label for label, category in enumerate(ids)}
