"""The tasks that can be named, and the settings that any of them may need."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from narrowgauge.common.setting_types import Split
from narrowgauge.data.labels.target_rules import TargetRules
from narrowgauge.evaluation.task import Task
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.depth import Depth
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.embedding import Embedding
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation
from narrowgauge.tasks.optical_flow import OpticalFlow
from narrowgauge.tasks.oriented_detection import OrientedDetection
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.pose import Pose
from narrowgauge.tasks.restoration import Restoration
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation
from narrowgauge.tasks.settings import (
    DepthSettings,
    DetectionSettings,
    FlowSettings,
    RestorationSettings,
    SegmentationSettings,
    TextSettings,
)
from narrowgauge.tasks.text_recognition import TextRecognition

TASKS: dict[str, Any] = {
    "classification": Classification,
    "depth": Depth,
    "detection": BoxDetection,
    "embedding": Embedding,
    "instance_segmentation": InstanceSegmentation,
    "optical_flow": OpticalFlow,
    "oriented_detection": OrientedDetection,
    "outputs": Outputs,
    "pose": Pose,
    "restoration": Restoration,
    "semantic_segmentation": SemanticSegmentation,
    "text_recognition": TextRecognition,
}


@dataclass(frozen=True)
class AnyTask(Task):
    """A task that hands its work to others, and so has the settings of all."""

    detection: DetectionSettings = field(default_factory=DetectionSettings)
    segmentation: SegmentationSettings = field(default_factory=SegmentationSettings)
    restoration: RestorationSettings = field(default_factory=RestorationSettings)
    depth: DepthSettings = field(default_factory=DepthSettings)
    flow: FlowSettings = field(default_factory=FlowSettings)
    text: TextSettings = field(default_factory=TextSettings)

    def named(self, name: str) -> Task:
        sections = {each.name: getattr(self, each.name) for each in fields(TASKS[name])}
        task: Task = TASKS[name](**sections)
        return task

    def local_files(self) -> Iterable[Path]:
        return TextRecognition(self.text).local_files()

    def target_rules(self, split: Split) -> TargetRules:
        return SemanticSegmentation(self.segmentation).target_rules(split)
