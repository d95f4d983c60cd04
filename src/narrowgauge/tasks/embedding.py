"""`task=embedding`: a vector for each sample, compared by its direction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, require_same_widths
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    ChangedSample,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
    furthest_samples,
    kind_of_change,
)
from narrowgauge.runner.readings.reading import Reading
from narrowgauge.runner.readings.vectors import VectorReading, cosines, directions, distance_at
from narrowgauge.tasks.label_checks import near_chance_bound
from narrowgauge.tasks.scores import is_score_row

RANK1 = Metric("rank1", "rank-1", pairing="flips")
COSINE = Metric(
    "cosine", "cosine", "", ".4f", needs_labels=False, pairing="mean", stands_for_accuracy=True
)
_ROWS_AT_ONCE = 1024


def _nearest_others(vectors: np.ndarray) -> np.ndarray:
    """For each sample, the row of the most similar other one."""
    units = directions(vectors).astype(np.float32)
    nearest = []
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        similarities = units[start : start + _ROWS_AT_ONCE] @ units.T
        np.fill_diagonal(similarities[:, start:], -np.inf)
        nearest.append(similarities.argmax(axis=1))
    return np.concatenate(nearest)


def _cosines_of(reference: Predictions, found: Predictions) -> np.ndarray:
    expected = reference.decoded["vectors"]
    vectors = found.decoded["vectors"][: len(expected)]
    require_same_widths([expected.shape[1]], [vectors.shape[1]], found.runtime)
    return cosines(expected, vectors)


def _vectors(outputs: BatchOutputs) -> np.ndarray:
    output = outputs.by_name[outputs.name_of_main(is_score_row)]
    if not is_score_row(output):
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()}, and an embedding is one vector for each "
            "sample. Set model.output to such an output, or choose task=outputs."
        )
    return output.reshape(len(output), -1).astype(np.float32)


@dataclass(frozen=True)
class Embedding(Task):
    metrics = (RANK1, COSINE, OUTPUT_ERROR)
    scored_by = "labels"
    reads_any_layout = False
    keeps_outputs = False

    def suited_to(self, outputs: BatchOutputs) -> Task:
        _vectors(outputs)
        return self

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(outputs.name_of_main(is_score_row))

    def reading(self, outputs: BatchOutputs) -> Reading:
        unordered, unread = sorted(outputs.facts.selected), self.unread_outputs(outputs)
        return VectorReading(unordered, unread, output=outputs.name_of_main(is_score_row))

    def decode(self, outputs: BatchOutputs) -> Arrays:
        return {"vectors": _vectors(outputs)}

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        paired = {COSINE.name: _cosines_of(reference, found)}
        if (labels := truth.labels) is None:
            return Marks(paired=paired)
        identities, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if counts.max() < 2:
            return Marks(paired=paired)
        right = labels[_nearest_others(found.decoded["vectors"])] == labels
        # The only picture of someone has nothing to find, but can still mislead the others.
        counted = np.ma.masked_where(counts[places] < 2, right)
        recalls = 100 * np.bincount(places, weights=right) / counts
        columns = {"class": identities, "recall": recalls, "samples": counts}
        return Marks(
            figures={RANK1.name: percent(counted.mean())},
            paired={**paired, RANK1.name: counted},
            classes={name: column[counts >= 2] for name, column in columns.items()},
        )

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        cosine = float(_cosines_of(reference, found).mean())
        error = distance_at(cosine)
        return {COSINE.name: round(cosine, 6), OUTPUT_ERROR.name: float(f"{error:.4g}")}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if truth.labels is not None and not reference.marks.figures:
            return ["No identity has two samples, so there is no rank-1, and the cosine is judged."]
        return []

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if truth.labels is None or not reference.marks.figures:
            return None
        counts = reference.marks.classes["samples"]
        chance = float(np.average(counts - 1, weights=counts) / (len(truth.labels) - 1))
        rank1 = reference.marks.figures[RANK1.name] / 100
        if rank1 > near_chance_bound(chance, counts.sum()):
            return None
        return (
            f"FP32 rank-1 is {rank1:.1%}, and chance is {chance:.1%}. Likely causes: the recipe, "
            "model.output, or labels that are not identities."
        )

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        similar = after.marks.paired[COSINE.name]
        if (labels := truth.labels) is None or not before.marks.figures:
            turned = 1 - similar.round(4)
            samples = furthest_samples(turned, lambda row: f"a cosine of {similar[row]:.4f}")
            return Changes(f"The vectors that {subject} turned furthest come first.", samples)
        was, now = (
            labels[_nearest_others(each.predictions.decoded["vectors"])] for each in (before, after)
        )
        samples = []
        for row in sorted(np.flatnonzero(was != now).tolist(), key=lambda row: similar[row]):
            kind = kind_of_change(labels[row], was[row], now[row])
            identities = {"truth": labels, "FP32": was, subject: now}.items()
            answers = {who: truth.class_name(each[row]) for who, each in identities}
            samples.append(ChangedSample(row, [(kind, f"a cosine of {similar[row]:.4f}")], answers))
        figures = after.summary
        return Changes(
            f"{subject} lost {figures['lost']} right matches and gained {figures['gained']}. An "
            "answer is the identity of the nearest other sample.",
            samples,
        )
