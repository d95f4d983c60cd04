"""The figures of any task's predictions, against the labels and against a reference."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.intervals import Flips
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.outcomes import Outcomes, paired_drop
from narrowgauge.evaluation.output_errors import (
    INFINITE,
    UNREAD_ERRORS,
    new_infinities,
    unread_errors,
)
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import Marks, Scored, Task, Truth


def drops_between(
    metrics: Sequence[Metric], reference: Marks, marks: Marks, samples: int
) -> dict[str, Any]:
    """Each paired metric's drop from the reference with its interval, and what flipped."""
    drops: dict[str, Any] = {}
    flips = None
    for metric in metrics:
        key = metric.drop_name
        if not metric.has_drop or metric.name not in marks.paired or key in drops:
            continue
        before = np.ma.compressed(reference.paired[metric.name])
        after = np.ma.compressed(marks.paired[metric.name])
        drop = paired_drop(metric, before, after, samples)
        # The reference differs from itself by exactly nothing, on any samples.
        low, high = (0.0, 0.0) if marks is reference else drop.interval
        drops |= {key: drop.value, f"{key}_low": low, f"{key}_high": high}
        if flips is None and isinstance(drop, Flips) and not metric.head:
            flips = drop
    if reference.found is not None and marks.found is not None:
        flips = Flips.between(reference.found, marks.found)
    if flips is not None:
        drops |= {"lost": flips.lost, "gained": flips.gained}
    return drops


class Scorer:
    """Scores predictions for one set of samples, each against the same reference."""

    def __init__(self, task: Task, reference: Predictions, truth: Truth) -> None:
        self.task = task.that_made(reference)
        self.truth = truth = replace(truth, with_outlines=self.task.scores_outlines)
        self._reference = reference
        self._reference_marks = self.task.mark(reference, reference, truth)

    def warnings(self) -> list[str]:
        """What the task finds wrong with the reference's figures."""
        return self.task.check(self._scored_reference, self.truth)

    def faults(self) -> list[str]:
        """Why no drop from the reference would mean anything."""
        return list(filter(None, [self.task.near_chance(self._scored_reference, self.truth)]))

    def unmeasured(self, found: Predictions | None = None) -> list[str]:
        """The model's outputs that no figure covers. A device may have sent fewer than FP32 has."""
        kept = (found or self._reference).outputs
        return [name for name in self._reference.unread if name not in kept]

    @cached_property
    def _scored_reference(self) -> Scored:
        return self._scored(self._reference, self._reference_marks)

    def score(self, found: Predictions) -> Scored:
        reference = self._reference
        if found is reference:
            return self._scored_reference
        if found.task != reference.task:
            raise NarrowgaugeError(
                f"{found.runtime} gives outputs for the task {found.task}, and the reference for "
                f"{reference.task}. Score a model against its own float model."
            )
        return self._scored(found)

    def _scored(self, found: Predictions, marks: Marks | None = None) -> Scored:
        # The distance comes first, since it refuses the outputs of another model.
        distance = self.task.distance(self._reference, found)
        marks = marks or self.task.mark(found, self._reference, self.truth)
        samples = len(self.truth.manifest.names)
        summary = {
            **marks.figures,
            **drops_between(self.task.metrics, self._reference_marks, marks, samples),
            **distance,
            "samples": samples,
        }
        if infinite := sum(new_infinities(self._reference, found).values()):
            summary[INFINITE] = infinite
        if unread := unread_errors(self._reference, found):
            summary[UNREAD_ERRORS] = unread
        return Scored(found, marks, summary)

    def outcomes(self, scored: Scored) -> Outcomes:
        """What a later run needs to be paired with this one, whatever its samples' order."""
        _, order = self.truth.identity
        arrays = {}
        for metric in self.task.metrics:
            values = scored.marks.paired.get(metric.name)
            if values is not None:
                values = np.ma.compressed(
                    values if metric.pairing == "resampled" else values[order]
                )
                arrays[metric.name] = values.astype(
                    bool if metric.pairing == "flips" else np.float32
                )
        return Outcomes(len(order), scored.predictions.content_hash(), arrays)
