"""`task=semantic_segmentation`: a class for each pixel, scored by mIoU."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.targets import as_png
from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import AGREEMENT, Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions, packed
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
    furthest_samples,
)
from narrowgauge.tasks import sampling
from narrowgauge.tasks.box_layouts import are_scores
from narrowgauge.tasks.planes import as_planes, picture_output, plane_layout
from narrowgauge.tasks.settings import SegmentationSettings

MIOU = Metric("miou", "mIoU", pairing="resampled")
PIXEL_ACCURACY = Metric("pixel_accuracy", "pixel accuracy")
_MOST_CLASSES = 2**16
_WHITE = 255
_ABOVE_CHANCE = 0.02


def _is_index_mask(planes: np.ndarray) -> bool:
    return len(planes) == 1 and bool((planes == np.rint(planes)).all())


def _at_target(
    outputs: BatchOutputs, row: int, planes: np.ndarray, shape: Sequence[int]
) -> np.ndarray:
    """The classes at the pixels of a labelled mask. Logits are enlarged first."""
    pixels = (np.arange(shape[0]), np.arange(shape[1]))
    places = sampling.grid(
        *pixels, shape[::-1], outputs.frame(row), outputs.input_size, planes.shape
    )
    if _is_index_mask(planes):
        return sampling.nearest(planes[0], *places).clip(0, _MOST_CLASSES - 1)
    if len(planes) == 1:
        return sampling.bilinear(planes[0], *places) > _threshold(planes)
    # A plane at a time, since all of them at the mask's size may take gigabytes.
    best = np.full(shape, -np.inf, np.float32)
    classes = np.zeros(shape, np.uint16)
    for label, plane in enumerate(planes):
        enlarged = sampling.bilinear(plane, *places)
        np.putmask(classes, enlarged > best, label)
        np.maximum(best, enlarged, out=best)
    return classes


def _threshold(plane: np.ndarray) -> float:
    """Where a single plane turns to foreground, by whether it holds probabilities or logits."""
    return 0.5 if are_scores(plane) else 0.0


def _own_mask(planes: np.ndarray) -> np.ndarray:
    """The classes at the output's own size."""
    if _is_index_mask(planes):
        return np.asarray(planes[0].clip(0, _MOST_CLASSES - 1), np.uint16)
    if len(planes) == 1:
        return np.asarray(planes[0] > _threshold(planes), np.uint16)
    return np.asarray(planes.argmax(axis=0), np.uint16)


def _confusion(outputs: BatchOutputs, row: int, planes: np.ndarray) -> np.ndarray:
    """Rows of the sample, a labelled class, the model's class, and how many pixels have both."""
    target = outputs.manifest.target(row)
    if target.ndim != 2:
        raise NarrowgaugeError(
            f"The target of {outputs.manifest.names[row]} is a colour picture, and an index mask "
            "has each pixel's class as its value. Save it with one channel, or with a palette."
        )
    answers = _at_target(outputs, row, planes, target.shape).astype(np.int64)
    pairs, counts = np.unique(target.astype(np.int64) * _MOST_CLASSES + answers, return_counts=True)
    return np.column_stack([np.full(len(pairs), row), *np.divmod(pairs, _MOST_CLASSES), counts])


def _opened(png: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(png)))


def _changed_shares(reference: Predictions, found: Predictions) -> np.ndarray:
    """The share of each of the reference's samples' pixels that have another class."""
    shares = []
    for ours, theirs in zip(reference.unpacked("masks"), found.unpacked("masks"), strict=False):
        before, after = _opened(ours), _opened(theirs)
        if before.shape != after.shape:
            raise NarrowgaugeError(
                f"{found.runtime} gives masks of {after.shape}, and the project's model of "
                f"{before.shape}. Score an engine in its own model's project."
            )
        shares.append(np.mean(before != after))
    return np.array(shares)


def _coloured(mask: np.ndarray) -> np.ndarray:
    """A colour for each class, with neighbouring numbers far apart, and black for class 0."""
    return np.asarray(mask[..., None].astype(int) * [97, 173, 59] % 256, np.uint8)


def _side_by_side(
    subject: str, ours: bytes, theirs: bytes, labelled: Callable[[], np.ndarray] | None
) -> list[tuple[str, np.ndarray]]:
    before, after = _opened(ours), _opened(theirs)
    changed = np.asarray(_WHITE * (before != after), np.uint8)
    shown = [("FP32", _coloured(before)), (subject, _coloured(after)), ("changed", changed)]
    return [("truth", labelled()), *shown] if labelled else shown


@dataclass(frozen=True)
class SemanticSegmentation(Task):
    segmentation: SegmentationSettings = field(default_factory=SegmentationSettings)

    metrics = (MIOU, PIXEL_ACCURACY, AGREEMENT, OUTPUT_ERROR)
    class_metric = Metric("iou", "IoU")
    reads_any_layout = False
    reads_one_output = True

    @property
    def name(self) -> str:
        return "semantic_segmentation"

    @property
    def keeps_outputs(self) -> bool:
        return False

    def suited_to(self, outputs: BatchOutputs) -> Task:
        output = picture_output(outputs, self.name)
        guessed = plane_layout(output.shape, outputs.input_size)
        if self.segmentation.layout == "auto":
            return replace(self, segmentation=replace(self.segmentation, layout=guessed))
        width, height = outputs.input_size
        as_set, as_guessed = (
            as_planes(output, each) for each in (self.segmentation.layout, guessed)
        )
        if as_set.shape[2:] != (height, width) == as_guessed.shape[2:]:
            raise NarrowgaugeError(
                f"segmentation.layout is {self.segmentation.layout}, and the model gives "
                f"{outputs.shapes_text()}. Set segmentation.layout={guessed}."
            )
        return self

    def decode(self, outputs: BatchOutputs) -> Arrays:
        stacks = as_planes(picture_output(outputs, self.name), self.segmentation.layout)
        decoded = packed("masks", [as_png(_own_mask(planes)) for planes in stacks])
        if outputs.manifest.targets:
            tables = map(partial(_confusion, outputs), outputs.rows, stacks)
            decoded["confusion"] = np.concatenate(list(tables))
            decoded["planes"] = np.full(len(stacks), stacks.shape[1])
        return decoded

    def _counted(self, found: Predictions, truth: Truth) -> tuple[np.ndarray, ...]:
        """The confusion's four columns, without the pixels that are ignored."""
        rows, labels, answers, counts = found.decoded["confusion"].T
        # A model with only a foreground usually has black and white masks.
        is_binary = found.decoded["planes"][0] <= 2 and answers.max() <= 1
        if is_binary and set(labels.tolist()) <= {0, _WHITE}:
            labels = labels // _WHITE
        is_counted = labels != self.segmentation.ignore_label
        return tuple(
            each[is_counted] for each in (rows, labels, answers - truth.label_offset, counts)
        )

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if "confusion" not in found.decoded:
            return Marks()
        rows, labels, answers, counts = self._counted(found, truth)
        if not len(rows):
            return Marks()
        present = np.unique(labels)

        def by_sample(classes: np.ndarray, pixels: np.ndarray) -> np.ndarray:
            table = np.zeros((len(truth.manifest.names), len(present)))
            known = np.isin(classes, present)
            np.add.at(table, (rows[known], np.searchsorted(present, classes[known])), pixels[known])
            return table

        weights = truth.resamples()
        labelled = weights @ by_sample(labels, counts)
        shared = weights @ by_sample(labels, counts * (labels == answers))
        union = labelled + weights @ by_sample(answers, counts) - shared
        ious = np.ma.masked_where(labelled == 0, 100 * shared / np.maximum(union, 1))
        means = ious.mean(axis=1).filled(np.nan)
        return Marks(
            figures={
                MIOU.name: round(float(means[0]), 4),
                PIXEL_ACCURACY.name: percent(shared[0].sum() / labelled[0].sum()),
            },
            paired={MIOU.name: means},
            classes={
                "class": present,
                "iou": ious[0].filled(),
                "recall": 100 * shared[0] / labelled[0],
                "samples": labelled[0].astype(int),
            },
        )

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        changed = float(_changed_shares(reference, found).mean())
        return {AGREEMENT.name: percent(1 - changed), OUTPUT_ERROR.name: float(f"{changed:.4g}")}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if not truth.manifest.targets:
            return []
        if not reference.marks.figures:
            return ["Every pixel of the masks is segmentation.ignore_label, so there is no mIoU."]
        planes = reference.predictions.decoded["planes"][0]
        largest = reference.marks.classes["class"].max()
        if planes > 1 and largest + truth.label_offset >= planes:
            return [
                f"The masks have the class {largest}, and the model has {planes} classes. If it "
                f"marks pixels to leave out, set segmentation.ignore_label={largest}."
            ]
        return []

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if not reference.marks.figures:
            return None
        _, labels, _, counts = self._counted(reference.predictions, truth)
        classes = len(np.unique(labels))
        # What calling every pixel the commonest class scores, or guessing among even classes.
        commonest = np.bincount(labels, counts).max() / counts.sum()
        chance = max(commonest / classes, 1 / (2 * classes - 1)) if classes > 1 else 0
        miou = reference.marks.figures[MIOU.name] / 100
        if miou > chance + _ABOVE_CHANCE:
            return None
        return (
            f"FP32 mIoU is {miou:.1%}, and guessing gives {chance:.1%}. Likely causes: the recipe, "
            "segmentation.layout, or masks whose classes are not numbered as the model's are."
        )

    def _true_mask(self, truth: Truth, row: int) -> np.ndarray:
        """In the colours of the model's classes, and white where pixels do not count."""
        mask = truth.manifest.target(row).astype(int)
        is_ignored = mask == self.segmentation.ignore_label
        return np.where(
            is_ignored[..., None], np.uint8(_WHITE), _coloured(mask + truth.label_offset)
        )

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        shares = _changed_shares(before.predictions, after.predictions)
        samples = furthest_samples(shares, lambda row: f"{shares[row]:.2%} of its pixels")
        ours, theirs = (each.predictions.unpacked("masks") for each in (before, after))
        for sample in samples:
            row = sample.row
            labelled = partial(self._true_mask, truth, row) if truth.manifest.targets else None
            sample.details = partial(_side_by_side, subject, ours[row], theirs[row], labelled)
        note = f"{subject} gave {shares.mean():.2%} of the pixels another class."
        note += " The images with the most come first."
        return Changes(note, samples, classes_note="A class's samples are its labelled pixels.")

    def label_count(self, shape: Sequence[int]) -> None:
        return None
