"""The limits that a user sets, and one figure held against one of them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt

from narrowgauge.common.bounded import Percentage
from narrowgauge.common.limits import refuse_fractions
from narrowgauge.common.precisions import PRECISIONS, QUANTIZED
from narrowgauge.evaluation.intervals import MOST_SAMPLES
from narrowgauge.evaluation.metric import Metric

Verdict = Literal["pass", "inconclusive", "fail", "error"]
SPEEDUP = "speed-up"


@dataclass(frozen=True)
class Limits:
    least_share: Percentage | None = 99.0
    largest_drop: Percentage | None = None
    least_agreement: Percentage | None = None
    least_int8_share: Percentage | None = None
    least_fp8_share: Percentage | None = None
    largest_output_error: Annotated[float, Ge(0)] | None = None
    least_speedup: Annotated[float, Gt(0)] | None = None
    largest_slowdown: Annotated[float, Ge(0)] | None = None
    inconclusive: Literal["pass", "fail", "measured"] = "measured"
    allow_other_runtime: bool = False

    def __post_init__(self) -> None:
        keys = ("least_share", "least_agreement", *(f"least_{name}_share" for name in QUANTIZED))
        refuse_fractions("compare", **{key: getattr(self, key) for key in keys})

    @property
    def limits_drops(self) -> bool:
        return self.least_share is not None or self.largest_drop is not None

    def allowed_by_share(self, reference: float) -> float | None:
        if self.least_share is None:
            return None
        return round(abs(reference) * (1 - self.least_share / 100), 8)

    def allowed_drop(self, reference: float) -> float | None:
        limits = (self.largest_drop, self.allowed_by_share(reference))
        return min((each for each in limits if each is not None), default=None)


def sign_of_loss(metric: Metric) -> int:
    """What turns a drop, which is positive when the metric gets worse, into its own change."""
    return -1 if metric.higher_is_better else 1


def unit_of_change(metric: Metric) -> str:
    return " points" if metric.unit == "%" else f" {metric.unit}".rstrip()


def rounds_to_zero(value: float, style: str) -> bool:
    return not f"{value:{style}}".strip("-+0.")


@dataclass(frozen=True)
class Change:
    """A metric's two figures, which say in its own direction what a drop means."""

    metric: Metric
    before: float
    after: float

    def text(self, against: str, drop: float, low: float, high: float, style: str) -> str:
        def gap(loss: float, unit: str = "") -> str:
            return f"{abs(loss):{style}}{unit} {'better' if loss < 0 else 'worse'}"

        if rounds_to_zero(drop, style):
            moved = f"is {self.after:{style}}, as in {against}"
        else:
            moved = (
                f"{'rises' if drop * sign_of_loss(self.metric) > 0 else 'falls'} from "
                f"{self.before:{style}} in {against} to {self.after:{style}}, which is "
                f"{gap(drop, unit_of_change(self.metric))}"
            )
        interval = f" (95% interval {gap(low)} to {gap(high)})" if low != high else ""
        return f"{self.metric.title} {moved}{interval}"


@dataclass(frozen=True)
class Check:
    precision: str
    against: str
    measure: str
    value: float  # of a change: how much worse the metric is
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
    change: Change | None = None

    @property
    def is_within_limit(self) -> bool:
        """Whether the figure itself is, whatever its interval."""
        return self.value <= self.limit if self.bound == "at most" else self.value >= self.limit

    @property
    def allowance_used(self) -> float:
        """How much of the way to its limit the figure has gone. Past 1, it is beyond."""
        used, allowed = self.value, self.limit
        if self.measure == SPEEDUP:
            used, allowed = allowed, used
        elif self.bound == "at least":  # a percentage, which starts from 100
            used, allowed = 100 - used, 100 - allowed
        return used / max(allowed, 1e-9)

    @property
    def telling_style(self) -> str:
        """More digits, where rounding would put the figure on its limit, or the limit on zero."""
        looks_equal = f"{self.value:{self.style}}" == f"{self.limit:{self.style}}"
        hides_limit = self.limit != 0 and rounds_to_zero(self.limit, self.style)
        return ".6g" if hides_limit or (looks_equal and self.value != self.limit) else self.style

    @property
    def _other_side(self) -> str:
        return self.against.upper() if self.against in PRECISIONS else self.against

    def sentence(self) -> str:
        style = self.telling_style
        subject = f"{self.precision.upper()}'s"
        limit = f"{self.limit:{style}}{self.unit}"
        if self.change:
            moved = self.change.text(self._other_side, self.value, self.low, self.high, style)
            return f"{subject} {moved}, and the limit is {limit} worse"
        interval = f" (95% interval {self.low:{style}} to {self.high:{style}})"
        return (
            f"{subject} {self.measure} against {self._other_side} is {self.value:{style}}"
            f"{self.unit}{interval if self.low != self.high else ''}, and the limit is "
            f"{self.bound} {limit}"
        )

    def doubt(self) -> str:
        title = self.change.metric.title if self.change else self.measure
        subject = f"{self.precision.upper()}'s {title} against {self._other_side}"
        if self.measure == SPEEDUP:
            return f"{subject}: the times vary too much to decide. Time them on an idle device."
        needed = f"Even {MOST_SAMPLES:,} would not, since the figure is so near its limit."
        if self.samples_needed:
            needed = f"About {self.samples_needed:,} like them would."
        return f"{subject}: {self.samples:,} samples cannot decide. {needed}"
