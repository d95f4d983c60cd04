"""`task=classification`: a row of class scores for each sample."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import AGREEMENT, DISTANCE_IS_ESTIMATE, Metric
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
    kind_of_change,
)
from narrowgauge.runner.readings.classes import ScoresReading
from narrowgauge.runner.readings.folding import as_rows
from narrowgauge.runner.readings.reading import Reading
from narrowgauge.runner.readings.vectors import cosines
from narrowgauge.tasks.embedding import COSINE
from narrowgauge.tasks.kept_scores import KeptScores, to_keep
from narrowgauge.tasks.label_checks import chance_fault, label_warnings, require_a_folder_per_class
from narrowgauge.tasks.scores import are_probabilities, is_score_row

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
    return np.asarray(KeptScores.of(predictions).answers() - truth.label_offset)


def _recall_by_class(answers: np.ndarray, classes: np.ndarray) -> Arrays:
    labels, places, counts = np.unique(classes, return_inverse=True, return_counts=True)
    right = np.bincount(places, weights=answers == classes)
    return {"class": labels, "recall": 100 * right / counts, "samples": counts}


def _changed_samples(
    was: list[int], now: list[int], truth: Truth, subject: str
) -> list[ChangedSample]:
    labels = truth.manifest.labels
    changed = []
    for row in np.flatnonzero(np.not_equal(was, now)).tolist():
        kind: ChangeKind = "changed"
        answers = {"FP32": was[row], subject: now[row]}
        if labels:
            kind = kind_of_change(labels[row], was[row], now[row])
            answers = {"truth": labels[row], **answers}
        caption = "from one wrong answer to another" if labels and kind == "changed" else ""
        named = {who: truth.class_name(label) for who, label in answers.items()}
        changed.append(ChangedSample(row, [(kind, caption)], answers=named))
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
    scored_by = "labels"
    reads_any_layout = False
    keeps_outputs = False

    def suited_to(self, outputs: BatchOutputs) -> Task:
        self.decode(outputs)
        return self

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        if folders := outputs.labelling.class_folders:
            require_a_folder_per_class(folders, outputs.main()[0].size, label_offset)

    def label_count(self, shape: Sequence[int]) -> int:
        return math.prod(shape[1:])

    def reading(self, outputs: BatchOutputs) -> Reading:
        unordered, unread = sorted(outputs.facts.selected), self.unread_outputs(outputs)
        probabilities = are_probabilities(as_rows(outputs.main()))
        return ScoresReading(
            unordered, unread, output=outputs.name_of_main(), are_probabilities=probabilities
        )

    def decode(self, outputs: BatchOutputs) -> Arrays:
        scores = outputs.main()
        if not is_score_row(scores):
            raise NarrowgaugeError(
                f"The output has the shape {scores.shape}, and a classifier has a row of scores "
                "for each sample. Set model.output to such an output, or choose another task."
            )
        rows = scores.reshape(len(scores), -1).astype(np.float32)
        return to_keep(rows, outputs.rows, len(outputs.manifest.names))

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        answers = _answers(found, truth)
        reference_answers = _answers(reference, truth)
        paired = {AGREEMENT.name: answers == reference_answers}
        labels = truth.labels
        if labels is None:
            return Marks(paired=paired, classes=_recall_by_class(answers, reference_answers))
        places = KeptScores.of(found).ranks(labels + truth.label_offset)
        return Marks(
            figures={
                TOP1.name: percent((places == 0).mean()),
                TOP5.name: percent((places < 5).mean()),
            },
            paired={**paired, TOP1.name: places == 0},
            classes=_recall_by_class(answers, labels),
        )

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        expected, scores = map(KeptScores.of, (reference, found))
        require_same_widths([expected.width], [scores.width], found.runtime)
        is_same = scores.answers()[: len(expected)] == expected.answers()
        return {
            AGREEMENT.name: percent(is_same.mean()),
            KL.name: float(f"{expected.kl_to(scores):.4g}"),
            **({} if expected.is_whole and scores.is_whole else {DISTANCE_IS_ESTIMATE: True}),
        }

    def error(self, reference: Predictions, found: Predictions) -> float:
        return KeptScores.of(reference).kl_to(KeptScores.of(found))

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if truth.labels is None:
            return []
        scores = KeptScores.of(reference.predictions)
        if truth.manifest.classes_guessed:
            require_a_folder_per_class(
                len(truth.manifest.classes), scores.width, truth.label_offset
            )
        return label_warnings(scores, truth.labels, truth.label_offset)

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if truth.labels is None:
            return None
        return chance_fault(KeptScores.of(reference.predictions), truth.labels, truth.label_offset)

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        was = _answers(before.predictions, truth).tolist()
        now = _answers(after.predictions, truth).tolist()
        changed = _changed_samples(was, now, truth, subject)
        if truth.labels is None:
            note = f"{subject} changed {len(changed)} answers."
            classes_note = "With no labels, a sample's class is FP32's answer."
        else:
            figures = after.summary
            note = f"{subject} lost {figures['lost']} right answers and gained {figures['gained']}."
            if others := len(changed) - figures["lost"] - figures["gained"]:
                note += f" In {others} more, one wrong answer became another."
            classes_note = ""
        return Changes(
            note=note,
            samples=changed,
            confusion=_added_confusion(was, now, truth),
            classes_note=classes_note,
        )


@dataclass(frozen=True)
class ScoresOrEmbedding(Classification):
    """An unlabelled row that gives no sign of what it is. It gets the figures of both."""

    metrics = (*Classification.metrics, replace(COSINE, pairing=None, stands_for_accuracy=False))
    name = "classification or embedding"

    def explain(self, outputs: BatchOutputs) -> str:
        return f"classification, for now. {_QUESTION}"

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        figures = super().distance(reference, found)
        similar = cosines(*KeptScores.of(reference).vectors_beside(KeptScores.of(found)))
        return {**figures, COSINE.name: round(float(similar.mean()), 6)}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        return [_QUESTION]
