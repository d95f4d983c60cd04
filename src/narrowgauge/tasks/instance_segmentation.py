"""`task=instance_segmentation`: YOLO's mask coefficients and prototypes, scored by mask mAP."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.outlines import decoded_mask, encoded_mask
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions, packed
from narrowgauge.evaluation.task import Arrays, BatchOutputs, BoxRole, ChangedSample, Truth
from narrowgauge.tasks import sampling
from narrowgauge.tasks.boxes import Objects
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.object_distance import ROW, Likeness

if TYPE_CHECKING:
    from narrowgauge.tasks.average_precision import Outlined

MASK_MAP = Metric("mask_map", "mask mAP", pairing="resampled")
MASK_MAP50 = Metric("mask_map50", "mask mAP50", pairing="resampled", drop_name="drop50")
# For a pixel in neither model's masks, only FP32's, only the other's, and both.
_COLOURS = np.array([(20, 20, 20), (47, 155, 255), (255, 149, 0), (170, 170, 170)], np.uint8)


def prototypes_name(outputs: BatchOutputs) -> str | None:
    stacks = [name for name, array in outputs.by_name.items() if array.ndim == 4]
    return stacks[0] if len(stacks) == 1 and len(outputs.by_name) > 1 else None


def _prototypes(outputs: BatchOutputs) -> np.ndarray:
    """As (sample, prototype, row, column)."""
    if (name := prototypes_name(outputs)) is None:
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()}, and task=instance_segmentation needs YOLO's "
            "two outputs: rows that end in mask coefficients, and prototypes. Choose another task."
        )
    stack = outputs.by_name[name]
    is_channels_last = stack.shape[3] < min(stack.shape[1:3])
    return stack.transpose(0, 3, 1, 2) if is_channels_last else stack


def _within(start: float, length: float, side: int) -> np.ndarray:
    """The pixels whose centres lie in a box, along one axis."""
    centres = (np.arange(side) + 0.5) / side
    return np.flatnonzero((centres >= start) & (centres < start + length))


def _mask(outputs: BatchOutputs, row: int, logits: np.ndarray, box: np.ndarray) -> bytes:
    """The logits, enlarged to the image, above zero and within the box."""
    width, height = size = outputs.image_size(row)
    rows, columns = _within(box[1], box[3], height), _within(box[0], box[2], width)
    mask = np.zeros((height, width), np.uint8, order="F")
    if rows.size and columns.size:
        frame = outputs.frame(row)
        places = sampling.grid(rows, columns, size, frame, outputs.input_size, logits.shape)
        inside = (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))
        mask[inside] = sampling.bilinear(logits, *places) > 0
    return encoded_mask(mask)


def _run_lengths(predictions: Predictions) -> list[dict[str, Any]]:
    images = predictions.decoded["detections"][:, ROW].astype(int)
    sizes = predictions.decoded["images"][images, ::-1].tolist()
    masks = predictions.unpacked("masks")
    return [{"size": size, "counts": mask} for size, mask in zip(sizes, masks, strict=True)]


def _labelled_mask(
    box: Sequence[float], outline: dict[str, Any], size: list[int]
) -> dict[str, Any]:
    """An object that is labelled with a box alone fills it."""
    width, height = size
    if (counts := outline.get("mask")) is None:
        mask = np.zeros((height, width), bool)
        mask[np.ix_(_within(box[2], box[4], height), _within(box[1], box[3], width))] = True
        counts = encoded_mask(mask)
    return {"segmentation": {"size": [height, width], "counts": counts}}


def _covered(
    row: int, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
) -> list[tuple[str, np.ndarray]]:
    width, height = shown["before"][0].decoded["images"][row].tolist()
    kinds = np.zeros((height, width), int)
    for bit, (predictions, rows) in enumerate(shown.values()):
        masks = predictions.unpacked("masks")
        for index in rows:
            kinds |= decoded_mask({"size": [height, width], "counts": masks[index]}) << bit
    return [("masks: grey where both agree", _COLOURS[kinds])]


@dataclass(frozen=True)
class InstanceSegmentation(BoxDetection):
    outline_metrics = (MASK_MAP, MASK_MAP50)
    metrics = (*outline_metrics, *BoxDetection.metrics)
    class_metric = MASK_MAP
    scores_outlines = True
    likeness_name = "a mask IoU"

    @property
    def name(self) -> str:
        return "instance_segmentation"

    def extra_columns(self, outputs: BatchOutputs) -> int:
        return int(_prototypes(outputs).shape[1])

    def decode_extras(self, outputs: BatchOutputs, found: Sequence[Objects]) -> Arrays:
        masks: list[bytes] = []
        for row, prototypes, objects in zip(outputs.rows, _prototypes(outputs), found, strict=True):
            logits = np.tensordot(objects.extras[:, : len(prototypes)], prototypes, 1)
            masks += map(partial(_mask, outputs, row), logits, objects.boxes)
        return packed("masks", masks)

    def outlined(self, found: Predictions, truth: Truth) -> "Outlined | None":
        from narrowgauge.tasks.average_precision import Outlined

        manifest = truth.manifest
        if not any("mask" in each for image in manifest.outlines or () for each in image):
            return None
        images = zip(
            manifest.boxes or (), manifest.outlines or (), manifest.sizes or (), strict=True
        )
        labelled = [
            _labelled_mask(box, outline, size)
            for boxes, outlines, size in images
            for box, outline in zip(boxes, outlines, strict=True)
        ]
        return Outlined("segm", labelled, [{"segmentation": each} for each in _run_lengths(found)])

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness:
        from pycocotools import mask as coco_masks

        before, after = _run_lengths(reference), _run_lengths(found)

        def overlaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            first, second = [before[row] for row in ours], [after[row] for row in theirs]
            both_empty = np.outer(coco_masks.area(first) == 0, coco_masks.area(second) == 0)
            return np.where(both_empty, 1, coco_masks.iou(first, second, [0] * len(second)))

        return overlaps

    def illustrate(
        self, sample: ChangedSample, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        super().illustrate(sample, shown)
        sample.details = partial(_covered, sample.row, shown)
