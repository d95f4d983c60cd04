"""The description of a metric, from which the gate, the ranking and the tables treat it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Metric:
    name: str  # its key in metrics/summary.json
    title: str  # how a sentence names it
    unit: str = "%"
    style: str = ".2f"  # how its value is printed
    higher_is_better: bool = True
    needs_labels: bool = True  # if not, it is a distance from FP32
    # How two runs are compared on the same samples: by which samples are right in each ("flips"),
    # by each sample's own figure ("mean"), or by the figure on the same resamples ("resampled").
    pairing: Literal["flips", "mean", "resampled"] | None = None
    drop_name: str = "drop"  # the key of its drop from FP32, if it has one
    stands_for_accuracy: bool = False  # whether it has a drop, though it needs no labels
    # Whether a sample's part in it moves by degrees, as with pixels, and is not won or lost whole.
    is_gradual: bool = False
    head: str = ""  # whose it is, of a model with several

    def of_head(self, head: str) -> "Metric":
        name, drop_name = f"{head}_{self.name}", f"{head}_{self.drop_name}"
        return replace(
            self, name=name, title=f"{head} {self.title}", drop_name=drop_name, head=head
        )

    @property
    def heading(self) -> str:
        return f"{self.title} {self.unit}".rstrip()

    @property
    def has_drop(self) -> bool:
        return (self.needs_labels or self.stands_for_accuracy) and self.pairing is not None


# The key that marks a row of the summary whose distances from FP32 come from part of the outputs.
DISTANCE_IS_ESTIMATE = "distance_is_estimate"
# The share of FP32's answers that stay the same, for the tasks that have answers.
AGREEMENT = Metric("agreement", "agreement", needs_labels=False)


def judged_metric(metrics: Iterable[Metric], paired: Collection[str]) -> Metric | None:
    """The metric that a run is judged by: its task's first that it has paired outcomes of."""
    return next((metric for metric in metrics if metric.name in paired), None)


def judged_metrics(metrics: Sequence[Metric], paired: Collection[str]) -> list[Metric]:
    """That of each head which has one. Most models have a single head."""
    heads = dict.fromkeys(metric.head for metric in metrics)
    of_each = ([metric for metric in metrics if metric.head == head] for head in heads)
    return list(filter(None, (judged_metric(own, paired) for own in of_each)))
