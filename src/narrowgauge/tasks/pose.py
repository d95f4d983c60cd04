"""`task=pose`: YOLO's keypoints, scored by COCO's keypoint mAP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import literal
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, BatchOutputs, BoxRole, ChangedSample, Truth
from narrowgauge.tasks.box_layouts import BoxReader
from narrowgauge.tasks.boxes import Objects
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.object_distance import BOX, ROW, Likeness

if TYPE_CHECKING:
    from narrowgauge.tasks.average_precision import Outlined

KEYPOINT_MAP = Metric("keypoint_map", "keypoint mAP", pairing="resampled")
KEYPOINT_MAP50 = Metric("keypoint_map50", "keypoint mAP50", pairing="resampled", drop_name="drop50")
# The share of its box that a person covers, which Ultralytics takes where no area is labelled.
_AREA_SHARE = 0.53
_VISIBLE = 0.5


def _sigmas(count: int) -> np.ndarray:
    """How far each keypoint may stray: COCO's values for its own, and else Ultralytics' rule."""
    from pycocotools.cocoeval import Params

    coco = np.asarray(Params("keypoints").kpt_oks_sigmas)
    return coco if count == len(coco) else np.full(count, 1 / count)


def one_class_keypoint_shape(outputs: BatchOutputs) -> tuple[int, int] | None:
    """The shape that the output's width leaves for keypoints, if the model has one class."""
    reader = BoxReader(outputs)
    if (table := reader.table()) is None:
        return None
    layout = reader.guess()
    width = table.shape[0 if layout == "yolov8" else 1]
    count, rest = divmod(width - (5 if layout == "yolov8" else 6), 3)
    return (count, 3) if count > 0 and not rest else None


def _labelled(
    box: Sequence[float], outline: dict[str, Any], size: list[int], count: int
) -> dict[str, Any]:
    points = np.reshape(outline.get("keypoints") or [0] * 3 * count, (-1, 3)) * [*size, 1]
    if len(points) != count:
        raise NarrowgaugeError(
            f"The labels have {len(points)} keypoints for an object, and the model gives {count}. "
            "Use this model's labels, or set detection.keypoint_shape."
        )
    area = outline.get("area") or _AREA_SHARE * box[3] * box[4]
    return {
        "keypoints": points.ravel().tolist(),
        "num_keypoints": int((points[:, 2] > 0).sum()),
        "area": area * size[0] * size[1],
        "bbox": np.multiply(box[1:5], size * 2).tolist(),
    }


def _sizes(predictions: Predictions) -> np.ndarray:
    """The width and height of each detection's image."""
    images = predictions.decoded["detections"][:, ROW].astype(int)
    return np.asarray(predictions.decoded["images"][images])


def _in_pixels(predictions: Predictions) -> np.ndarray:
    points = predictions.decoded["keypoints"].astype(float)
    points[..., :2] *= _sizes(predictions)[:, None]
    return points


@dataclass(frozen=True)
class Pose(BoxDetection):
    outline_metrics = (KEYPOINT_MAP, KEYPOINT_MAP50)
    metrics = (*outline_metrics, *BoxDetection.metrics)
    class_metric = KEYPOINT_MAP
    scores_outlines = True
    likeness_name = "a keypoint similarity"

    @property
    def name(self) -> str:
        return "pose"

    def _keypoint_shape(self, outputs: BatchOutputs) -> tuple[int, int]:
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
        count, width = self._keypoint_shape(outputs)
        return count * width

    def decode_extras(self, outputs: BatchOutputs, found: Sequence[Objects]) -> Arrays:
        """Each keypoint's x and y in fractions of the image, and its visibility."""
        count, width = self._keypoint_shape(outputs)
        keypoints = []
        for row, objects in zip(outputs.rows, found, strict=True):
            frame = outputs.frame(row)
            points = np.ones((len(objects.scores), count, 3), np.float32)
            points[..., :width] = objects.extras[:, : count * width].reshape(-1, count, width)
            points[..., :2] = (points[..., :2] - frame[:2]) / frame[2:]
            keypoints.append(points)
        return {"keypoints": np.concatenate(keypoints)}

    def outlined(self, found: Predictions, truth: Truth) -> "Outlined | None":
        from narrowgauge.tasks.average_precision import Outlined

        manifest = truth.manifest
        outlines = [each for image in manifest.outlines or () for each in image]
        if not any(any(each.get("keypoints", ())[2::3]) for each in outlines):
            return None
        points = _in_pixels(found)
        count = points.shape[1]
        images = zip(
            manifest.boxes or (), manifest.outlines or (), manifest.sizes or (), strict=True
        )
        labelled = [
            _labelled(box, outline, size, count)
            for boxes, outlines, size in images
            for box, outline in zip(boxes, outlines, strict=True)
        ]
        detected = [{"keypoints": each.ravel().tolist()} for each in points]
        return Outlined("keypoints", labelled, detected, _sigmas(count))

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness:
        """COCO's keypoint similarity, with each keypoint weighed by FP32's visibility."""
        before, after = _in_pixels(reference), _in_pixels(found)
        sides = reference.decoded["detections"][:, BOX][:, 2:] * _sizes(reference)
        areas = np.maximum(_AREA_SHARE * sides.prod(axis=1), 1)
        variances = np.square(2 * _sigmas(before.shape[1]))

        def similarities(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            squares = np.square(before[ours, None, :, :2] - after[None, theirs, :, :2]).sum(axis=3)
            near = np.exp(-squares / (2 * variances * areas[ours, None, None]))
            weights = before[ours, None, :, 2].clip(1e-3, 1)
            return np.asarray((near * weights).sum(axis=2) / weights.sum(axis=2))

        return similarities

    def illustrate(
        self, sample: ChangedSample, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        super().illustrate(sample, shown)
        for role, (predictions, rows) in shown.items():
            points = predictions.decoded["keypoints"][rows].reshape(-1, 3)
            sample.points += [
                (role, each) for each in points[points[:, 2] >= _VISIBLE, :2].tolist()
            ]
