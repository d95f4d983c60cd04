"""The limits of an accuracy budget: what each needs of the samples, and how it is told."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import stdev

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.intervals import MeanDrop
from narrowgauge.evaluation.metric import AGREEMENT, Metric, judged_metrics
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.task import Scored, Task
from narrowgauge.quantize.options import Int8Options

DROP = "drop"
_PARTS = 5
# The figure that each setting limits.
_FIGURES = {
    "least_agreement": AGREEMENT.name,
    "largest_drop": DROP,
    "largest_output_error": OUTPUT_ERROR.name,
}


@dataclass(frozen=True)
class Limit:
    setting: str
    value: float
    figure: str  # its key in a summary
    metric: Metric  # the figure's own, or the one that it is the drop of

    @property
    def is_drop(self) -> bool:
        return self.figure == self.metric.drop_name

    def excess(self, figure: float) -> float:
        """How far beyond the limit a figure is. Within it, that is 0 or less."""
        return self.value - figure if self.figure == AGREEMENT.name else figure - self.value

    @property
    def _allowed(self) -> float:
        return 100 - self.value if self.figure == AGREEMENT.name else self.value

    def allowance_used(self, figure: float) -> float:
        """How much of the way to the limit a figure has gone. Past 1, it is beyond."""
        return 1 + self.excess(figure) / max(self._allowed, 1e-9)

    def least_samples(self) -> int:
        """With fewer, one sample is more than the limit allows, and so chance would decide."""
        is_counted = self.metric.pairing == "flips" or (
            self.is_drop and self.metric.unit == "%" and not self.metric.is_gradual
        )
        allowed = self._allowed
        # A limit that allows nothing means the same on any number of samples.
        return math.ceil(round(100 / allowed, 6)) if is_counted and allowed else 1

    def phrase(self, figure: float, interval: tuple[float, float] | None = None) -> str:
        of_head = self.metric.head and f" of {self.metric.head}"
        title, style, unit = {
            AGREEMENT.name: ("agreement", ".2f", "%"),
            self.metric.drop_name: (f"the drop{of_head}", self.metric.style, ""),
            OUTPUT_ERROR.name: ("the output error", ".3g", ""),
        }[self.figure]
        ends = " to ".join(f"{end:{style}}" for end in interval or ())
        return f"{title} is {figure:{style}}{unit}" + (f" (95% interval {ends})" if ends else "")


def interval_from_parts(
    limit: Limit,
    figure: float,
    rows: Sequence[int],
    compared_on: Callable[[Sequence[int]], Comparison],
    session: Session,
) -> tuple[float, float]:
    """For a distance with no interval of its own, from its spread over parts of the samples."""
    parts = (compared_on(rows[start::_PARTS]) for start in range(min(_PARTS, len(rows))))
    figures = [
        part.task.distance(part.reference, part.predictions(session.run_all))[limit.figure]
        for part in parts
    ]
    low, high = MeanDrop(figure, len(figures), stdev(figures) if figures[1:] else figure).interval
    return max(low, 0), min(high, 100) if limit.metric.unit == "%" else high


def limits_of(options: Int8Options, task: Task, reference: Scored) -> list[Limit]:
    """The limits that are set, unless the task has no figure for one."""
    figures = reference.summary
    usable = " or ".join(f"calibration.{key}" for key in _FIGURES if _FIGURES[key] in figures)
    metrics = {each.name: each for each in task.metrics}
    judged = [m for m in judged_metrics(task.metrics, reference.marks.paired) if m.has_drop]
    limits = []
    for key, figure in _FIGURES.items():
        if (value := getattr(options, key)) is None:
            continue
        if figure == DROP and judged:
            limits += [Limit(f"calibration.{key}", value, m.drop_name, m) for m in judged]
        elif figure in figures:
            metric = metrics.get(figure, OUTPUT_ERROR)
            limits.append(Limit(f"calibration.{key}", value, figure, metric))
        elif figure == DROP and any(metric.has_drop for metric in task.metrics):
            raise NarrowgaugeError(
                "calibration.largest_drop needs labelled calibration samples. Label them, or "
                f"set {usable} instead."
            )
        else:
            raise NarrowgaugeError(
                f"The model's task is {task.name}, which has no {figure} for calibration.{key}. "
                f"Set {usable} instead, or set model.output and the task."
            )
    return limits
