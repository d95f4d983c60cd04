"""A model as DeepStream's nvinfer runs it: its settings, and what its graph needs for that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.feeds import Feed
from narrowgauge.common.graphs import Editor
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment import parsers
from narrowgauge.deployment.box_rows import has_fixed_rows
from narrowgauge.deployment.deepstream_keys import Groups, preprocessing, recipe_obstacles
from narrowgauge.deployment.nvinfer_edges import SCALED_IMAGE, give_fp32, take_one_image
from narrowgauge.deployment.outline_rows import MASK_SIDE, MOST_MASKS, OutlineRows
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE
from narrowgauge.runner.readings.reading import Reading
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation, mask_planes
from narrowgauge.tasks.oriented_detection import OrientedDetection
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.pose import Pose
from narrowgauge.tasks.settings import DetectionSettings

LABELS_NAME = "nvinfer_labels.txt"
# The values of nvinfer's keys. FP8 has no mode, and none matters to an engine that is built.
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2, "fp8": 2}
_DETECTOR, _CLASSIFIER, _WITH_MASKS, _RAW_TENSORS = 0, 1, 3, 100
_BY_NMS, _NOT_CLUSTERED = 2, 4


@dataclass(frozen=True)
class Nvinfer:
    recipe: Recipe | None  # `None` for tensors that came ready-made
    inputs: ModelInputs
    task: Task  # suited to the outputs
    outputs: BatchOutputs  # FP32's, for a sample

    @property
    def _image(self) -> ModelInput:
        assert self.inputs.image is not None
        return self.inputs.image

    @property
    def _recipe(self) -> Recipe:
        assert self.recipe is not None
        return self.recipe

    @property
    def is_detector(self) -> bool:
        return isinstance(self.task, BoxDetection)

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.task, Classification)

    @cached_property
    def parser(self) -> parsers.Parser | None:
        if not isinstance(self.task, BoxDetection) or isinstance(self.task, OrientedDetection):
            return None
        if self.task.extra_columns(self.outputs):
            if isinstance(self.task, InstanceSegmentation):
                return parsers.MASKS
            if isinstance(self.task, Pose):
                return parsers.KEYPOINTS
        return parsers.BOXES

    def losses(self) -> list[str]:
        """What the model gives, and a user of these settings would not see."""
        if isinstance(self.task, OrientedDetection):
            return [
                "No parser reads rotated boxes, so nvinfer attaches the model's raw outputs to "
                "each frame, for your own code to decode."
            ]
        if self.parser == parsers.BOXES and isinstance(self.task, InstanceSegmentation | Pose):
            return [
                "DeepStream gets only this model's boxes: no parser reads its masks or keypoints. "
                "Triton and Python get every output."
            ]
        if self.parser == parsers.KEYPOINTS:
            return [
                "deepstream-app draws only the boxes. Each object's `mask_params.data` has the x, "
                "y and visibility of its keypoints, in pixels of the model's input. Their parser "
                "gives every object the first class."
            ]
        return []

    def obstacles(self) -> list[str]:
        """Why nvinfer cannot run the model."""
        if self.recipe is None or self.inputs.image is None:
            return ["the dataset's tensors came ready-made, so their recipe is not known"]
        found = list(recipe_obstacles(self.recipe, self._image))
        fills = [each.fill for each in self.inputs.others.values()]
        if len(self.inputs.images) > 1 or "dataset" in fills:
            found.append("it feeds one image, and the model takes more of each sample")
        task = self.task
        if isinstance(task, BoxDetection) and not has_fixed_rows(task.layout(self.outputs)):
            found.append(
                "its box parser reads a fixed number of boxes; export the model without NMS"
            )
        return found

    def differences(self) -> list[str]:
        """How what nvinfer does differs from what was measured."""
        found = ["It scales with a filter of its own, so its pixels differ a little."]
        if self._recipe.resize in ("letterbox", "top_left") and self._recipe.pad:
            found.append(
                f"It pads the letterbox with 0, and the recipe with {self._recipe.pad}. To "
                "calibrate and measure as it does, set preprocess.pad=0."
            )
        if self.parser:
            found.append(
                f"A box keeps only its best class, and needs a score of {CONFIDENT_SCORE}."
            )
        if self.parser == parsers.MASKS:
            found.append(
                f"A frame has at most {MOST_MASKS} objects, each with a mask of {MASK_SIDE} by "
                f"{MASK_SIDE} that is stretched over its box."
            )
        if self.parser == parsers.KEYPOINTS:
            found.append("The parser does its own NMS, at an IoU of 0.45.")
        if self.is_classifier:
            found.append("Its classifier-threshold takes the model's scores for probabilities.")
        return found

    @cached_property
    def _std(self) -> np.ndarray | None:
        """The recipe's std, shaped for the input, if nvinfer's one factor cannot stand for it."""
        std = np.ravel(self._recipe.std).astype(np.float32)
        if not np.ptp(std):
            return None
        std = std[::-1] if self._recipe.channels == "bgr" else std
        return std.reshape(-1, 1, 1) if self._image.layout == "chw" else std

    @property
    def needs_own_graph(self) -> bool:
        arrays = self.outputs.by_name.values()
        is_fp32 = self._image.dtype == "float32" and all(a.dtype != np.float16 for a in arrays)
        return bool(self.parser or self._std is not None or self.inputs.others or not is_fp32)

    def _give_objects(self, editor: Editor, task: BoxDetection) -> None:
        rows = OutlineRows(editor, task.layout(self.outputs))
        if isinstance(task, Pose):
            rows.as_keypoints(*task.keypoint_shape(self.outputs))
        elif self.parser == parsers.MASKS and (planes := mask_planes(self.outputs)):
            rows.as_masks(planes, task.reading(self.outputs).nms_iou)
        else:
            rows.as_boxes()

    def graph(self, model: ir.Model) -> ir.Model:
        """The graph with nvinfer's one input, and for a detector its parser's outputs."""
        editor = Editor(model.clone())
        take_one_image(editor, self.inputs, self._std)
        if self.parser and isinstance(self.task, BoxDetection):
            self._give_objects(editor, self.task)
        give_fp32(editor)
        editor.finish()
        return editor.model

    def feed(self, feed: Feed) -> Feed:
        """What nvinfer would give that graph, for a sample that the recipe made."""
        ((name, image),) = (each for each in feed.items() if each[0] not in self.inputs.others)
        return {name: image} if self._std is None else {SCALED_IMAGE: image * self._std}

    def reading(self, graph: ir.Model) -> Reading:
        """How `check.py` judges an engine of that graph."""
        session = Session(graph)
        feed = self.feed(self.outputs.inputs)
        outputs = replace(self.outputs, by_name=session.run(feed), inputs=feed, facts=session.facts)
        if self.parser is None:
            return self.task.reading(outputs)
        outputs = replace(outputs, main_name=None)
        if self.parser == parsers.KEYPOINTS:
            return Outputs().reading(outputs)
        layout = "end_to_end" if self.parser == parsers.BOXES else "labels_boxes_scores"
        return BoxDetection(DetectionSettings(layout)).reading(outputs)

    def settings(
        self, engine: str, precision: str, batch: int, classes: int, dla_core: int | None
    ) -> Groups:
        # With no onnx-file, nvinfer cannot quietly build an engine by other settings than ours.
        keys: dict[str, object] = {
            "gie-unique-id": 1,
            "model-engine-file": f"{engine}.engine",
            "labelfile-path": LABELS_NAME,
            "batch-size": batch,
            "network-mode": _NETWORK_MODES[precision],
            **preprocessing(self._recipe, self._image, divides_by_std=self._std is None),
        }
        if dla_core is not None:
            keys |= {"enable-dla": 1, "use-dla-core": dla_core}
        if self.is_classifier:
            return {"property": keys | {"network-type": _CLASSIFIER}}
        if not isinstance(self.task, BoxDetection) or not self.parser:
            return {"property": keys | {"network-type": _RAW_TENSORS, "output-tensor-meta": 1}}
        detection = self.task.reading(self.outputs)
        keys |= {"num-detected-classes": classes, "custom-lib-path": self.parser.library_path}
        if self.parser == parsers.BOXES:
            keys |= {
                "network-type": _DETECTOR,
                "cluster-mode": _BY_NMS
                if self.task.layout(self.outputs).is_dense
                else _NOT_CLUSTERED,
                "parse-bbox-func-name": self.parser.function,
            }
        else:
            keys |= {
                "network-type": _WITH_MASKS,
                "cluster-mode": _NOT_CLUSTERED,
                "parse-bbox-instance-mask-func-name": self.parser.function,
                "output-instance-mask": 1,
                "segmentation-threshold": 0.5,
            }
        by_class = {
            "pre-cluster-threshold": CONFIDENT_SCORE,
            "nms-iou-threshold": detection.nms_iou,
            "topk": detection.most_per_class or -1,  # which is no limit
        }
        return {"property": keys, "class-attrs-all": by_class}

    def labels_text(self, labels: Sequence[str]) -> str:
        """A detector has a line for each class. A classifier has one line, with `;` between."""
        separator = "\n" if self.is_detector else ";"
        return separator.join(label.replace(";", ",") for label in labels) + "\n"
