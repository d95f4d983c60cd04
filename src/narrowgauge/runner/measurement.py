"""The record of one graph on one device."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Sequence

from .files import digest, with_checksum
from .machine import Machine, ModelFile
from .parting import Parting
from .timing import Timing

FORMAT_VERSION = 1
AS_MADE = "as_made"
FP32_SCALES = "fp32_scales"
TENSORRT_8_5 = "tensorrt_8_5"
# The forms of a graph, from the newest TensorRT's on, as the tables call them.
VARIANTS = {
    AS_MADE: "as made",
    FP32_SCALES: "FP32 scales",
    TENSORRT_8_5: "FP32 scales, for TensorRT 8.5",
}


def variants_to_try(library: str, version: tuple[int, ...], *, has_fp16_scales: bool) -> list[str]:
    if library == "tensorrt" and version < (10,):
        return [TENSORRT_8_5 if version < (8, 6) else FP32_SCALES]
    # Some releases fail on FP16 scales, as 10.16 does on an Orin.
    return [AS_MADE, FP32_SCALES] if has_fp16_scales else [AS_MADE]


@dataclass(frozen=True)
class EngineRecord:
    sha256: str
    size: int
    precisions: dict[str, str] = field(default_factory=dict)  # what each node really got
    dla_core: int | None = None

    @classmethod
    def of(cls, file: ModelFile, precisions: dict[str, str]) -> EngineRecord:
        return cls(digest(file.path), file.path.stat().st_size, precisions, file.dla_core)


@dataclass(frozen=True)
class Accuracy:
    """Where a model's answers for the evaluation samples are, and what they hold for."""

    samples: str  # a hash of the evaluation set
    decoding: str  # a hash of the task's settings
    file: str  # relative to the record
    sha256: str


@dataclass(frozen=True)
class Measurement:
    precision: str  # or the file's name, for an engine of the user's own
    graph: str  # the SHA-256 of the project's graph; for such an engine, of the FP32 one
    machine: Machine
    build_settings: dict[str, Any] | None  # `None` for such an engine
    variant: str = AS_MADE
    engine: EngineRecord | None = None
    accuracy: Accuracy | None = None
    timing: Timing | None = None
    failed_check: str | None = None  # why check.py failed it
    from_graph: dict[str, Any] = field(default_factory=dict)  # the engine's distance from it
    parting: Parting | None = None  # if that is more than rounding explains


def sealed(measurements: Sequence[Measurement], **more: Any) -> dict[str, Any]:
    """The JSON of measurements that were timed together."""
    listed = list(map(asdict, measurements))
    return with_checksum({"format_version": FORMAT_VERSION, **more, "measurements": listed})
