"""`task=instance_segmentation`: YOLO's masks or one for each object, scored by mask mAP."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.labels.outlines import decoded_mask, encoded_mask
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions, packed
from narrowgauge.evaluation.task import Arrays, BatchOutputs, BoxRole, Truth
from narrowgauge.runner.readings.boxes import Objects, from_corners, pixels_within
from narrowgauge.runner.readings.formulas import CORNERS, grid_shape
from narrowgauge.runner.readings.object_distance import Likeness
from narrowgauge.runner.readings.outlines import MaskReading, QueryMaskReading
from narrowgauge.tasks import sampling
from narrowgauge.tasks.changed_objects import ChangedObject
from narrowgauge.tasks.detected import Outlined, image_sizes, labelled_objects
from narrowgauge.tasks.detection import BESIDE_OUTLINES, BoxDetection, Sample
from narrowgauge.tasks.layouts.head import Head, named

MASK_MAP = Metric("mask_map", "mask mAP", pairing="resampled")
MASK_MAP50 = Metric("mask_map50", "mask mAP50", pairing="resampled", drop_name="drop50")
_NEITHER, _ONLY_BEFORE, _ONLY_AFTER, _BOTH = (20, 20, 20), (47, 155, 255), (255, 149, 0), (170,) * 3
_COLOURS = np.array([_NEITHER, _ONLY_BEFORE, _ONLY_AFTER, _BOTH], np.uint8)
_AROUND_MASKS = 1.5  # the side of their picture, as a multiple of their own
# Planes that are coarser than the input by another factor lie in their boxes, as Mask R-CNN's do.
_MASK_STRIDES = (1, 2, 4)


@dataclass(frozen=True)
class MaskPlanes:
    """The output that masks are made of."""

    name: str
    is_channels_last: bool
    prototypes: int  # how many, or 0 if each object has a plane of its own
    lie_in_boxes: bool = False  # whether such a plane covers only its object's box


def mask_planes(outputs: BatchOutputs) -> MaskPlanes | None:
    stacks = {name: array for name, array in outputs.by_name.items() if array.ndim == 4}
    if (name := named(stacks, "mask|proto")) is None or len(outputs.by_name) == 1:
        return None
    shape = stacks[name].shape[1:]
    head = Head(outputs)
    if (parts := head.parts).boxes:
        whole = (grid_shape(outputs.input_size, stride) for stride in _MASK_STRIDES)
        lie_in_boxes = not parts.by_class and shape[1:] not in whole
        has_one_each = shape[0] == len(head.first[parts.boxes])
        return MaskPlanes(name, False, 0, lie_in_boxes) if has_one_each else None
    # Rows that are too short to hold a coefficient for each plane.
    if head.table_name and len(head.table) == shape[0] and head.table.shape[1] < shape[0] + 5:
        return MaskPlanes(name, False, 0)
    is_channels_last = shape[2] < min(shape[:2])
    return MaskPlanes(name, is_channels_last, shape[2 if is_channels_last else 0])


def _planes(outputs: BatchOutputs) -> MaskPlanes:
    if (planes := mask_planes(outputs)) is None:
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()}. task=instance_segmentation needs YOLO's "
            "prototypes beside rows that end in mask coefficients, or a mask for each box. "
            "Set task=detection to score the boxes."
        )
    return planes


def _mask(outputs: BatchOutputs, row: int, logits: np.ndarray, box: np.ndarray) -> bytes:
    """The logits, enlarged to the image, above zero and within the box."""
    width, height = outputs.image_size(row)
    rows, columns = pixels_within(box[1], box[3], height), pixels_within(box[0], box[2], width)
    mask = np.zeros((height, width), np.uint8, order="F")
    if rows.size and columns.size:
        centres = ((rows + 0.5) / height, (columns + 0.5) / width)
        places = sampling.grid(outputs, row, centres, logits.shape)
        inside = (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))
        mask[inside] = sampling.bilinear(logits, *places) > 0
    return encoded_mask(mask)


def _mask_in_box(outputs: BatchOutputs, row: int, plane: np.ndarray, corners: np.ndarray) -> bytes:
    """The plane, stretched over a box in the input, where it is above zero."""
    width, height = outputs.image_size(row)
    frame = outputs.frame(row)
    (box,) = from_corners((corners[None] - np.tile(frame[:2], 2)) / np.tile(frame[2:], 2))
    rows, columns = pixels_within(box[1], box[3], height), pixels_within(box[0], box[2], width)
    mask = np.zeros((height, width), np.uint8, order="F")
    if rows.size and columns.size:
        # Beyond its edge the probability is 0, which is one more cell all round.
        padded = np.pad(plane, 1, constant_values=-0.5)
        down = ((rows + 0.5) / height - box[1]) / box[3] * plane.shape[0] + 0.5
        across = ((columns + 0.5) / width - box[0]) / box[2] * plane.shape[1] + 0.5
        mask[np.ix_(rows, columns)] = sampling.bilinear(padded, down, across) > 0
    return encoded_mask(mask)


def _run_lengths(predictions: Predictions) -> list[dict[str, Any]]:
    sizes = image_sizes(predictions)[:, ::-1].tolist()
    masks = predictions.unpacked("masks")
    return [{"size": size, "counts": mask} for size, mask in zip(sizes, masks, strict=True)]


def _labelled_mask(
    box: Sequence[float], outline: dict[str, Any], size: list[int]
) -> dict[str, Any]:
    """An object that is labelled with a box alone fills it."""
    width, height = size
    if (counts := outline.get("mask")) is None:
        mask = np.zeros((height, width), bool)
        rows, columns = pixels_within(box[2], box[4], height), pixels_within(box[1], box[3], width)
        mask[np.ix_(rows, columns)] = True
        counts = encoded_mask(mask)
    return {"size": [height, width], "counts": counts}


def _covered(
    row: int, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
) -> list[tuple[str, np.ndarray]]:
    width, height = shown["before"][0].decoded["images"][row].tolist()
    kinds = np.zeros((height, width), int)
    for bit, (predictions, rows) in enumerate(shown.values()):
        masks = predictions.unpacked("masks")
        for index in rows:
            kinds |= decoded_mask({"size": [height, width], "counts": masks[index]}) << bit
    if kinds.any():
        places = np.argwhere(kinds)
        start, stop = places.min(axis=0), places.max(axis=0) + 1
        side = int((stop - start).max() * _AROUND_MASKS)
        top, left = np.maximum((start + stop - side) // 2, 0)
        kinds = kinds[top : top + side, left : left + side]
    return [("the masks, enlarged", _COLOURS[kinds])]


@dataclass(frozen=True)
class InstanceSegmentation(BoxDetection):
    outline_metrics = (MASK_MAP, MASK_MAP50)
    metrics = (*outline_metrics, *BESIDE_OUTLINES)
    class_metric = MASK_MAP
    scores_outlines = True
    likeness_name = "a mask IoU"
    name = "instance_segmentation"

    def extra_columns(self, outputs: BatchOutputs) -> int:
        return _planes(outputs).prototypes

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(*self.layout(outputs).outputs, _planes(outputs).name)

    def reading(self, outputs: BatchOutputs) -> MaskReading:
        planes = _planes(outputs)
        kind = MaskReading if planes.prototypes else QueryMaskReading
        boxes = vars(super().reading(outputs))
        return kind(**boxes, planes=planes.name, is_channels_last=planes.is_channels_last)

    def decode_extras(
        self, outputs: BatchOutputs, samples: Sequence[Sample], found: Sequence[Objects]
    ) -> Arrays:
        reading = self.reading(outputs)
        lie_in_boxes = _planes(outputs).lie_in_boxes
        masks = []
        for image, sample, objects in zip(outputs.rows, samples, found, strict=True):
            for row, box in zip(objects.rows, objects.boxes, strict=True):
                logits = reading.logits(sample, row)
                if lie_in_boxes:
                    masks.append(_mask_in_box(outputs, image, logits, sample[CORNERS][row]))
                else:
                    masks.append(_mask(outputs, image, logits, reading.bounds(box)))
        return packed("masks", masks)

    def outlined(self, found: Predictions, truth: Truth) -> Outlined | None:
        objects = labelled_objects(truth)
        if not any("mask" in outline for _, outline, _ in objects):
            return None
        masks, labelled = _run_lengths(found), [_labelled_mask(*each) for each in objects]

        def overlaps(own: np.ndarray, rows: np.ndarray) -> np.ndarray:
            first, second = [masks[row] for row in own], [labelled[row] for row in rows]
            return np.asarray(coco_masks.iou(first, second, [objects[row][0][5] for row in rows]))

        return Outlined(overlaps)

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness:
        before, after = _run_lengths(reference), _run_lengths(found)

        def overlaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            first, second = [before[row] for row in ours], [after[row] for row in theirs]
            both_empty = np.outer(coco_masks.area(first) == 0, coco_masks.area(second) == 0)
            return np.where(both_empty, 1, coco_masks.iou(first, second, [0] * len(second)))

        return overlaps

    def illustrate(
        self, changed: ChangedObject, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        super().illustrate(changed, shown)
        sample = changed.sample
        sample.details = partial(_covered, sample.row, shown)
        *_, before, after = sample.answers
        sample.key = [
            (f"only {before}", _ONLY_BEFORE),
            (f"only {after}", _ONLY_AFTER),
            ("both", _BOTH),
        ]
