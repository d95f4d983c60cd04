"""What a task provides: how a kind of model is decoded, scored, compared and shown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.intervals import resampling_weights
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.outcomes import identify
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, output_errors, squared_error
from narrowgauge.evaluation.predictions import Predictions

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class BatchOutputs:
    """What a model gave for one batch of samples."""

    by_name: Arrays
    main_name: str | None  # the setting model.output
    manifest: Manifest
    rows: range  # where the batch's samples are in the manifest

    def main(self) -> np.ndarray:
        """The output that model.output names, or the only one."""
        name = self.main_name
        if name is None and len(self.by_name) == 1:
            (name,) = self.by_name
        if name is None or name not in self.by_name:
            raise NarrowgaugeError(
                f"model.output is {name or 'not set'}. Set it to the output that holds the "
                f"scores, one of: {', '.join(self.by_name)}."
            )
        return self.by_name[name]


@dataclass(frozen=True)
class Truth:
    """The right answers for a set of samples, as far as the set has them."""

    manifest: Manifest
    label_offset: int = 0  # the output index of label 0

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.manifest.labels is None else np.array(self.manifest.labels)

    @cached_property
    def identity(self) -> tuple[str, np.ndarray]:
        """A hash of the samples and their labels, and the order in which runs pair them."""
        return identify(self.manifest)

    def resamples(self) -> np.ndarray:
        """How often each sample counts in each resample. The first row is the set itself."""
        return resampling_weights(self.identity[1])

    def class_name(self, label: int) -> str:
        names = self.manifest.classes
        return names[label] if 0 <= label < len(names) else f"class {label}"


@dataclass(frozen=True)
class Marks:
    """What one model's predictions earn."""

    figures: Mapping[str, float] = field(default_factory=dict)  # the metrics that need labels
    # For each metric with a pairing: whether each sample is right, or the figure on each resample.
    paired: Arrays = field(default_factory=dict)
    classes: Arrays = field(default_factory=dict)  # columns for classes.csv, `class` among them
    found: np.ndarray | None = None  # whether each labelled thing was found, for lost and gained


@dataclass(frozen=True)
class Scored:
    """One model's predictions, their marks, and its row of the summary."""

    predictions: Predictions
    marks: Marks
    summary: dict[str, Any]


ChangeKind = Literal["lost", "gained", "changed"]
BoxRole = Literal["truth", "before", "after"]


@dataclass
class ChangedSample:
    """A sample on which a precision and FP32 differ."""

    row: int
    captions: list[tuple[ChangeKind, str]]  # the first one's kind is the sample's
    # As left, top, width and height, in the pixels of the model's input.
    boxes: list[tuple[BoxRole, Sequence[float]]] = field(default_factory=list)


@dataclass(frozen=True)
class Changes:
    """A task's part of the page: what a precision changed."""

    note: str
    samples: Sequence[ChangedSample]
    # A class, what it is taken for, and how often by FP32 and by the other precision.
    confusion: Sequence[tuple[str, str, int, int]] = ()
    classes_note: str = ""


class Task:
    """A kind of model. Subclasses are dataclasses whose fields are their settings.

    This base knows nothing of what the outputs mean, and only compares them with FP32's.
    """

    # The first that a run has paired outcomes of is the one that it is judged by.
    metrics: ClassVar[tuple[Metric, ...]] = (OUTPUT_ERROR,)
    class_metric: ClassVar[Metric] = Metric("recall", "recall")  # the column that the page shows
    keeps_outputs: ClassVar[bool] = True  # whether `distance` needs the raw outputs

    @property
    def name(self) -> str:
        """How stored predictions name the task."""
        return type(self).__name__.lower()

    def suited_to(self, outputs: BatchOutputs) -> "Task":
        """The task that handles a model with these outputs. Only `auto` chooses another."""
        return self

    def that_made(self, predictions: Predictions) -> "Task":
        """The task that `suited_to` chose when these predictions were made."""
        return self

    def decode(self, outputs: BatchOutputs) -> Arrays:
        """The arrays to keep of one batch. All batches' are joined along the first axis."""
        return {}

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        """Score one model's predictions. `reference` is FP32's, and may be the same object."""
        return Marks()

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        """The metrics that need no labels, over the samples that the reference has."""
        return output_errors(reference, found)

    def error(self, reference: Arrays, outputs: Arrays) -> float:
        """One figure for how far raw outputs are from FP32's, which quantising keeps low."""
        return sum(squared_error(expected, outputs[name]) for name, expected in reference.items())

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        """Warnings that FP32's figures measure a mistake in the set-up. It may also refuse."""
        return []

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes | None:
        """What the page shows of the samples that `subject`, such as INT8, changed."""
        return None

    def label_count(self, shape: Sequence[int]) -> int | None:
        """How many labels an output of this shape needs. `None` leaves it to the dataset."""
        return math.prod(shape[1:])

    def deployment_obstacles(self) -> list[str]:
        """Why DeepStream's nvinfer cannot read this kind of output by itself."""
        return []
