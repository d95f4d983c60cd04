"""The record of one graph on one device."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Mapping, Sequence

from .files import json_hash
from .machine import Machine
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


def variants_to_try(machine: Machine, *, is_quantised: bool) -> list[str]:
    if machine.library == "tensorrt" and machine.version < (10,):
        return [TENSORRT_8_5 if machine.version < (8, 6) else FP32_SCALES]
    # Some releases fail on FP16 scales, as 10.16 does on an Orin.
    return [AS_MADE, FP32_SCALES] if is_quantised else [AS_MADE]


@dataclass(frozen=True)
class EngineRecord:
    sha256: str
    size: int
    precisions: dict[str, str] = field(default_factory=dict)  # what each node really got
    dla_core: int | None = None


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


def sealed(measurements: Sequence[Measurement], **more: Any) -> dict[str, Any]:
    """The JSON of measurements that were timed together, with a checksum that shows any edit."""
    content = {**more, "measurements": list(map(asdict, measurements))}
    return {"format_version": FORMAT_VERSION, "checksum": json_hash(content), **content}


def is_sealed(stored: Mapping[str, Any]) -> bool:
    content = {key: stored[key] for key in stored if key not in ("format_version", "checksum")}
    return bool(stored.get("checksum") == json_hash(content))
