"""One precision's part of a run, as typed records of the rows that metrics/ stores."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from narrowgauge.runner.parting import Parting

GPU_RUNTIMES = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
_RUNTIMES = {**GPU_RUNTIMES, "onnxruntime": "ONNX Runtime"}
_Kind = TypeVar("_Kind", bound="_Row")


class _Row(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    run: str = ""
    precision: str

    @classmethod
    def within(cls: type[_Kind], row: Mapping[str, Any]) -> _Kind | None:
        """The record, if the row has all of it."""
        try:
            return cls.model_validate(row)
        except ValidationError:
            return None


class EngineTime(_Row):
    """One engine's measured time. The speed-up is over FP16, if that was timed beside it."""

    device: str = ""
    power_mode: str = ""
    timed_by: str = Field(validation_alias=AliasChoices("timed_by", "runtime"))
    timed_with: str = ""
    is_other_runtime: bool = False  # than the project's backend, for which it then says nothing
    batch: int
    latency_median_ms: float
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None

    @property
    def runtime(self) -> str:
        return _RUNTIMES.get(self.timed_by, self.timed_by)

    @property
    def source(self) -> str:
        return f"{self.runtime} on {self.device}" if self.device else self.runtime

    @property
    def beats_fp16(self) -> bool:
        return self.speedup_low is not None and self.speedup_low > 1

    def conditions(self) -> dict[str, object]:
        """What two times must share to be compared, as a sentence names it."""
        return {
            "device": self.device,
            "power mode": self.power_mode,
            "runtime": self.timed_by,
            "batch (backend.opt_batch)": self.batch,
            "way of timing": self.timed_with,
        }

    def speedup_text(self, interval_title: str = "") -> str:
        low, high = self.speedup_low, self.speedup_high
        if self.speedup is None or low is None or high is None:
            return ""
        interval = "" if low == high else f" ({interval_title}{low:.2f} to {high:.2f})"
        return f"{self.speedup:.2f}{interval}"


class EstimatedSpeed(_Row):
    """Lint's estimate for a quantised graph. The ratios are to FP16's."""

    tuned_for: str
    batch: int = Field(validation_alias="estimated_at_batch")
    estimated_relative_bytes: float
    estimated_relative_kernels: float
    estimated_bytes_moved: int
    estimated_faster: bool
    lint_findings: int


class Result(_Row):
    figures: dict[str, Any]  # the whole row, in which a task's metrics are by their own names
    runtime: str = ""  # that gave the outputs
    infinite: int = 0  # how many values are, where FP32's are not
    unread_errors: dict[str, float] = {}  # of each output that the task does not read
    distance_is_estimate: bool = False
    graph_bytes: int = 0
    engine_bytes: int = 0
    builder: str = ""
    tuned_for: str = ""
    nodes_off_dla: int | None = None
    parting: Parting | None = None  # of its engine from its graph
    time: EngineTime | None
    estimate: EstimatedSpeed | None

    @property
    def other_builder(self) -> str | None:
        """The runtime that built the engine, if the graph was tuned for the other one."""
        builder = self.builder.partition(" ")[0]
        return builder if {builder, self.tuned_for} == set(GPU_RUNTIMES) else None
