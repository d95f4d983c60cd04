"""A model as DeepStream's nvinfer runs it: its settings, and what its graph needs for that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import Feed
from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.common.model_input import ModelInput, ModelInputs, OtherInput
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment.box_rows import BoxRows, has_fixed_rows
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.runner.readings.detections import CONFIDENT_SCORE
from narrowgauge.tasks.box_layouts import DENSE
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.detection import BoxDetection

LABELS_NAME = "nvinfer_labels.txt"
PARSER = "DeepStream-Yolo/nvdsinfer_custom_impl_Yolo"
_IMAGE = "image_from_deepstream"
# The values of nvinfer's keys. FP8 has no mode, and none matters to an engine that is built.
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2, "fp8": 2}
_DETECTOR, _CLASSIFIER, _RAW_TENSORS = 0, 1, 100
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
    if image.dtype != "float32":
        yield f"it feeds floats, and the model takes {image.dtype}"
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
        return self.is_detector or self._std is not None or bool(self.inputs.others)

    def _filled(self, editor: Editor, image: ir.Value, other: OtherInput) -> ir.Value:
        """A further input as a constant. The image is taken to be of the input's own size."""
        size = (self._image.height, self._image.width)
        values = editor.constant("filled", other.filled(size, size))
        if not other.is_batched:
            return values
        integers = ir.DataType.INT64
        shape = editor.node("Shape", "image_shape", [image], integers)
        batch = editor.node(
            "Gather", "batch", [shape, editor.constant("first", np.array([0]))], integers
        )
        rest = editor.constant("filled_shape", np.array(other.shape_beside(size), np.int64))
        wanted = editor.node("Concat", "batch_shape", [batch, rest], integers, {"axis": 0})
        filled = editor.node("Expand", "batch_filled", [values, wanted], values.dtype)
        shape.shape = batch.shape = wanted.shape = filled.shape = None
        return filled

    def _with_one_input(self, editor: Editor) -> None:
        graph = editor.graph
        (image,) = (value for value in graph.inputs if value.name not in self.inputs.others)
        others = [value for value in graph.inputs if value is not image]
        fed = image
        if self._std is not None:
            fed = ir.val(editor.fresh(_IMAGE), image.dtype, image.shape)
        graph.inputs.clear()
        graph.inputs.append(fed)
        for value in others:
            other = self.inputs.others[name_of(value)]
            value.replace_all_uses_with(self._filled(editor, fed, other))
        if self._std is not None:
            normalised = editor.with_constants("Mul", "normalised", fed, 1 / self._std)
            image.replace_all_uses_with(normalised)
            normalised.name = image.name  # by which a cache knows it

    def graph(self, model: ir.Model) -> ir.Model:
        """The graph with nvinfer's one input, and for a detector its parser's one output."""
        editor = Editor(model.clone())
        self._with_one_input(editor)
        if isinstance(self.task, BoxDetection):
            rows = BoxRows(editor, self.outputs, self.task.extra_columns(self.outputs))
            rows.replace_outputs(self.task.detection.layout)
        editor.finish()
        return editor.model

    def feed(self, feed: Feed) -> Feed:
        """What nvinfer would give that graph, for a sample that the recipe made."""
        ((name, image),) = (each for each in feed.items() if each[0] not in self.inputs.others)
        return {name: image} if self._std is None else {_IMAGE: image * self._std}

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
        if not isinstance(self.task, BoxDetection):
            return {"property": keys | {"network-type": _RAW_TENSORS, "output-tensor-meta": 1}}
        detection = self.task.detection
        keys |= {
            "network-type": _DETECTOR,
            "num-detected-classes": classes,
            "cluster-mode": _BY_NMS if detection.layout in DENSE else _NOT_CLUSTERED,
            "parse-bbox-func-name": "NvDsInferParseYolo",
            "custom-lib-path": f"{PARSER}/libnvdsinfer_custom_impl_Yolo.so",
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


def app_settings() -> Groups:
    """deepstream-app on DeepStream's own sample video, with the result in a window."""
    video = "file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_1080p_h264.mp4"
    frame = {"width": 1920, "height": 1080}
    return {
        "application": {"enable-perf-measurement": 1, "perf-measurement-interval-sec": 5},
        "source0": {"enable": 1, "type": 3, "uri": video, "num-sources": 1},
        "streammux": {"batch-size": 1, "batched-push-timeout": 40000, **frame},
        "primary-gie": {"enable": 1, "gie-unique-id": 1, "config-file": "nvinfer.txt"},
        "osd": {"enable": 1, "border-width": 3, "text-size": 15},
        "sink0": {"enable": 1, "type": 2, "sync": 0},
    }
