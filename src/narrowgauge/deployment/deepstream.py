"""A model as DeepStream's nvinfer runs it: its settings, and what its graph needs for that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import Feed
from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment import parsers
from narrowgauge.deployment.box_rows import BoxRows, has_fixed_rows
from narrowgauge.deployment.nvinfer_edges import SCALED_IMAGE, give_fp32, take_one_image
from narrowgauge.deployment.outline_rows import MASK_SIDE, MOST_MASKS, OutlineRows
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation, mask_planes
from narrowgauge.tasks.pose import Pose

LABELS_NAME = "nvinfer_labels.txt"
# The values of nvinfer's keys. FP8 has no mode, and none matters to an engine that is built.
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2, "fp8": 2}
_DETECTOR, _CLASSIFIER, _WITH_MASKS, _RAW_TENSORS = 0, 1, 3, 100
_BY_NMS, _NOT_CLUSTERED = 2, 4
_NEAREST, _BILINEAR, _CUBIC = 0, 1, 2
_FILTERS = {"nearest": _NEAREST, "pillow_bicubic": _CUBIC, "stb": _CUBIC}
_ON_THE_GPU = 1  # a Jetson otherwise scales on its VIC, where filter 2 is another
Groups = Mapping[str, Mapping[str, object]]


def key_file(groups: Groups) -> str:
    return "\n".join(
        f"[{group}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
        for group, keys in groups.items()
    )


def _recipe_obstacles(recipe: Recipe, image: ModelInput) -> Iterator[str]:
    if recipe.resize == "centre_crop":
        yield "it cannot crop the centre of an image; measure with preprocess.resize=stretch"
    if recipe.resize == "fit_height":
        yield "it cannot scale an image to a height and pad its width"
    if image.size_range:
        yield "it feeds one size, and the model's size may vary"
    if image.channels not in (1, 3):
        yield f"it feeds 1 or 3 channels, and the model takes {image.channels}"
    if type(recipe) is not Recipe:
        yield "the recipe is a class of your own"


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
        if not isinstance(self.task, BoxDetection):
            return None
        is_one_table = len(self.task.layout(self.outputs).outputs) == 1
        if is_one_table and self.task.extra_columns(self.outputs):
            if isinstance(self.task, InstanceSegmentation):
                return parsers.MASKS
            if isinstance(self.task, Pose):
                return parsers.KEYPOINTS
        return parsers.BOXES

    def losses(self) -> list[str]:
        """What the model gives, and a user of these settings would not see."""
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
        found = list(_recipe_obstacles(self.recipe, self._image))
        fills = [each.fill for each in self.inputs.others.values()]
        if len(self.inputs.images) > 1 or "dataset" in fills:
            found.append("it feeds one image, and the model takes more of each sample")
        if self.is_detector and not has_fixed_rows(self.outputs):
            found.append(
                "its box parser reads a fixed number of boxes; export the model without NMS"
            )
        return found

    def differences(self) -> list[str]:
        """How what nvinfer does differs from what was measured."""
        found = ["It scales with a filter of its own, so its pixels differ a little."]
        if self._recipe.resize == "letterbox" and self._recipe.pad:
            found.append(
                f"It pads the letterbox with 0, and the recipe with {self._recipe.pad}. To "
                "calibrate and measure as it does, set preprocess.pad=0."
            )
        if self.is_detector:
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
        return self.is_detector or self._std is not None or bool(self.inputs.others) or not is_fp32

    def _give_objects(self, editor: Editor, task: BoxDetection) -> None:
        outputs = self.outputs
        own = {name_of(value): value for value in editor.graph.outputs}
        extras = task.extra_columns(outputs)
        BoxRows(editor, outputs, extras).replace_outputs(task.detection.layout)
        if self.parser == parsers.BOXES:
            return
        layout = task.layout(outputs)
        table = own[layout.boxes]
        rows = OutlineRows(editor, table, layout.is_transposed, extras, outputs.input_size)
        if isinstance(task, Pose):
            rows.as_keypoints(task.keypoint_shape(outputs)[1])
        elif planes := mask_planes(outputs):
            shape = outputs.by_name[planes.name].shape
            cells = shape[1:3] if planes.is_channels_last else shape[2:]
            nms_iou = task.detection.nms_iou if layout.is_dense else None
            rows.as_masks(own[planes.name], planes.is_channels_last, cells, nms_iou)

    def graph(self, model: ir.Model) -> ir.Model:
        """The graph with nvinfer's one input, and for a detector its parser's outputs."""
        editor = Editor(model.clone())
        take_one_image(editor, self.inputs, self._std)
        if isinstance(self.task, BoxDetection):
            self._give_objects(editor, self.task)
        give_fp32(editor)
        editor.finish()
        return editor.model

    def feed(self, feed: Feed) -> Feed:
        """What nvinfer would give that graph, for a sample that the recipe made."""
        ((name, image),) = (each for each in feed.items() if each[0] not in self.inputs.others)
        return {name: image} if self._std is None else {SCALED_IMAGE: image * self._std}

    def _preprocessing(self) -> dict[str, object]:
        """nvinfer computes `factor * (x - offsets)`."""
        recipe = self._recipe
        image = self._image
        offsets = np.broadcast_to(recipe.mean, image.channels) * recipe.scale
        std = np.ravel(recipe.std)[0] if self._std is None else 1
        is_bgr = recipe.channels == "bgr"
        is_boxed = recipe.resize == "letterbox"
        return {
            "infer-dims": f"{image.channels};{image.height};{image.width}",
            "network-input-order": int(image.layout == "hwc"),
            "model-color-format": 2 if image.channels == 1 else int(is_bgr),
            "net-scale-factor": f"{1 / (recipe.scale * std):.10g}",
            "offsets": ";".join(f"{each:.10g}" for each in offsets[:: -1 if is_bgr else 1]),
            "maintain-aspect-ratio": int(is_boxed),
            "symmetric-padding": int(is_boxed),
            "scaling-filter": _FILTERS.get(recipe.interpolation, _BILINEAR),
            "scaling-compute-hw": _ON_THE_GPU,
        }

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
            **self._preprocessing(),
        }
        if dla_core is not None:
            keys |= {"enable-dla": 1, "use-dla-core": dla_core}
        if self.is_classifier:
            return {"property": keys | {"network-type": _CLASSIFIER}}
        if not isinstance(self.task, BoxDetection) or not self.parser:
            return {"property": keys | {"network-type": _RAW_TENSORS, "output-tensor-meta": 1}}
        detection = self.task.detection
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


def app_settings(batch: int, *, draws_masks: bool) -> Groups:
    """deepstream-app on a batch of copies of DeepStream's sample video, shown in a window."""
    video = "file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_1080p_h264.mp4"
    frame = {"width": 1920, "height": 1080}
    side = math.ceil(math.sqrt(batch))
    return {
        "application": {"enable-perf-measurement": 1, "perf-measurement-interval-sec": 5},
        "source0": {"enable": 1, "type": 3, "uri": video, "num-sources": batch},
        "streammux": {"batch-size": batch, "batched-push-timeout": 40000, **frame},
        "primary-gie": {"enable": 1, "gie-unique-id": 1, "config-file": "nvinfer.txt"},
        "tiled-display": {"enable": 1, "rows": side, "columns": side, **frame},
        "osd": {"enable": 1, "border-width": 3, "text-size": 15, "display-mask": int(draws_masks)},
        "sink0": {"enable": 1, "type": 2, "sync": 0},
    }
