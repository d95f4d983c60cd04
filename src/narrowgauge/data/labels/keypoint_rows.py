"""Telling keypoints from polygons in YOLO's labels, where both are a class and some numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError

BOX = 4  # numbers
_LEAST_ROWS_TO_JUDGE = 4


def keypoint_width(numbers: int, keypoints: int) -> int | None:
    """How many numbers each keypoint has in a row of so many, if it holds a box and those."""
    return next((width for width in (2, 3) if numbers == BOX + width * keypoints), None)


def _has_visibilities(row: Sequence[float]) -> bool:
    """A polygon has an even count of numbers, and none that is a visibility of 2."""
    visibilities = set(row[BOX + 2 :: 3])
    is_no_polygon = len(row) % 2 == 1 or (2 in visibilities and visibilities <= {0, 1, 2})
    return (len(row) - BOX) % 3 == 0 and is_no_polygon


def _look_like_boxes_with_points(rows: np.ndarray) -> bool:
    """Whether the points lie in the boxes, though the boxes' sizes, taken as points, often do not.

    In a polygon, what stands in the size's place is a corner, as near to the first as the others.
    """
    centres, sizes = rows[:, None, :2], rows[:, None, 2:BOX]
    points = rows[:, 2:].reshape(len(rows), -1, 2)
    is_inside = (np.abs(points - centres) <= 0.6 * sizes).all(axis=2)
    is_unlabelled = (points <= 0).all(axis=2)
    hold_their_points = (is_inside | is_unlabelled)[:, 1:].all(axis=1).mean() >= 0.9
    return bool(hold_their_points and is_inside[:, 0].mean() <= 0.5)


def _are_rotated_boxes(rows: np.ndarray) -> bool:
    """Whether they have four corners, whose diagonals share their middle."""
    if rows.shape[1] != 8:
        return False
    gaps = np.abs(rows[:, :2] + rows[:, 4:6] - rows[:, 2:4] - rows[:, 6:]).max(axis=1)
    return bool(np.median(gaps) < 0.01)


def keypoint_count(
    rows: Sequence[Sequence[float]], of_model: int | None, place: Path
) -> int | None:
    """How many keypoints a set's rows have after their boxes, or `None` if they are polygons.

    The whole set decides, since a row whose keypoints are all unlabelled passes for a polygon.
    """
    long = [row for row in rows if len(row) > BOX]
    if of_model and 2 * sum(bool(keypoint_width(len(row), of_model)) for row in long) > len(long):
        return of_model
    if certain := next(filter(_has_visibilities, long), None):
        return (len(certain) - BOX) // 3
    if len(long) < _LEAST_ROWS_TO_JUDGE or len(set(map(len, long))) > 1 or len(long[0]) % 2:
        return None
    table = np.nan_to_num(long).clip(-1, 3)
    count, rest = divmod(len(long[0]) - BOX, 3)
    if not rest and np.isin(table[:, BOX + 2 :: 3], (0, 1)).all():
        return count
    if _look_like_boxes_with_points(table) and not _are_rotated_boxes(table):
        count = (table.shape[1] - BOX) // 2
        raise NarrowgaugeError(
            f"The labels in {place} may be boxes with {count} keypoints, or polygons, and the "
            f"model does not say. For keypoints, set dataset.keypoint_shape=[{count},2], or "
            "`kpt_shape` in data.yaml. For polygons, repeat the last corner of one."
        )
    return None
