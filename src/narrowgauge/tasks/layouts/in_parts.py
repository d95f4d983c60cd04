"""Layouts with an output for each part of the answer."""

import numpy as np

from narrowgauge.runner.readings.formulas import are_scores, sigmoid
from narrowgauge.tasks.layouts.formula import Formula, corners_of, in_pixels, output
from narrowgauge.tasks.layouts.layout import MOST_FRACTION, Candidates, Layout


class PartsLayout(Layout):
    def fits(self) -> bool:
        return bool(self.head.parts.by_class) and not self.head.extras

    def is_likely(self) -> bool:
        return self.head.outputs.main_name in (None, *vars(self.head.parts).values())


class LabelsBoxesScores(PartsLayout):
    name = "labels_boxes_scores"
    takes_a_size = True

    def fits(self) -> bool:
        return bool(self.head.parts.labels) and not self.head.extras

    def decode(self) -> Candidates:
        parts = self.head.parts
        boxes = output(parts.boxes)
        return Candidates(
            boxes.columns(0, 4),
            scores=output(parts.scores).as_column() if parts.scores else boxes.columns(4, 5),
            labels=output(parts.labels).as_column(),
            count=output(parts.count).as_column() if parts.count else None,
        )


class BoxesScores(PartsLayout):
    name = "boxes_scores"
    is_dense = True

    def is_likely(self) -> bool:
        boxes = self.head.first[self.head.parts.boxes]
        return super().is_likely() and bool(np.abs(boxes).max(initial=0) > MOST_FRACTION)

    def decode(self) -> Candidates:
        return Candidates(output(self.head.parts.boxes), output(self.head.parts.by_class))


class DetrSoftmax(PartsLayout):
    name = "detr_softmax"
    counted = "best of the row"
    may_have_category_ids = True

    def is_likely(self) -> bool:
        """DETR's last class is "no object", which most queries give. Its successors have none."""
        logits = self.head.first[self.head.parts.by_class]
        is_last_best = 0 < logits.mean(axis=0).argmax() == logits.shape[1] - 1
        return super().is_likely() and bool(is_last_best and sigmoid(logits[:, -1]).mean() > 0.5)

    def decode(self) -> Candidates:
        parts = self.head.parts
        scores = Formula("Softmax", output(parts.by_class), axis=-1)
        return Candidates(in_pixels(corners_of(output(parts.boxes))), scores.columns(0, -1))


class DetrSigmoid(PartsLayout):
    name = "detr_sigmoid"
    counted = "best of the image"
    may_have_category_ids = True

    def decode(self) -> Candidates:
        parts = self.head.parts
        scores = output(parts.by_class)
        if not are_scores(self.head.outputs.by_name[parts.by_class]):
            scores = Formula("Sigmoid", scores)
        return Candidates(in_pixels(corners_of(output(parts.boxes))), scores)
