"""From the categories of a COCO file to the labels of a model's classes."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.labels.classes import Labels

log = logging.getLogger(__name__)
_NAMES_SHOWN = 8


class Category(NamedTuple):
    id: int | str
    name: str
    parent: object  # the name of its supercategory


def _without_empty_parent(
    categories: Sequence[Category], used: Collection[int | str]
) -> Sequence[Category]:
    """Roboflow puts a category 0 before the real ones, which only groups them."""
    real = categories[1:]
    is_parent = bool(real) and all(each.parent == categories[0].name for each in real)
    return real if is_parent and categories[0].id == 0 and 0 not in used else categories


def labels_of_categories(
    categories: Sequence[Category], used: Collection[int | str], classes: Sequence[str], path: Path
) -> tuple[dict[int | str, int], list[str]]:
    """The label of each category's id, and the name of each label.

    Without `classes`, the categories are taken to be the model's, in the order of their ids.
    """
    if len(classes) != len(categories):
        categories = _without_empty_parent(categories, used)
    in_order = {category.id: label for label, category in enumerate(categories)}
    if not classes:
        return in_order, [category.name for category in categories]
    by_name = Labels(classes)
    found = {category.id: by_name.find(category.name) for category in categories}
    matched = {key: label for key, label in found.items() if label is not None}
    strangers = [each.name for each in categories if each.id in used and each.id not in matched]
    if not strangers:
        return matched, list(classes)
    shown = ", ".join(strangers[:_NAMES_SHOWN]) + (" and more" if strangers[_NAMES_SHOWN:] else "")
    # Lists spell some of the same classes differently: Darknet's has "motorbike" for "motorcycle".
    if len(classes) == len(categories) and matched.items() <= in_order.items():
        log.warning(
            "Categories in %s that dataset.classes does not name are matched by their place: %s.",
            path.name,
            shown,
        )
        return in_order, list(classes)
    raise NarrowgaugeError(
        f"{path} has objects of {len(strangers)} categories that dataset.classes does not name: "
        f"{shown}. Spell them alike in both files, or remove those objects."
    )
