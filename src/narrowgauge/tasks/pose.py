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
from narrowgauge.runner.readings.boxes import Objects
from narrowgauge.runner.readings.detections import sample_of
from narrowgauge.runner.readings.object_distance import AREA_SHARE, Likeness, keypoint_similarities
from narrowgauge.runner.readings.outlines import PoseReading
from narrowgauge.tasks.box_layouts import BoxReader
from narrowgauge.tasks.detected import BOX, image_sizes
from narrowgauge.tasks.detection import BESIDE_OUTLINES, BoxDetection

if TYPE_CHECKING:
    from narrowgauge.tasks.average_precision import Outlined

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
    area = outline.get("area") or AREA_SHARE * box[3] * box[4]
    return {
        "keypoints": points.ravel().tolist(),
        "num_keypoints": int((points[:, 2] > 0).sum()),
        "area": area * size[0] * size[1],
        "bbox": np.multiply(box[1:5], size * 2).tolist(),
    }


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

    @property
    def name(self) -> str:
        return "pose"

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

    def decode_extras(self, outputs: BatchOutputs, found: Sequence[Objects]) -> Arrays:
        """Each keypoint's x and y in fractions of the image, and its visibility."""
        reading = self.reading(outputs)
        keypoints = []
        for index, objects in enumerate(found):
            frame = outputs.frame(outputs.rows[index])
            points = reading.keypoints(sample_of(outputs.by_name, index), objects.rows)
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
        before, after = _in_pixels(reference), _in_pixels(found)
        boxes = reference.decoded["detections"][:, BOX] * np.tile(image_sizes(reference), 2)
        sigmas = _sigmas(before.shape[1]).tolist()
        return lambda ours, theirs: keypoint_similarities(
            before[ours], after[theirs], boxes[ours], sigmas
        )

    def illustrate(
        self, sample: ChangedSample, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        super().illustrate(sample, shown)
        for role, (predictions, rows) in shown.items():
            points = predictions.decoded["keypoints"][rows].reshape(-1, 3)
            sample.points += [
                (role, each) for each in points[points[:, 2] >= _VISIBLE, :2].tolist()
            ]
