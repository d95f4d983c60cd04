"""Several tasks as one. Each sees only its own head's outputs, labels and predictions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, TypeVar

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.gate import LARGEST_UNREAD_ERROR
from narrowgauge.evaluation.metric import AGREEMENT, DISTANCE_IS_ESTIMATE, Metric, judged_metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import drops_between
from narrowgauge.evaluation.task import (
    NOT_LABELLED,
    Arrays,
    BatchOutputs,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
)
from narrowgauge.runner.readings.heads import HeadsReading, marked, own_part
from narrowgauge.tasks.classification import KL

T = TypeVar("T")
# The manifest's field for each kind of labelling. The other kinds are targets.
_FIELDS = {"classes": "labels", "boxes": "boxes", "text": "texts"}


@dataclass(frozen=True)
class HeadTask:
    name: str
    task: Task
    outputs: tuple[str, ...]
    takes: str | None  # the kind of the dataset's labels that is this head's

    def key(self, name: str) -> str:
        """Of one of its figures, in the summary."""
        return f"{self.name}_{name}"

    def keyed(self, figures: Mapping[str, T]) -> dict[str, T]:
        return {self.key(name): figure for name, figure in figures.items()}

    @property
    def metrics(self) -> list[Metric]:
        return [
            each.of_head(self.name) for each in dict.fromkeys([*self.task.metrics, OUTPUT_ERROR])
        ]

    def own_outputs(self, outputs: BatchOutputs) -> BatchOutputs:
        for name in (name for name in self.outputs if name not in outputs.by_name):
            raise NarrowgaugeError(
                f"The model has no output {name!r}. Set task.heads.{self.name}.output to one or "
                f"more of: {', '.join(outputs.by_name)}."
            )
        is_labelled = _FIELDS.get(outputs.labelling.kind, "targets") == self.takes
        return replace(
            outputs,
            by_name={name: outputs.by_name[name] for name in self.outputs},
            main_name=None,
            manifest=outputs.manifest.of_head(self.name, self.takes),
            labelling=outputs.labelling if is_labelled else NOT_LABELLED,
        )

    def own_predictions(self, found: Predictions) -> Predictions:
        return replace(
            found,
            task=self.task.name,
            decoded=own_part(self.name, found.decoded),
            outputs={name: rows for name, rows in found.outputs.items() if name in self.outputs},
            unread=(),
        )

    def own_truth(self, truth: Truth) -> Truth:
        manifest = truth.manifest.of_head(self.name, self.takes)
        offset = truth.label_offset if self.takes else 0
        return Truth(manifest, offset, self.task.scores_outlines)

    def own_scores(self, run: Scored) -> Scored:
        assert isinstance(run.marks, _MarksOfHeads)
        prefix = self.key("")
        summary = {
            k.removeprefix(prefix): v for k, v in run.summary.items() if k.startswith(prefix)
        }
        return Scored(self.own_predictions(run.predictions), run.marks.heads[self.name], summary)

    def on_one_scale(self, error: float) -> float:
        """KL grows with the square of the noise, and every other task's error with the noise."""
        return math.sqrt(error) if KL in self.task.metrics else error


@dataclass(frozen=True)
class _MarksOfHeads(Marks):
    heads: Mapping[str, Marks] = field(default_factory=dict)


@dataclass(frozen=True)
class HeadTasks(Task):
    parts: tuple[HeadTask, ...]

    name = "heads"

    @property
    def metrics(self) -> tuple[Metric, ...]:  # type: ignore[override]
        """Accuracy comes first, since the first that is paired is a run's main metric."""
        own = sorted((m for part in self.parts for m in part.metrics), key=lambda m: not m.has_drop)
        has_answers = any(metric.name == f"{metric.head}_{AGREEMENT.name}" for metric in own)
        return (*own, *[AGREEMENT] * has_answers, OUTPUT_ERROR)

    @property
    def class_metric(self) -> Metric:  # type: ignore[override]
        return self.parts[0].task.class_metric

    @property
    def scores_outlines(self) -> bool:  # type: ignore[override]
        return any(part.task.scores_outlines for part in self.parts)

    @property
    def keeps_outputs(self) -> bool:
        return any(part.task.keeps_outputs for part in self.parts)

    def suited_to(self, outputs: BatchOutputs) -> Task:
        parts = []
        for part in self.parts:
            try:
                parts.append(replace(part, task=part.task.suited_to(part.own_outputs(outputs))))
            except NarrowgaugeError as error:
                reason = str(error).replace("model.output", f"task.heads.{part.name}.output")
                raise NarrowgaugeError(f"The head {part.name}: {reason}") from error
        return HeadTasks(tuple(parts))

    def explain(self, outputs: BatchOutputs) -> str:
        return "; ".join(
            f"for the head {part.name}, {part.task.explain(part.own_outputs(outputs))}"
            for part in self.parts
        )

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        for part in (part for part in self.parts if part.takes):
            part.task.require_labels_to_fit(part.own_outputs(outputs), label_offset)

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        read: set[str] = set()
        for part in self.parts:
            read |= set(part.outputs) - set(part.task.unread_outputs(part.own_outputs(outputs)))
        return outputs.names_besides(*read)

    def reading(self, outputs: BatchOutputs) -> HeadsReading:
        owned = {name for part in self.parts for name in part.outputs}
        return HeadsReading(
            sorted(outputs.facts.selected),
            outputs.names_besides(*owned, *outputs.facts.data_sized),
            readings={p.name: p.task.reading(p.own_outputs(outputs)).to_json() for p in self.parts},
            own_outputs={part.name: list(part.outputs) for part in self.parts},
        )

    def decode(self, outputs: BatchOutputs) -> Arrays:
        decoded: dict[str, np.ndarray] = {}
        for part in self.parts:
            decoded |= marked(part.name, part.task.decode(part.own_outputs(outputs)))
        return decoded

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        heads = {}
        figures: dict[str, float] = {}
        paired: dict[str, np.ndarray] = {}
        for part in self.parts:
            sides = (part.own_predictions(found), part.own_predictions(reference))
            heads[part.name] = marks = part.task.mark(*sides, part.own_truth(truth))
            figures |= part.keyed(marks.figures)
            paired |= part.keyed(marks.paired)
        return _MarksOfHeads(figures, paired, heads[self.parts[0].name].classes, heads=heads)

    def truth_of_classes(self, truth: Truth) -> Truth:
        return self.parts[0].own_truth(truth)

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        """Each head's, and for the whole model the worst head's."""
        figures: dict[str, Any] = {}
        errors, agreements = [], []
        for part in self.parts:
            own = part.task.distance(part.own_predictions(reference), part.own_predictions(found))
            if KL.name in own:
                own[OUTPUT_ERROR.name] = float(f"{part.on_one_scale(own[KL.name]):.4g}")
            if "outputs" in own:
                figures.setdefault("outputs", {}).update(own.pop("outputs"))
            if own.pop(DISTANCE_IS_ESTIMATE, False):
                figures[DISTANCE_IS_ESTIMATE] = True
            errors.append(own[OUTPUT_ERROR.name])
            agreements += [own[AGREEMENT.name]] if AGREEMENT.name in own else []
            figures |= part.keyed(own)
        if agreements:
            figures[AGREEMENT.name] = min(agreements)
        return {**figures, OUTPUT_ERROR.name: max(errors)}

    def error(self, reference: Predictions, found: Predictions) -> float:
        """Their root sum of squares, so that every head counts."""
        errors = []
        for part in self.parts:
            own = part.task.error(part.own_predictions(reference), part.own_predictions(found))
            errors.append(part.on_one_scale(own))
        return math.hypot(*errors)

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        warnings, unlabelled = [], []
        for part in self.parts:
            own = part.own_scores(reference)
            found = part.task.check(own, part.own_truth(truth))
            warnings += [f"The head {part.name}: {each}" for each in found]
            metric = judged_metric(part.task.metrics, own.marks.paired)
            if not (metric and metric.has_drop):
                unlabelled.append(part.name)
        if 0 < len(unlabelled) < len(self.parts):
            warnings.append(
                f"No labels score {', '.join(unlabelled)}, so only the output error is judged "
                f"there: against compare.largest_output_error, or else {LARGEST_UNREAD_ERROR}."
            )
        return warnings

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        for part in self.parts:
            if fault := part.task.near_chance(part.own_scores(reference), part.own_truth(truth)):
                return f"The head {part.name}: {fault}"
        return None

    def _changes_of(
        self, part: HeadTask, runs: list[Scored], truth: Truth, subject: str
    ) -> Changes:
        before, after = map(part.own_scores, runs)
        count = len(truth.manifest.names)
        after.summary.update(drops_between(part.task.metrics, before.marks, after.marks, count))
        changes = part.task.changes(before, after, part.own_truth(truth), subject)
        if not (changes and changes.samples):
            return Changes(f"{subject} changed no sample.", [])
        for sample in changes.samples:
            sample.answers = {"head": part.name, **sample.answers}
        return changes

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        """The heads take turns. The table of classes is the first one's."""
        own = {p.name: self._changes_of(p, [before, after], truth, subject) for p in self.parts}
        in_turns = chain.from_iterable(zip_longest(*(each.samples for each in own.values())))
        first = self.parts[0].name
        return Changes(
            " ".join(f"The head {name}: {each.note}" for name, each in own.items()),
            list(filter(None, in_turns)),
            own[first].confusion,
            f"These are the classes of the head {first}. {own[first].classes_note}",
        )
