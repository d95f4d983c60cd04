"""The limits that a user sets, and one figure held against one of them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge

from narrowgauge.common.bounded import Percentage
from narrowgauge.common.limits import refuse_fractions
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.intervals import MOST_SAMPLES

Verdict = Literal["pass", "inconclusive", "fail", "error"]


@dataclass(frozen=True)
class Limits:
    least_share: Percentage | None = 99.0
    largest_drop: Percentage | None = None
    least_agreement: Percentage | None = None
    least_int8_share: Percentage | None = None
    least_fp8_share: Percentage | None = None
    largest_output_error: Annotated[float, Ge(0)] | None = None
    largest_slowdown: Annotated[float, Ge(0)] | None = None
    # `init` chooses "measured". The default is what projects from before that rule had.
    inconclusive: Literal["pass", "fail", "measured"] = "pass"
    allow_other_runtime: bool = False

    def __post_init__(self) -> None:
        refuse_fractions(
            "compare",
            least_share=self.least_share,
            least_agreement=self.least_agreement,
            least_int8_share=self.least_int8_share,
            least_fp8_share=self.least_fp8_share,
        )

    @property
    def limits_drops(self) -> bool:
        return self.least_share is not None or self.largest_drop is not None

    def allowed_drop(self, reference: float) -> float | None:
        allowed = [] if self.largest_drop is None else [self.largest_drop]
        if self.least_share is not None:
            allowed.append(round(reference * (1 - self.least_share / 100), 4))
        return min(allowed, default=None)


@dataclass(frozen=True)
class Check:
    precision: str
    against: str
    measure: str
    value: float
    low: float
    high: float
    bound: Literal["at most", "at least"]
    limit: float
    verdict: Verdict
    lost: int | None
    gained: int | None
    samples: int
    samples_needed: int | None
    runtime: str
    style: str = ".2f"  # how its figures are printed
    unit: str = ""  # what follows a figure in a sentence

    @property
    def is_within_limit(self) -> bool:
        """Whether the figure itself is, whatever its interval."""
        return self.value <= self.limit if self.bound == "at most" else self.value >= self.limit

    @property
    def allowance_used(self) -> float:
        """How much of the way to its limit the figure has gone. Past 1, it is beyond."""
        used, allowed = self.value, self.limit
        if self.bound == "at least":  # a percentage, which starts from 100
            used, allowed = 100 - used, 100 - allowed
        return used / max(allowed, 1e-9)

    def sentence(self) -> str:
        # More digits, where rounding would make a figure look as if it were on its limit.
        looks_equal = f"{self.value:{self.style}}" == f"{self.limit:{self.style}}"
        style = ".6g" if looks_equal and self.value != self.limit else self.style
        against = self.against.upper() if self.against == REFERENCE else self.against
        interval = f" (95% interval {self.low:{style}} to {self.high:{style}})"
        return (
            f"{self.precision.upper()}'s {self.measure} against {against} is "
            f"{self.value:{style}}{self.unit}{interval if self.low != self.high else ''}, and the "
            f"limit is {self.bound} {self.limit:{style}}{self.unit}"
        )

    def doubt(self) -> str:
        needed = f"Even {MOST_SAMPLES:,} would not, since the figure is so near its limit."
        if self.samples_needed:
            needed = f"About {self.samples_needed:,} like them would."
        return (
            f"{self.precision} {self.measure} against {self.against}: {self.samples:,} samples "
            f"cannot decide. {needed}"
        )
