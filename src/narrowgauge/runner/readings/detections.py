"""A detector's objects: finding them in its outputs, and judging one model's by another's."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Mapping, Sequence

import numpy as np

from .box_layouts import LAYOUTS, Layout
from .boxes import Objects, box_overlaps, chosen
from .object_distance import Likeness, weights_lost
from .raw import RawReading, stacked
from .reading import Arrays
from .sparse import filled, thinned

# From this score on, a person would count a box as found. mAP does not use it.
CONFIDENT_SCORE = 0.25
# Answers have thresholds of their own, so that no setting can hide a fault from the check.
_LEAST_ANSWER_SCORE = 0.05
_ANSWER_NMS_IOU = 0.7
_PROBES = 100
_SIZE = "size of "  # how the keys of an answer begin whose values are compared as amounts


def sample_of(outputs: Mapping[str, np.ndarray], index: int) -> Arrays:
    """One sample's outputs, in at least FP32."""
    return {
        name: output[index].astype(np.float32) if output.dtype == np.float16 else output[index]
        for name, output in outputs.items()
    }


def _share_not_shared(first: np.ndarray, second: np.ndarray) -> float:
    """0 for the same amounts, and 1 if either side has none."""
    return float(np.abs(first - second).sum() / (np.maximum(first, second).sum() or 1))


def _objects_in(answer: Arrays) -> Objects:
    scores = answer["scores"]
    return Objects(answer["boxes"].astype(float), answer["labels"], scores, np.arange(len(scores)))


def _probe_error(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """From the usual IoU of a probe with the other side's nearest. 30% larger boxes have 0.65."""
    overlaps = [
        box_overlaps(ours["probes"], theirs["probes"]).max(axis=1, initial=0)
        for ours, theirs in zip(expected, found)
    ]
    nearest = np.concatenate(overlaps)
    return float(1 - np.median(nearest) ** 2) if nearest.size else 0.0


@dataclass(frozen=True)
class DetectionReading(RawReading):
    layout_name: str = ""
    layout_settings: dict[str, Any] = field(default_factory=dict)
    least_score: float = _LEAST_ANSWER_SCORE
    nms_iou: float = _ANSWER_NMS_IOU
    most_per_class: int | None = None
    most_per_image: int | None = None
    image: str | None = None  # the input that boxes are in pixels or fractions of
    height_axis: int = 2
    told_size: str | None = None  # the input that tells the model what size to give boxes in
    is_told_height_first: bool = False

    # NMS turns a last bit into another box, so that even FP16 has an error of 0.01 or 0.02.
    least_limit: ClassVar[float] = 0.05
    # Sound INT8 has up to 0.2 on boxes and 0.3 on masks. Losing half of the objects is 0.5.
    greatest_limit: ClassVar[float] = 0.45

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.layout_name](**self.layout_settings)

    def input_size(self, inputs: Arrays) -> np.ndarray:
        """The width and height."""
        if self.image is None:
            return np.ones(2)
        height, width = inputs[self.image].shape[self.height_axis :][:2]
        return np.array([width, height], float)

    def candidates(self, sample: Arrays, inputs: Arrays, index: int, least_score: float) -> Objects:
        unit = self.input_size(inputs)
        if self.told_size:
            told = inputs[self.told_size][index].ravel()[:: -1 if self.is_told_height_first else 1]
            unit = unit / np.maximum(told, 1)
        elif not self.layout.is_in_fractions:
            unit = np.ones(2)
        return self.layout.candidates(sample, least_score, unit.tolist())

    def objects(self, outputs: Arrays, inputs: Arrays, index: int = 0) -> Objects:
        """One sample's objects, in pixels of the input and with the model's own class numbers."""
        found = self.candidates(sample_of(outputs, index), inputs, index, self.least_score)
        nms_iou = self.nms_iou if self.layout.is_dense else None
        return chosen(found, nms_iou, self.most_per_class, self.most_per_image)

    def mark(self, marks: Arrays, objects: Objects) -> None:
        """Set those of `marks`, shaped as a sample's outputs, that these objects are read from."""
        self.layout.mark(marks, objects)

    def keep(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        layout = self.layout
        marks = {name: np.zeros(output.shape, bool) for name, output in outputs.items()}
        for index in range(len(outputs[layout.boxes])):
            own = {name: each[index, ...] for name, each in marks.items()}
            self.mark(own, self.objects(outputs, inputs, index))
        kept = {}
        for name, output in outputs.items():
            filler = layout.no_score if name == layout.score_place.output else 0
            kept.update(thinned(name, output, marks[name], filler))
        return kept

    def restore(self, kept: Arrays) -> Arrays:
        return filled(kept)

    @property
    def keeps_whole_outputs(self) -> bool:
        return False

    def outlines(self, sample: Arrays, inputs: Arrays, objects: Objects) -> Arrays:
        """What an answer has of these objects' masks or keypoints."""
        return {}

    def outline_values(self, sample: Arrays) -> dict[str, np.ndarray]:
        """All the values that masks or keypoints are made of, by what they are."""
        return {}

    def likeness(self, expected: Arrays, found: Arrays) -> Likeness | None:
        """How alike the masks or keypoints of two answers are."""
        return None

    def _probes(self, sample: Arrays) -> Arrays:
        """The best scores and some boxes, which show a fault though no object is confident."""
        layout = self.layout
        scores = np.nan_to_num(layout.scores_in(sample).max(axis=1)).clip(0, 1)
        rows = np.argsort(-scores, kind="stable")[:_PROBES]
        # As roots, since INT8 moves a low score by a good part of itself.
        roots = np.zeros(_PROBES, np.float32)
        roots[: len(rows)] = np.sqrt(scores[rows])
        if layout.is_dense:  # where a row is the same place in every model
            rows = np.unique(np.linspace(0, len(scores) - 1, _PROBES).astype(int))
        else:
            rows = rows[scores[rows] > 0]
        boxes = layout.boxes_in(sample, rows)
        return {_SIZE + "the scores": roots, "probes": boxes[np.isfinite(boxes).all(axis=1)]}

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        sample = sample_of(outputs, 0)
        found = self.candidates(sample, inputs, 0, _LEAST_ANSWER_SCORE)
        found = chosen(found, _ANSWER_NMS_IOU if self.layout.is_dense else None)
        answer = {
            "boxes": found.boxes.astype(np.float32),
            "labels": found.labels.astype(np.int32),
            "scores": found.scores.astype(np.float32),
            **self._probes(sample),
            **self.outlines(sample, inputs, found),
            **super().answer(outputs, inputs),
        }
        for name, values in self.outline_values(sample).items():
            answer[_SIZE + name] = np.array([np.abs(values).sum(dtype=float)])
        return answer

    def _object_error(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        lost = whole = 0.0
        for ours, theirs in zip(expected, found):
            sides = _objects_in(ours), _objects_in(theirs)
            our_loss, their_loss, weight = weights_lost(*sides, self.likeness(ours, theirs))
            lost += our_loss.sum() + their_loss.sum()
            whole += weight
        # Where there is only faint clutter, which comes and goes, the probes decide.
        return float(lost / max(whole, len(expected) * CONFIDENT_SCORE**2))

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        errors = {
            "objects": self._object_error(expected, found),
            "boxes": _probe_error(expected, found),
        }
        for key in (key for key in expected[0] if key.startswith(_SIZE)):
            errors[key] = _share_not_shared(stacked(expected, key), stacked(found, key))
        return errors
