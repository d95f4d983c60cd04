"""`task=pose`: YOLO's keypoints, scored by COCO's keypoint mAP."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import literal
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, BatchOutputs, BoxRole, Truth
from narrowgauge.runner.readings.boxes import Objects
from narrowgauge.runner.readings.object_distance import AREA_SHARE, Likeness, keypoint_similarities
from narrowgauge.runner.readings.outlines import PoseReading
from narrowgauge.tasks.changed_objects import ChangedObject
from narrowgauge.tasks.detected import BOX, Outlined, image_sizes, labelled_objects
from narrowgauge.tasks.detection import BESIDE_OUTLINES, BoxDetection, Sample
from narrowgauge.tasks.layouts.choice import likely_layout
from narrowgauge.tasks.layouts.head import Head
from narrowgauge.tasks.layouts.in_one_table import TableLayout
from narrowgauge.tasks.layouts.on_grids import Scrfd

KEYPOINT_MAP = Metric("keypoint_map", "keypoint mAP", pairing="resampled")
KEYPOINT_MAP50 = Metric("keypoint_map50", "keypoint mAP50", pairing="resampled", drop_name="drop50")
_VISIBLE = 0.5


def _sigmas(count: int) -> np.ndarray:
    """How far each keypoint may stray: COCO's values for its own, and else Ultralytics' rule."""
    from pycocotools.cocoeval import Params

    coco = np.asarray(Params("keypoints").kpt_oks_sigmas)
    return coco if count == len(coco) else np.full(count, 1 / count)


def one_class_keypoint_shape(outputs: BatchOutputs) -> tuple[int, int] | None:
    """The shape that the output's width leaves for keypoints, if the model has one class."""
    layout = likely_layout(Head(outputs))
    if isinstance(layout, Scrfd) and layout.has_keypoints:
        return 5, 2
    if not isinstance(layout, TableLayout):
        return None
    count, rest = divmod(layout.width - layout.least_width, 3)
    return (count, 3) if count > 0 and not rest else None


def _labelled_points(outline: dict[str, Any], size: list[int], count: int) -> np.ndarray:
    points = np.reshape(outline.get("keypoints") or [0] * 3 * count, (-1, 3)) * [*size, 1]
    if len(points) != count:
        raise NarrowgaugeError(
            f"The labels have {len(points)} keypoints for an object, and the model gives {count}. "
            "Use this model's labels, or set detection.keypoint_shape."
        )
    return np.asarray(points)


def _by_labelled_keypoints(found: np.ndarray, truth: Truth) -> Outlined:
    """COCO's keypoint similarity. `found` has each detection's keypoints, in pixels."""
    rows, outlines, sizes = zip(*labelled_objects(truth), strict=True)
    count = found.shape[1]
    labelled = np.stack(list(map(partial(_labelled_points, count=count), outlines, sizes)))
    boxes = np.array(rows)[:, None, 1:5] * np.tile(sizes, 2)[:, None]
    areas = np.array([each.get("area") or 0 for each in outlines]) * np.prod(sizes, axis=1)
    areas = np.where(areas, areas, AREA_SHARE * boxes[:, 0, 2:].prod(axis=1))
    spreads = 8 * _sigmas(count) ** 2 * (areas[:, None] + np.spacing(1))
    has_any = np.asarray((labelled[..., 2] > 0).any(axis=1))
    weights = (labelled[..., 2] > 0) | ~has_any[:, None]
    # An object with no keypoint takes any that lie within its box or a box's length around it.
    lowest = np.where(has_any[:, None, None], labelled[..., :2], boxes[..., :2] - boxes[..., 2:])
    highest = lowest + 3 * boxes[..., 2:] * ~has_any[:, None, None]

    def similarities(own: np.ndarray, rows: np.ndarray) -> np.ndarray:
        points = found[own, None, :, :2]
        squares = np.square(points - points.clip(lowest[rows], highest[rows])).sum(axis=3)
        near = np.exp(-squares / spreads[rows])
        return np.asarray((near * weights[rows]).sum(axis=2) / weights[rows].sum(axis=1))

    return Outlined(similarities, has_any)


def _in_pixels(predictions: Predictions) -> np.ndarray:
    points = predictions.decoded["keypoints"].astype(float)
    points[..., :2] *= image_sizes(predictions)[:, None]
    return points


@dataclass(frozen=True)
class Pose(BoxDetection):
    outline_metrics = (KEYPOINT_MAP, KEYPOINT_MAP50)
    metrics = (*outline_metrics, *BESIDE_OUTLINES)
    class_metric = KEYPOINT_MAP
    scores_outlines = True
    likeness_name = "a keypoint similarity"
    name = "pose"

    def keypoint_shape(self, outputs: BatchOutputs) -> tuple[int, int]:
        match self.detection.keypoint_shape or literal(outputs.metadata, "kpt_shape"):
            case [int(count), 2 | 3 as width] if count > 0:
                return count, width
        if shape := one_class_keypoint_shape(outputs):
            return shape
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()}, and does not say how many keypoints that "
            "holds. Set detection.keypoint_shape, such as [17,3], or choose another task."
        )

    def extra_columns(self, outputs: BatchOutputs) -> int:
        count, width = self.keypoint_shape(outputs)
        return count * width

    def reading(self, outputs: BatchOutputs) -> PoseReading:
        count, width = self.keypoint_shape(outputs)
        boxes = vars(super().reading(outputs))
        return PoseReading(**boxes, sigmas=_sigmas(count).tolist(), keypoint_width=width)

    def decode_extras(
        self, outputs: BatchOutputs, samples: Sequence[Sample], found: Sequence[Objects]
    ) -> Arrays:
        """Each keypoint's x and y in fractions of the image, and its visibility."""
        reading = self.reading(outputs)
        keypoints = []
        for row, sample, objects in zip(outputs.rows, samples, found, strict=True):
            frame = outputs.frame(row)
            points = reading.keypoints(sample, objects.rows)
            points[..., :2] = (points[..., :2] - frame[:2]) / frame[2:]
            keypoints.append(points)
        return {"keypoints": np.concatenate(keypoints)}

    def outlined(self, found: Predictions, truth: Truth) -> Outlined | None:
        if any(any(each.get("keypoints", ())[2::3]) for _, each, _ in labelled_objects(truth)):
            return _by_labelled_keypoints(_in_pixels(found), truth)
        return None

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness:
        before, after = _in_pixels(reference), _in_pixels(found)
        boxes = reference.decoded["detections"][:, BOX] * np.tile(image_sizes(reference), 2)
        sigmas = _sigmas(before.shape[1]).tolist()
        return lambda ours, theirs: keypoint_similarities(
            before[ours], after[theirs], boxes[ours], sigmas
        )

    def illustrate(
        self, changed: ChangedObject, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        super().illustrate(changed, shown)
        sample = changed.sample
        for role, (predictions, rows) in shown.items():
            points = predictions.decoded["keypoints"][rows].reshape(-1, 3)
            sample.points += [
                (role, each) for each in points[points[:, 2] >= _VISIBLE, :2].tolist()
            ]
