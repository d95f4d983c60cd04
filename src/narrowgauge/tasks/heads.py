"""`task=heads`: the settings that give each of a model's heads a task and its labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pydantic import ConfigDict

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import SPLITS, Location, Split
from narrowgauge.data.labels.target_rules import HeadLabels, TargetReading, TargetRules
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.tasks.built_in import TASKS, AnyTask
from narrowgauge.tasks.head_tasks import HeadTask, HeadTasks
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation
from narrowgauge.tasks.settings import SegmentationSettings


@dataclass(frozen=True)
class HeadSettings:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")

    task: str
    output: str | tuple[str, ...] | None = None  # by default, the one with the head's name
    # Its own labels, in place of the dataset's: a folder of targets, or a list.
    calibration: Location | None = None
    evaluation: Location | None = None
    segmentation: SegmentationSettings | None = None  # in place of that section


@dataclass(frozen=True, kw_only=True)
class Heads(AnyTask):
    heads: dict[str, HeadSettings]

    def __post_init__(self) -> None:
        if not self.heads:
            raise NarrowgaugeError(
                "task.heads is empty. Give each head a task, as in task.heads.OUTPUT.task=depth."
            )
        for name, head in self.heads.items():
            if head.task not in TASKS:
                raise NarrowgaugeError(
                    f"task.heads.{name}.task is {head.task!r}. Set it to one of: "
                    f"{', '.join(TASKS)}."
                )
            if self._task_of(head).scored_by in (None, "boxes") and _has_own_labels(head):
                raise NarrowgaugeError(
                    f"task.heads.{name} has labels of its own, which {head.task} cannot take. "
                    "Remove them. Boxes come from the dataset."
                )

    def _task_of(self, head: HeadSettings) -> Task:
        task = self.named(head.task)
        if head.segmentation and isinstance(task, SemanticSegmentation):
            return SemanticSegmentation(head.segmentation)
        return task

    @cached_property
    def _tasks(self) -> HeadTasks:
        """Each kind of the dataset's labels goes to the first head that needs it."""
        taken = set()
        parts = []
        for name, head in self.heads.items():
            task = self._task_of(head)
            outputs = (head.output,) if isinstance(head.output, str) else head.output or (name,)
            takes = None if _has_own_labels(head) or task.scored_by in taken else task.scored_by
            taken.add(takes)
            parts.append(HeadTask(name, task, outputs, takes))
        return HeadTasks(tuple(parts))

    @property
    def metrics(self) -> tuple[Metric, ...]:  # type: ignore[override]
        return self._tasks.metrics

    def target_rules(self, split: Split) -> TargetRules:
        of_dataset = TargetReading()
        labels = {}
        for part in self._tasks.parts:
            reading = part.task.target_rules(split).reading
            if part.takes == "targets":
                of_dataset = reading
            if location := getattr(self.heads[part.name], split):
                key = f"task.heads.{part.name}.{split}"
                labels[part.name] = HeadLabels(key, location, str(part.task.scored_by), reading)
        return TargetRules(of_dataset, labels)

    def suited_to(self, outputs: BatchOutputs) -> Task:
        return self._tasks.suited_to(outputs)

    def explain(self, outputs: BatchOutputs) -> str:
        return self._tasks.explain(outputs)

    def that_made(self, predictions: Predictions) -> Task:
        return self._tasks


def _has_own_labels(head: HeadSettings) -> bool:
    return any(getattr(head, split) for split in SPLITS)
