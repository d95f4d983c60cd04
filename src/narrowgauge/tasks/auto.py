"""`task=auto`: the task that the model's metadata, the dataset and the outputs suggest."""

import re
from dataclasses import dataclass

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import PAIR
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.runner.readings.classes import as_planes
from narrowgauge.tasks.alphabets import METADATA_KEY
from narrowgauge.tasks.built_in import AnyTask
from narrowgauge.tasks.classification import (
    KL,
    SAME_ANSWER,
    TOP1,
    TOP5,
    Classification,
    ScoresOrEmbedding,
)
from narrowgauge.tasks.depth import Depth
from narrowgauge.tasks.detection import MAP, MAP50, BoxDetection
from narrowgauge.tasks.embedding import Embedding
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation, mask_planes
from narrowgauge.tasks.layouts.choice import likely_layout
from narrowgauge.tasks.layouts.head import Head
from narrowgauge.tasks.optical_flow import OpticalFlow
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.planes import picture_output, plane_layout
from narrowgauge.tasks.pose import Pose, one_class_keypoint_shape
from narrowgauge.tasks.restoration import Restoration
from narrowgauge.tasks.scores import is_score_row
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation
from narrowgauge.tasks.text_recognition import has_steps

_SCORE_WORDS = re.compile("logit|prob|score|class|softmax", re.IGNORECASE)
_SURE_EMBEDDING_WORDS = re.compile("embed|pooler", re.IGNORECASE)
_EMBEDDING_WORDS = re.compile("embed|pooler|feat|descriptor", re.IGNORECASE)
_ROUNDING = 0.01
# A task, and the reason for it.
Choice = tuple[Task, str]


def _for_row(outputs: BatchOutputs, name: str) -> Choice:
    output = outputs.by_name[name]
    rows = output.reshape(len(output), -1)
    if rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=_ROUNDING):
        return Classification(), "the output is a row of probabilities"
    # Logits of length 1 would hardly be an accident, so the test is a tight one.
    if np.allclose(np.linalg.norm(rows, axis=1), 1, atol=_ROUNDING / 5):
        return Embedding(), "the output is a vector of length 1"
    has_classes = outputs.labelling.kind == "classes"
    # A classifier's last layer may well have "features" in its name. Beside other outputs, and with
    # no classes, that is more likely an embedding.
    is_among_others = len(outputs.by_name) > 1 and not outputs.main_name
    words = _EMBEDDING_WORDS if is_among_others and not has_classes else _SURE_EMBEDDING_WORDS
    if words.search(name) and not _SCORE_WORDS.search(name):
        return Embedding(), f"the output is called {name!r}"
    if has_classes:
        return Classification(), "the output is one row, and the samples have classes"
    task = Classification() if _SCORE_WORDS.search(name) else ScoresOrEmbedding()
    return task, f"the output {name!r} is one row"


def _for_rows(outputs: BatchOutputs) -> Choice | None:
    """The task of a model that gives a row for each sample, perhaps among other outputs."""
    rows = [name for name, array in outputs.by_name.items() if is_score_row(array)]
    if outputs.main_name or len(outputs.by_name) == 1:
        is_row = is_score_row(outputs.main())
        return _for_row(outputs, outputs.main_name or rows[0]) if is_row else None
    if len(rows) == 1 and isinstance((choice := _for_row(outputs, rows[0]))[0], Embedding):
        return choice
    if rows and outputs.labelling.kind == "classes":
        return Classification(), "the samples have classes"  # which asks for model.output
    return None


def _has_colours(outputs: BatchOutputs) -> bool:
    """Whether the model takes a colour image, or a pair."""
    images = [each for each in outputs.inputs.values() if each.ndim == 4]
    return len(images) > 1 or any({3, PAIR} & set(each.shape[1::2]) for each in images)


def _has_objects(task: BoxDetection, outputs: BatchOutputs) -> bool:
    """Whether the outputs are clearly a detector's, when read as this task reads them."""
    try:
        layout = task.layout(outputs)
    except NarrowgaugeError:
        return False
    return task.detection.layout != "auto" or (layout.is_plausible() and layout.is_unmistakable())


@dataclass(frozen=True)
class AutoTask(AnyTask):
    # The columns that metrics/table.csv has for every task.
    metrics = (TOP1, TOP5, MAP, MAP50, SAME_ANSWER, KL, OUTPUT_ERROR)
    reads_any_layout = False

    def _by_metadata(self, outputs: BatchOutputs) -> Choice | None:
        named = outputs.metadata.get("task")
        tasks: dict[str | None, Task] = {
            "classify": Classification(),
            "detect": BoxDetection(self.detection),
            "segment": InstanceSegmentation(self.detection),
            "pose": Pose(self.detection),
            "semantic": SemanticSegmentation(self.segmentation),
            "depth": Depth(self.depth),
            "obb": self.named("oriented_detection"),
        }
        return (tasks[named], f"the model's metadata says {named}") if named in tasks else None

    def _by_alphabet(self, outputs: BatchOutputs) -> Choice | None:
        has_alphabet = self.text.alphabet or METADATA_KEY in outputs.metadata
        has_texts = outputs.labelling.kind == "text"
        if not ((has_alphabet or has_texts) and any(map(has_steps, outputs.by_name.values()))):
            return None
        reason = "the model has an alphabet" if has_alphabet else "the samples have texts"
        return self.named("text_recognition"), reason

    def _by_field(self, outputs: BatchOutputs) -> Choice | None:
        kind = outputs.labelling.kind
        if kind == "flow":
            return OpticalFlow(self.flow), "the targets are optical flow"
        if kind == "depth" and _has_colours(outputs):
            return Depth(self.depth), "the targets are depth"
        for task in (Depth(self.depth), OpticalFlow(self.flow)):
            if name := task.output_so_called(outputs):
                return task, f"the output is called {name!r}"
        return None

    def _by_targets(self, outputs: BatchOutputs) -> Choice | None:
        kind = outputs.labelling.kind
        masks = SemanticSegmentation(self.segmentation), "the targets are masks"
        if kind not in ("masks", "pictures", "depth", "flow"):
            return None
        if self.segmentation.palette:
            return masks
        if choice := self._by_field(outputs):
            return choice
        output = picture_output(outputs, "auto")
        planes = as_planes(output, plane_layout(output.shape, outputs.input_size)).shape[1]
        if outputs.labelling.may_be_masks and planes == 1:
            if not _has_colours(outputs):
                raise NarrowgaugeError(
                    "The targets are black and white with soft edges, so they may be masks or "
                    "pictures. Set task=semantic_segmentation or task=restoration."
                )
        elif kind != "masks" and planes in (1, 3):
            # A model that restores a grey picture takes a grey one.
            if planes == 1 and (kind == "depth" or _has_colours(outputs)):
                raise NarrowgaugeError(
                    "The model gives one number for each pixel, which may be a depth or a "
                    "picture's grey. Set task=depth or task=restoration."
                )
            return Restoration(self.restoration), "the targets are pictures"
        return masks

    def _by_objects(self, outputs: BatchOutputs) -> Choice | None:
        boxes = BoxDetection(self.detection)
        candidates = [boxes]
        if mask_planes(outputs):
            candidates.insert(0, InstanceSegmentation(self.detection))
        if self.detection.keypoint_shape:
            candidates.insert(0, Pose(self.detection))
        elif one_class_keypoint_shape(outputs):
            # Final rows have room for anything after their class, and candidates only for scores.
            layout = likely_layout(Head(outputs))
            is_final = layout is not None and not layout.classes
            candidates.insert(0 if is_final else len(candidates), Pose(self.detection))
        for task in candidates:
            if _has_objects(task, outputs):
                return task, "the outputs have that form"
        if self.detection.layout != "auto":
            return boxes, "detection.layout is set"
        if outputs.labelling.kind != "boxes":
            return None
        planes = mask_planes(outputs)
        has_a_mask_each = planes is not None and not planes.prototypes
        task = InstanceSegmentation(self.detection) if has_a_mask_each else boxes
        return task, "the samples have boxes"

    def _choice(self, outputs: BatchOutputs) -> Choice:
        choice = (
            self._by_metadata(outputs)
            or self._by_alphabet(outputs)
            or self._by_targets(outputs)
            or self._by_objects(outputs)
        )
        return choice or _for_rows(outputs) or (Outputs(), "nothing says what the outputs mean")

    def suited_to(self, outputs: BatchOutputs) -> Task:
        return self._choice(outputs)[0].suited_to(outputs)

    def explain(self, outputs: BatchOutputs) -> str:
        task, reason = self._choice(outputs)
        return f"since {reason}, auto chose {task.suited_to(outputs).explain(outputs)}"

    def that_made(self, predictions: Predictions) -> Task:
        unsure = ScoresOrEmbedding()
        return unsure if predictions.task == unsure.name else self.named(predictions.task)
