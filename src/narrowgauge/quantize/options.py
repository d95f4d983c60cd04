"""The settings of the INT8 graph that hold for every calibration method."""

from dataclasses import dataclass
from typing import Literal

from narrowgauge.common.bounded import Percentage


@dataclass(frozen=True)
class Int8Options:
    exclude: tuple[str, ...] = ()
    exclude_types: tuple[Literal["Conv", "ConvTranspose", "Gemm", "MatMul"], ...] = ()
    float_type: Literal["fp32", "fp16"] = "fp16"
    extra_nodes: bool = False
    least_agreement: Percentage | None = None
    largest_drop: Percentage | None = None

    @property
    def has_budget(self) -> bool:
        return self.least_agreement is not None or self.largest_drop is not None
