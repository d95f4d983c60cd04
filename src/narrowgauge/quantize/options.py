"""The settings of the quantised graphs that hold for every calibration method."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge

from narrowgauge.common.bounded import Percentage
from narrowgauge.common.limits import refuse_fractions
from narrowgauge.quantize.number_formats import NumberFormat


@dataclass(frozen=True)
class Int8Options:
    exclude: tuple[str, ...] = ()
    exclude_types: tuple[Literal["Conv", "ConvTranspose", "Gemm", "MatMul"], ...] = ()
    float_type: Literal["fp32", "fp16"] = "fp16"
    extra_nodes: bool = False
    ignore_cost: bool = False  # whether to quantise parts that cost more than in FP16
    attention: bool | None = None  # whether its two products are quantised; by default, in FP8
    least_agreement: Percentage | None = None
    largest_drop: Percentage | None = None
    largest_output_error: Annotated[float, Ge(0)] | None = None

    def __post_init__(self) -> None:
        refuse_fractions("calibration", least_agreement=self.least_agreement)

    def wants_attention_in(self, number_format: NumberFormat) -> bool:
        return number_format.is_floating if self.attention is None else self.attention

    @property
    def has_budget(self) -> bool:
        limits = (self.least_agreement, self.largest_drop, self.largest_output_error)
        return any(limit is not None for limit in limits)
