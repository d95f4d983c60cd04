"""`task=oriented_detection`: rotated boxes, scored by mAP with their exact IoU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Arrays, BatchOutputs, BoxRole, Truth
from narrowgauge.runner.readings.boxes import Objects
from narrowgauge.runner.readings.object_distance import Likeness
from narrowgauge.runner.readings.rotated import OrientedReading, rotated_overlaps
from narrowgauge.tasks.changed_objects import ChangedObject
from narrowgauge.tasks.detected import Outlined, labelled_objects
from narrowgauge.tasks.detection import BoxDetection, Sample
from narrowgauge.tasks.layouts.head import Head


def _require_corners(manifest: Manifest) -> None:
    for row, boxes in enumerate(manifest.boxes or ()):
        outlines = manifest.outlines[row] if manifest.outlines else []
        if sum("corners" in each for each in outlines) < len(boxes):
            raise NarrowgaugeError(
                f"An object of {manifest.names[row]} is not labelled with four corners, which a "
                "rotated box needs. Write `class x1 y1 x2 y2 x3 y3 x4 y4` in fractions of the "
                "image, or give DOTA's labels."
            )


@dataclass(frozen=True)
class OrientedDetection(BoxDetection):
    scores_outlines = True
    likeness_name = "a rotated IoU"
    name = "oriented_detection"

    def extra_columns(self, outputs: BatchOutputs) -> int:
        return 1

    def head(self, outputs: BatchOutputs) -> Head:
        return Head(outputs, self.extra_columns(outputs), is_oriented=True)

    def reading(self, outputs: BatchOutputs) -> OrientedReading:
        return OrientedReading(**vars(super().reading(outputs)))

    def decode_extras(
        self, outputs: BatchOutputs, samples: Sequence[Sample], found: Sequence[Objects]
    ) -> Arrays:
        """The corners in fractions of the image, where IoU is the same as in pixels."""
        if not outputs.rows.start:
            _require_corners(outputs.manifest)
        reading = self.reading(outputs)
        corners = []
        for row, sample, objects in zip(outputs.rows, samples, found, strict=True):
            frame = outputs.frame(row)
            corners.append((reading.shapes(sample, objects.rows) - frame[:2]) / frame[2:])
        return {"corners": np.concatenate(corners)}

    def outlined(self, found: Predictions, truth: Truth) -> Outlined:
        corners = found.decoded["corners"]
        outlines = [outline["corners"] for _, outline, _ in labelled_objects(truth)]
        labelled = np.reshape(outlines, (-1, 4, 2))
        return Outlined(lambda own, rows: rotated_overlaps(corners[own], labelled[rows]))

    def likeness(self, reference: Predictions, found: Predictions) -> Likeness:
        before, after = reference.decoded["corners"], found.decoded["corners"]
        return lambda ours, theirs: rotated_overlaps(before[ours], after[theirs])

    def overlaps_with(
        self, changed: ChangedObject, predictions: Predictions, objects: Objects
    ) -> np.ndarray:
        corners = predictions.decoded["corners"][objects.rows]
        return rotated_overlaps(corners, np.reshape(changed.corners, (1, 4, 2)))[:, 0]

    def illustrate(
        self, changed: ChangedObject, shown: dict[BoxRole, tuple[Predictions, np.ndarray]]
    ) -> None:
        sample = changed.sample
        corners = [changed.corners] * len(sample.boxes)  # the truth's, if that is drawn
        for predictions, rows in shown.values():
            corners += predictions.decoded["corners"][rows].reshape(-1, 8).tolist()
        super().illustrate(changed, shown)
        sample.corners = corners
