"""`task=classification`: a row of class scores for each sample."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import AGREEMENT, Metric
from narrowgauge.evaluation.output_errors import require_same_widths
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    ChangedSample,
    ChangeKind,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
)
from narrowgauge.tasks.embedding import COSINE, cosines
from narrowgauge.tasks.label_checks import chance_fault, label_warnings, require_a_folder_per_class
from narrowgauge.tasks.scores import is_score_row, kl_divergence, ranks

TOP1 = Metric("top1", "top-1", pairing="flips")
TOP5 = Metric("top5", "top-5")
SAME_ANSWER = replace(AGREEMENT, pairing="flips")
KL = Metric("kl", "KL", "", ".2g", higher_is_better=False, needs_labels=False)
CONFUSIONS_SHOWN = 10
_QUESTION = (
    "Is the output a row of class scores, or an embedding? Agreement and KL only mean something "
    "for scores, and the cosine for an embedding. Set task=classification or task=embedding."
)


def _answers(predictions: Predictions, truth: Truth) -> np.ndarray:
    """The label that the model gives each sample."""
    return np.asarray(predictions.decoded["scores"].argmax(axis=1) - truth.label_offset)


def _recall_by_class(answers: np.ndarray, classes: np.ndarray) -> Arrays:
    labels, places, counts = np.unique(classes, return_inverse=True, return_counts=True)
    right = np.bincount(places, weights=answers == classes)
    return {"class": labels, "recall": 100 * right / counts, "samples": counts}


def _changed_samples(was: list[int], now: list[int], truth: Truth) -> list[ChangedSample]:
    """The samples whose answer changed. With labels, only those that were or became right."""
    labels = truth.manifest.labels
    changed = []
    for row, (old, new) in enumerate(zip(was, now, strict=True)):
        if old == new or (labels and labels[row] not in (old, new)):
            continue
        kind: ChangeKind = "changed"
        if labels:
            kind = "lost" if old == labels[row] else "gained"
        caption = f"{truth.class_name(old)} → {truth.class_name(new)}"
        changed.append(ChangedSample(row, [(kind, caption)]))
    return changed


def _added_confusion(
    was: list[int], now: list[int], truth: Truth
) -> list[tuple[str, str, int, int]]:
    """The mistakes that became more common, the greatest rise first."""
    classes = truth.manifest.labels or was

    def mistakes(answers: list[int]) -> Counter[tuple[int, int]]:
        return Counter(pair for pair in zip(classes, answers, strict=True) if pair[0] != pair[1])

    before = mistakes(was)
    after = mistakes(now)
    return [
        (truth.class_name(pair[0]), truth.class_name(pair[1]), before[pair], after[pair])
        for pair, _ in (after - before).most_common(CONFUSIONS_SHOWN)
    ]


@dataclass(frozen=True)
class Classification(Task):
    metrics: ClassVar[tuple[Metric, ...]] = (TOP1, TOP5, SAME_ANSWER, KL)
    reads_any_layout = False
    reads_one_output = True

    @property
    def keeps_outputs(self) -> bool:
        return False

    def suited_to(self, outputs: BatchOutputs) -> Task:
        self.decode(outputs)
        return self

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        if folders := outputs.labelling.class_folders:
            require_a_folder_per_class(folders, outputs.main()[0].size, label_offset)

    def decode(self, outputs: BatchOutputs) -> Arrays:
        scores = outputs.main()
        if not is_score_row(scores):
            raise NarrowgaugeError(
                f"The output has the shape {scores.shape}, and a classifier has a row of scores "
                "for each sample. Set model.output to such an output, or choose another task."
            )
        return {"scores": scores.reshape(len(scores), -1).astype(np.float32)}

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        answers = _answers(found, truth)
        reference_answers = _answers(reference, truth)
        paired = {AGREEMENT.name: answers == reference_answers}
        labels = truth.labels
        if labels is None:
            return Marks(paired=paired, classes=_recall_by_class(answers, reference_answers))
        places = ranks(found.decoded["scores"], labels + truth.label_offset)
        return Marks(
            figures={
                TOP1.name: percent((places == 0).mean()),
                TOP5.name: percent((places < 5).mean()),
            },
            paired={**paired, TOP1.name: places == 0},
            classes=_recall_by_class(answers, labels),
        )

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        expected = reference.decoded["scores"]
        scores = found.decoded["scores"][: len(expected)]
        require_same_widths([expected.shape[1]], [scores.shape[1]], found.runtime)
        return {
            AGREEMENT.name: percent((scores.argmax(axis=1) == expected.argmax(axis=1)).mean()),
            KL.name: float(f"{kl_divergence(expected, scores):.4g}"),
        }

    def error(self, reference: Predictions, found: Predictions) -> float:
        return kl_divergence(reference.decoded["scores"], found.decoded["scores"])

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if truth.labels is None:
            return []
        scores = reference.predictions.decoded["scores"]
        if truth.manifest.classes_guessed:
            require_a_folder_per_class(
                len(truth.manifest.classes), scores.shape[1], truth.label_offset
            )
        return label_warnings(scores, truth.labels, truth.label_offset)

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if truth.labels is None:
            return None
        scores = reference.predictions.decoded["scores"]
        return chance_fault(scores, truth.labels, truth.label_offset)

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        was = _answers(before.predictions, truth).tolist()
        now = _answers(after.predictions, truth).tolist()
        changed = _changed_samples(was, now, truth)
        if truth.labels is None:
            note = f"{subject} changed {len(changed)} answers."
            classes_note = "With no labels, a sample's class is FP32's answer."
        else:
            figures = after.summary
            note = f"{subject} lost {figures['lost']} right answers and gained {figures['gained']}."
            classes_note = ""
        return Changes(
            note=f"{note} Each caption has FP32's answer, then {subject}'s.",
            samples=changed,
            confusion=_added_confusion(was, now, truth),
            classes_note=classes_note,
        )


@dataclass(frozen=True)
class ScoresOrEmbedding(Classification):
    """An unlabelled row that gives no sign of what it is. It gets the figures of both."""

    metrics = (*Classification.metrics, replace(COSINE, pairing=None, stands_for_accuracy=False))

    @property
    def name(self) -> str:
        return "classification or embedding"

    def explain(self, outputs: BatchOutputs) -> str:
        return f"classification, for now. {_QUESTION}"

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        figures = super().distance(reference, found)
        expected = reference.decoded["scores"]
        similar = cosines(expected, found.decoded["scores"][: len(expected)])
        return {**figures, COSINE.name: round(float(similar.mean()), 6)}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        return [_QUESTION]
