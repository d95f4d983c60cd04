"""A detector's objects: finding them in its outputs, and judging one model's by another's."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Mapping, Sequence

import numpy as np

from .boxes import Objects, box_overlaps, chosen, suppress
from .candidates import Counted, boxes_in, candidates
from .formulas import CORNERS, LABELS, SCORES, Term, decoded
from .object_distance import Likeness, weights_lost
from .raw import RawReading, stacked
from .reading import DECODED, Arrays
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


@dataclass(frozen=True)
class DetectionReading(RawReading):
    """A `sample` has one image's outputs, and the parts that the formulas make of them."""

    formulas: dict[str, Term] = field(default_factory=dict)
    is_dense: bool = False
    counted: Counted = "all"
    least_score: float = _LEAST_ANSWER_SCORE
    nms_iou: float = _ANSWER_NMS_IOU
    most_per_class: int | None = None
    most_per_image: int | None = None
    image: str | None = None  # the input that boxes are in pixels or fractions of
    height_axis: int = 2
    told_size: str | None = None  # the input that tells the model what size to give boxes in
    is_told_height_first: bool = False
    told_scale: str | None = None  # the input that it divides their y and x by

    # NMS turns a last bit into another box, so that even FP16 has an error of 0.01 or 0.02.
    least_limit: ClassVar[float] = 0.05
    # Sound INT8 has up to 0.2 on boxes and 0.3 on masks. Losing half of the objects is 0.5.
    greatest_limit: ClassVar[float] = 0.45

    def input_size(self, inputs: Arrays) -> np.ndarray:
        """The width and height."""
        if self.image is None:
            return np.ones(2)
        height, width = inputs[self.image].shape[self.height_axis :][:2]
        return np.array([width, height], float)

    def sample(self, outputs: Mapping[str, np.ndarray], inputs: Arrays, index: int) -> Arrays:
        sample = sample_of(outputs, index)
        if CORNERS in sample:  # as `restore` gives it
            return sample
        size = self.input_size(inputs)
        sample.update(decoded(self.formulas, sample, size))
        if self.told_size:
            told = inputs[self.told_size][index].ravel()[:: -1 if self.is_told_height_first else 1]
            sample[CORNERS] = sample[CORNERS] * np.tile(size / np.maximum(told, 1), 2)
        if self.told_scale:
            scale = inputs[self.told_scale][index].ravel()[::-1]
            sample[CORNERS] = sample[CORNERS] * np.tile(scale, 2)
        return sample

    def shapes(self, sample: Arrays, rows: np.ndarray) -> np.ndarray:
        """The boxes in these rows, in the form that `overlaps` takes."""
        return boxes_in(sample, rows)

    def overlaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return box_overlaps(first, second)

    def survivors(self, sample: Arrays, objects: Objects, limit: float) -> list[int]:
        """Which of a class's objects NMS keeps. The best come first."""
        return suppress(objects.boxes, limit)

    def candidates(self, sample: Arrays, least_score: float) -> Objects:
        return candidates(sample, least_score, self.counted)

    def _found(self, sample: Arrays, least_score: float, iou: float, *most: int | None) -> Objects:
        nms = partial(self.survivors, sample, limit=iou) if self.is_dense else None
        return chosen(self.candidates(sample, least_score), nms, *most)

    def objects_in(self, sample: Arrays) -> Objects:
        """In pixels of the input, and with the model's own class numbers."""
        most = self.most_per_class, self.most_per_image
        return self._found(sample, self.least_score, self.nms_iou, *most)

    def objects(self, outputs: Arrays, inputs: Arrays) -> Objects:
        """Those of a batch's first image."""
        return self.objects_in(self.sample(outputs, inputs, 0))

    def mark(self, marks: Arrays, objects: Objects) -> None:
        """Set those of `marks`, which are shaped as a sample, that these objects are read from."""
        for name in marks:
            if name == SCORES and LABELS not in marks:
                marks[name][objects.rows, objects.labels] = True
            elif name.startswith(DECODED):
                marks[name][objects.rows] = True

    def keep(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        count = len(next(iter(outputs.values())))
        samples = [self.sample(outputs, inputs, index) for index in range(count)]
        arrays = {name: stacked(samples, name) for name in samples[0] if name not in outputs}
        arrays.update(outputs)
        marks = {name: np.zeros(array.shape, bool) for name, array in arrays.items()}
        for index, sample in enumerate(samples):
            own = {name: each[index, ...] for name, each in marks.items()}
            self.mark(own, self.objects_in(sample))
        kept = {}
        for name, array in arrays.items():
            kept.update(thinned(name, array, marks[name]))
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
        scores = np.nan_to_num(sample[SCORES].max(axis=1)).clip(0, 1)
        rows = np.argsort(-scores, kind="stable")[:_PROBES]
        # As roots, since INT8 moves a low score by a good part of itself.
        roots = np.zeros(_PROBES, np.float32)
        roots[: len(rows)] = np.sqrt(scores[rows])
        if self.is_dense:  # where a row is the same place in every model
            rows = np.unique(np.linspace(0, len(scores) - 1, _PROBES).astype(int))
        else:
            rows = rows[scores[rows] > 0]
        shapes = self.shapes(sample, rows)
        is_finite = np.isfinite(shapes).all(axis=tuple(range(1, shapes.ndim)))
        return {_SIZE + "the scores": roots, "probes": shapes[is_finite]}

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        sample = self.sample(outputs, inputs, 0)
        found = self._found(sample, _LEAST_ANSWER_SCORE, _ANSWER_NMS_IOU)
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

    def _probe_error(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        """From a probe's usual IoU with the other side's nearest. 30% larger boxes have 0.65."""
        overlaps = [
            self.overlaps(ours["probes"], theirs["probes"]).max(axis=1, initial=0)
            for ours, theirs in zip(expected, found)
        ]
        nearest = np.concatenate(overlaps)
        return float(1 - np.median(nearest) ** 2) if nearest.size else 0.0

    def own_errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        errors = {
            "objects": self._object_error(expected, found),
            "boxes": self._probe_error(expected, found),
        }
        for key in (key for key in expected[0] if key.startswith(_SIZE)):
            errors[key] = _share_not_shared(stacked(expected, key), stacked(found, key))
        return errors
