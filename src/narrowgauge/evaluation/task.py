"""What a task provides: how a kind of model is decoded, scored, compared and shown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graph_facts import GraphFacts, class_names
from narrowgauge.common.model_input import guess_layout, shape_text
from narrowgauge.common.setting_types import Split
from narrowgauge.data.dataset import Labelling
from narrowgauge.data.labels.target_rules import TargetRules
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.intervals import resampling_weights
from narrowgauge.evaluation.metric import Metric, judged_metric
from narrowgauge.evaluation.outcomes import identify
from narrowgauge.evaluation.output_errors import (
    OUTPUT_ERROR,
    output_errors,
)
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.runner.readings.raw import RawReading
from narrowgauge.runner.readings.reading import Reading

Arrays = Mapping[str, np.ndarray]
NOT_LABELLED = Labelling("nothing")


@dataclass(frozen=True)
class BatchOutputs:
    """What a model gave for one batch of samples."""

    by_name: Arrays
    main_name: str | None  # the setting model.output
    manifest: Manifest
    rows: range  # where the batch's samples are in the manifest
    inputs: Arrays = field(default_factory=dict)
    facts: GraphFacts = field(default_factory=GraphFacts)
    labelling: Labelling = NOT_LABELLED  # of the evaluation set, whichever set this batch is from
    decoded: Arrays = field(default_factory=dict)  # by a device, which then sent little else

    @property
    def metadata(self) -> Mapping[str, str]:
        """What the exporter wrote into the ONNX file."""
        return self.facts.metadata

    @property
    def class_names(self) -> list[str]:
        """The model's own, if its metadata has them."""
        return class_names(self.metadata)

    @property
    def input_size(self) -> tuple[int, int]:
        """The width and height of the model's image input, or 1 and 1 if it has none."""
        further = self.manifest.further_images.keys() | self.manifest.other_inputs.keys()
        for name, array in self.inputs.items():
            if array.ndim == 4 and name not in further:
                is_chw = guess_layout(array.shape[1:]) == "chw"
                height, width = array.shape[2:] if is_chw else array.shape[1:3]
                return width, height
        return 1, 1

    def frame(self, row: int) -> Sequence[float]:
        """The left, top, width and height of a sample's whole image, in the model's input."""
        return self.manifest.frames[row] if self.manifest.frames else (0, 0, *self.input_size)

    def image_size(self, row: int) -> tuple[int, int]:
        """The width and height of a sample's image before the recipe."""
        width, height = self.manifest.sizes[row] if self.manifest.sizes else self.input_size
        return width, height

    def shapes_text(self) -> str:
        shapes = (f"{name} ({shape_text(each.shape[1:])})" for name, each in self.by_name.items())
        return ", ".join(shapes)

    def names_besides(self, *read: str | None) -> list[str]:
        return [name for name in self.by_name if name not in read]

    def main(self) -> np.ndarray:
        """The output that model.output names, or the only one."""
        return self.by_name[self.name_of_main()]

    def name_of_main(self, fits: Callable[[np.ndarray], bool] | None = None) -> str:
        """The output that model.output names, or else the only one, or the only one that fits."""
        fitting = [name for name, output in self.by_name.items() if fits and fits(output)]
        name = self.main_name or (fitting[0] if len(fitting) == 1 else None)
        if name is None and len(self.by_name) == 1:
            (name,) = self.by_name
        if name is None or name not in self.by_name:
            raise NarrowgaugeError(
                f"model.output is {name or 'not set'}. Set it to the output that holds the "
                f"scores, one of: {', '.join(self.by_name)}."
            )
        return name


@dataclass(frozen=True)
class Truth:
    """The right answers for a set of samples, as far as the set has them."""

    manifest: Manifest
    label_offset: int = 0  # the output index of label 0
    with_outlines: bool = False  # whether the objects' masks and keypoints are among the answers

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.manifest.labels is None else np.array(self.manifest.labels)

    @property
    def texts(self) -> list[str] | None:
        """The labels of a list that has `dataset.labels=text`."""
        return self.manifest.texts

    @cached_property
    def identity(self) -> tuple[str, np.ndarray]:
        """A hash of the samples and their labels, and the order in which runs pair them."""
        return identify(self.manifest, with_outlines=self.with_outlines)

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
    # For each metric with a pairing: a value for each sample, or the figure on each resample.
    # Samples that do not count are masked, as NumPy's masked arrays do.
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
    answers: dict[str, str] = field(default_factory=dict)  # the truth's, FP32's and the other's
    # In fractions of the image: left, top, width and height, and x and y.
    boxes: list[tuple[BoxRole, Sequence[float]]] = field(default_factory=list)
    points: list[tuple[BoxRole, Sequence[float]]] = field(default_factory=list)
    corners: list[Sequence[float]] = field(default_factory=list)  # of each box, if they are rotated
    box_labels: dict[int, str] = field(default_factory=dict)  # by place among the boxes
    # Makes further pictures, with their titles. It is called only for the samples that are shown.
    details: Callable[[], Sequence[tuple[str, np.ndarray]]] | None = None
    key: list[tuple[str, tuple[int, int, int]]] = field(default_factory=list)  # masks' RGB colours


@dataclass(frozen=True)
class Changes:
    """A task's part of the page: what a precision changed."""

    note: str
    samples: Sequence[ChangedSample]
    # A class, what it is taken for, and how often by FP32 and by the other precision.
    confusion: Sequence[tuple[str, str, int, int]] = ()
    classes_note: str = ""


def furthest_samples(distances: np.ndarray, caption: Callable[[int], str]) -> list[ChangedSample]:
    """The samples that changed at all, those at the greatest distance first."""
    rows = (row for row in np.argsort(-distances, kind="stable").tolist() if distances[row] > 0)
    return [ChangedSample(row, [("changed", caption(row))]) for row in rows]


def kind_of_change(right: int, was: int, now: int) -> ChangeKind:
    return "lost" if was == right else "gained" if now == right else "changed"


class Task:
    """A kind of model. Subclasses are dataclasses whose fields are their settings.

    This base knows nothing of what the outputs mean, and only compares them with FP32's.
    """

    # The first that a run has paired outcomes of is the one that it is judged by.
    metrics: ClassVar[tuple[Metric, ...]] = (OUTPUT_ERROR,)
    class_metric: ClassVar[Metric] = Metric("recall", "recall")  # the column that the page shows
    scores_outlines: ClassVar[bool] = False  # whether it scores objects' masks or keypoints
    # Whether it can read an output that has the batch on a later axis, one sample at a time.
    reads_any_layout: ClassVar[bool] = True
    integers_are_ids: ClassVar[bool] = True  # if not, they are amounts, as a picture's bytes are
    scored_by: ClassVar[str | None] = None  # the manifest's field that has its labels

    @property
    def keeps_outputs(self) -> bool:
        """Whether `distance` needs the raw outputs."""
        return True

    @property
    def name(self) -> str:
        """How stored predictions name the task."""
        return type(self).__name__.lower()

    def local_files(self) -> Iterable[Path]:
        """The user's files that it reads."""
        return ()

    def target_rules(self, split: Split) -> TargetRules:
        """How the split's targets are to be read as they are decoded."""
        return TargetRules()

    def suited_to(self, outputs: BatchOutputs) -> "Task":
        """The task with all that it left open settled for such outputs. It may refuse them.

        It is first called on import, with noise for inputs.
        """
        return self

    def explain(self, outputs: BatchOutputs) -> str:
        """A phrase for the user on how such outputs are read."""
        return self.name

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        """Refuse a dataset that cannot score such outputs, by what `outputs.labelling` says."""

    def that_made(self, predictions: Predictions) -> "Task":
        """The task that `suited_to` chose when these predictions were made."""
        return self

    def reading(self, outputs: BatchOutputs) -> Reading:
        """What a device does with such outputs. It is asked of a task that `suited_to` gave."""
        return RawReading(sorted(outputs.facts.selected), integers_are_ids=self.integers_are_ids)

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        """The outputs that the task's own figures may not cover. Their raw error is judged."""
        return outputs.names_besides(outputs.main_name) if len(outputs.by_name) > 1 else []

    def decode(self, outputs: BatchOutputs) -> Arrays:
        """The arrays to keep of one batch. All batches' are joined along the first axis."""
        return {}

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        """Score one model's predictions. `reference` is FP32's, and may be the same object."""
        return Marks()

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        """The metrics that need no labels, over the samples that the reference has."""
        return output_errors(reference, found)

    def error(self, reference: Predictions, found: Predictions) -> float:
        """One figure for how far predictions are from FP32's, which quantising keeps low."""
        return float(self.distance(reference, found)[OUTPUT_ERROR.name])

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        """Warnings that FP32's figures measure a mistake in the set-up. It may also refuse."""
        return []

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        """If FP32 does little better than guessing, so that no drop can show: the likely cause."""
        metric = judged_metric(self.metrics, reference.marks.paired)
        if metric and metric.higher_is_better and reference.marks.figures.get(metric.name) == 0:
            return f"FP32 {metric.title} is 0. Likely causes: the recipe, or the labels."
        return None

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes | None:
        """What the page shows of the samples that `subject`, such as INT8, changed."""
        # Imported late, since that module builds on this one.
        from narrowgauge.evaluation.plain_changes import plain_changes

        return plain_changes(self.metrics, before, after, truth, subject)

    def truth_of_classes(self, truth: Truth) -> Truth:
        """The one that names the classes in its marks."""
        return truth

    def label_count(self, shape: Sequence[int]) -> int | None:
        """How many labels an output of this shape needs. `None` leaves it to the dataset."""
        return None
