"""The sections of the configuration, and the keys that each has whichever file is chosen."""

from dataclasses import dataclass, field

from narrowgauge.common.bounded import Count, Index
from narrowgauge.common.model_input import Fill
from narrowgauge.evaluation.checks import Limits
from narrowgauge.quantize.options import Int8Options
from narrowgauge.tasks.settings import (
    DepthSettings,
    DetectionSettings,
    FlowSettings,
    RestorationSettings,
    SegmentationSettings,
    TextSettings,
)


@dataclass(frozen=True)
class DatasetKeys:
    skip_unreadable: bool = False
    default_preprocess: str | None = None


@dataclass(frozen=True)
class ModelKeys:
    output: str | None = None
    label_offset: int = 0
    default_preprocess: str | None = None
    inputs: dict[str, Fill] = field(default_factory=dict)
    min_size: Count | tuple[Count, Count] | None = None
    max_size: Count | tuple[Count, Count] | None = None
    keep_batch: bool = False


@dataclass(frozen=True)
class CalibrationKeys(Int8Options):
    samples: Count = 512
    seed: Index = 0


@dataclass(frozen=True)
class DecodeKeys:
    samples_per_file: Count | None = None
    workers: Count | None = None
    evaluation_as_bytes: bool | None = None


@dataclass(frozen=True)
class ReportKeys:
    ranking_samples: Index = 16
    thumbnails: Index = 24
    recipe_samples: Index = 128


@dataclass(frozen=True)
class NoKeys:
    pass


SHARED_KEYS: dict[str, type] = {
    "dataset": DatasetKeys,
    "model": ModelKeys,
    "preprocess": NoKeys,
    "calibration": CalibrationKeys,
    "backend": NoKeys,
    "device": NoKeys,
    "task": NoKeys,
    "decode": DecodeKeys,
    "detection": DetectionSettings,
    "segmentation": SegmentationSettings,
    "restoration": RestorationSettings,
    "depth": DepthSettings,
    "flow": FlowSettings,
    "text": TextSettings,
    "compare": Limits,
    "report": ReportKeys,
}
# The sections that have a folder in conf/, and the base class of each one's `_target_`.
GROUPS = {
    "dataset": "Dataset",
    "model": "ModelSource",
    "preprocess": "Recipe",
    "calibration": "Calibration",
    "backend": "Backend",
    "device": "Device",
    "task": "Task",
}
