"""An engine as Ultralytics' `YOLO()` loads it: of one fixed shape, and after its metadata."""

import json
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graph_facts import literal, set_size_profile
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.tasks.detection import BoxDetection

_INPUT_NAME = "images"
_TASKS = {"detection": "detect", "instance_segmentation": "segment", "pose": "pose"}


@dataclass(frozen=True)
class UltralyticsEngine:
    inputs: ModelInputs
    task: Task  # suited to the outputs
    outputs: BatchOutputs

    @property
    def _task_name(self) -> str | None:
        """Older exports do not say. YOLOv5's have a stride and names too, but other columns."""
        is_theirs = isinstance(self.task, BoxDetection) and self.task.detection.layout == "yolov8"
        ours = _TASKS.get(self.task.name) if is_theirs else None
        return self.outputs.metadata.get("task", ours)

    @property
    def is_possible(self) -> bool:
        """Whether the model is one of their exports."""
        has_metadata = {"stride", "names"} <= self.outputs.metadata.keys()
        has_one_input = list(self.outputs.inputs) == [_INPUT_NAME]  # the name that they look up
        is_fixed = not self.outputs.facts.data_sized
        return bool(has_metadata and has_one_input and is_fixed and self._task_name)

    def graph(self, model: ir.Model) -> ir.Model:
        """Given any dynamic size, `YOLO()` feeds rectangles that the engine would refuse."""
        model = model.clone()
        assert self.inputs.image is not None
        (image,) = model.graph.inputs
        image.shape = ir.Shape([fixed_batch(model.graph) or 1, *self.inputs.image.shape])
        set_size_profile(model, {})
        return model

    def header(self, model: ir.Model, dla_core: int | None) -> bytes:
        """What comes before the plan of that graph: a length, and JSON."""
        image = self.inputs.image
        assert image is not None
        batch = fixed_batch(model.graph)
        arguments = literal(model.metadata_props, "args")
        arguments = arguments if isinstance(arguments, dict) else {}
        metadata = {
            **model.metadata_props,
            "task": self._task_name,
            "batch": batch,
            "channels": image.channels,
            "imgsz": [image.height, image.width],
            "args": {"nms": bool(arguments.get("nms")), "dynamic": False, "batch": batch},
            **({} if dla_core is None else {"dla": dla_core}),
        }
        text = json.dumps(metadata).encode()
        return len(text).to_bytes(4, "little") + text
