"""`task=semantic_segmentation`: a class for each pixel, scored by mIoU."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Split
from narrowgauge.data.labels.target_rules import TargetReading, TargetRules
from narrowgauge.data.labels.targets import as_png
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
from narrowgauge.runner.readings.classes import (
    MOST_CLASSES,
    PixelReading,
    as_planes,
    foreground_threshold,
    is_index_mask,
    mask_of,
)
from narrowgauge.runner.readings.reading import Reading
from narrowgauge.tasks import sampling
from narrowgauge.tasks.mask_moves import (
    changed_shares,
    class_loss,
    class_pairs,
    mask_moves,
    move_caption,
)
from narrowgauge.tasks.mask_numbers import LEFT_OUT, Pixels, labels_of, numbering_fault
from narrowgauge.tasks.mask_pictures import key_of, side_by_side
from narrowgauge.tasks.planes import picture_name, picture_output, plane_layout
from narrowgauge.tasks.settings import SegmentationSettings

MIOU = Metric("miou", "mIoU", pairing="resampled", is_gradual=True)
PIXEL_ACCURACY = Metric("pixel_accuracy", "pixel accuracy")


def _at_target(
    outputs: BatchOutputs, row: int, planes: np.ndarray, shape: Sequence[int]
) -> np.ndarray:
    """The classes at the pixels of a labelled mask. Logits are enlarged first."""
    centres = [(np.arange(side) + 0.5) / side for side in shape]
    places = sampling.grid(outputs, row, centres, planes.shape)
    if is_index_mask(planes):
        return sampling.nearest(planes[0], *places).astype(int).clip(0, MOST_CLASSES - 1)
    if len(planes) == 1:
        return sampling.bilinear(planes[0], *places) > foreground_threshold(planes)
    # A plane at a time, since all of them at the mask's size may take gigabytes.
    best = np.full(shape, -np.inf, np.float32)
    classes = np.zeros(shape, np.uint16)
    for label, plane in enumerate(planes):
        enlarged = sampling.bilinear(plane, *places)
        np.putmask(classes, enlarged > best, label)
        np.maximum(best, enlarged, out=best)
    return classes


def _confusion(outputs: BatchOutputs, row: int, planes: np.ndarray) -> np.ndarray:
    """Rows of the sample, a labelled class, the model's class, and how many pixels have both."""
    target = outputs.manifest.mask(row)
    pairs = class_pairs(target, _at_target(outputs, row, planes, target.shape).astype(np.int64))
    return np.column_stack([np.full(len(pairs), row), pairs])


def _place(outputs: BatchOutputs, row: int) -> list[float]:
    """An image's left, top, right and bottom in fractions of the model's input, and its size."""
    left, top, width, height = outputs.frame(row)
    corners = np.divide([left, top, left + width, top + height], np.tile(outputs.input_size, 2))
    return [*corners, *outputs.image_size(row)]


def _class_count(found: Predictions) -> int:
    """A single plane is a foreground, unless it is an index mask, which may have any class."""
    planes = int(found.decoded["planes"][0])
    if planes > 1:
        return planes
    return 2 if found.decoded["confusion"][:, 2].max() <= 1 else MOST_CLASSES


@dataclass(frozen=True)
class SemanticSegmentation(Task):
    segmentation: SegmentationSettings = field(default_factory=SegmentationSettings)

    metrics = (MIOU, PIXEL_ACCURACY, AGREEMENT, OUTPUT_ERROR)
    class_metric = Metric("iou", "IoU")
    scored_by = "targets"
    reads_any_layout = False
    name = "semantic_segmentation"
    keeps_outputs = False

    def target_rules(self, split: Split) -> TargetRules:
        return TargetRules(TargetReading(self.segmentation.palette))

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

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(picture_name(outputs))

    def reading(self, outputs: BatchOutputs) -> Reading:
        unordered, unread = sorted(outputs.facts.selected), self.unread_outputs(outputs)
        layout = self.segmentation.layout
        return PixelReading(unordered, unread, output=picture_name(outputs), layout=layout)

    def decode(self, outputs: BatchOutputs) -> Arrays:
        stacks = as_planes(picture_output(outputs, self.name), self.segmentation.layout)
        decoded = packed("masks", [as_png(mask_of(planes)) for planes in stacks])
        decoded["places"] = np.array([_place(outputs, row) for row in outputs.rows])
        if outputs.manifest.targets:
            tables = map(partial(_confusion, outputs), outputs.rows, stacks)
            decoded["confusion"] = np.concatenate(list(tables))
            decoded["planes"] = np.full(len(stacks), stacks.shape[1])
        return decoded

    def _counted(self, found: Predictions, truth: Truth) -> tuple[np.ndarray, ...]:
        """The sample, the label, the answer, the pixels and the mask's value, where it counts."""
        rows, values, answers, counts = found.decoded["confusion"].T
        labels = labels_of(values, self.segmentation)
        columns = (rows, labels, answers - truth.label_offset, counts, values)
        return tuple(each[labels != LEFT_OUT] for each in columns)

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if "confusion" not in found.decoded:
            return Marks()
        rows, labels, answers, counts, _ = self._counted(found, truth)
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
        moves = mask_moves(reference, found)
        changed = float(changed_shares(moves).mean())
        error = max(changed, class_loss(moves))
        return {AGREEMENT.name: percent(1 - changed), OUTPUT_ERROR.name: float(f"{error:.4g}")}

    def error(self, reference: Predictions, found: Predictions) -> float:
        """On the few samples that quantising compares, one object may be a whole class."""
        return float(changed_shares(mask_moves(reference, found)).mean())

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if truth.manifest.targets and not reference.marks.figures:
            return ["Every pixel of the masks is segmentation.ignore_label, so there is no mIoU."]
        return []

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if not reference.marks.figures:
            return None
        _, labels, answers, counts, values = self._counted(reference.predictions, truth)
        return numbering_fault(
            Pixels(values, labels, answers, counts),
            miou=reference.marks.figures[MIOU.name] / 100,
            classes=_class_count(reference.predictions) - truth.label_offset,
        )

    def _true_mask(self, truth: Truth, values: np.ndarray) -> np.ndarray:
        """In the numbers of the model's outputs."""
        labels = labels_of(values, self.segmentation)
        return np.where(labels == LEFT_OUT, LEFT_OUT, labels + truth.label_offset)

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        def name(number: int) -> str:
            return truth.class_name(number - truth.label_offset)

        def labelled(row: int) -> np.ndarray:
            return self._true_mask(truth, truth.manifest.mask(row))

        moves = mask_moves(before.predictions, after.predictions)
        shares = changed_shares(moves)
        samples = furthest_samples(shares, lambda row: move_caption(shares[row], moves[row], name))
        ours, theirs = (each.predictions.unpacked("masks") for each in (before, after))
        decoded = before.predictions.decoded
        places = decoded.get("places", np.tile([0, 0, 1, 1, 1, 1], (len(ours), 1)))
        table = decoded.get("confusion", np.empty((0, 4), int))
        for sample in samples:
            row = sample.row
            in_truth = self._true_mask(truth, table[table[:, 0] == row, 1])
            sample.key = key_of({*moves[row][:, :2].ravel().tolist(), *in_truth.tolist()}, name)
            true_mask = partial(labelled, row) if len(table) else None
            masks = (ours[row], theirs[row])
            sample.details = partial(side_by_side, subject, masks, places[row], true_mask)
        note = f"{subject} gave {shares.mean():.2%} of the pixels another class."
        note += " The images with the most come first."
        return Changes(note, samples, classes_note="A class's samples are its labelled pixels.")
