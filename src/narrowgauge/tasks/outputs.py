"""`task=outputs`: a model of no known task, whose outputs are only compared with FP32's."""

from dataclasses import dataclass

import numpy as np

from narrowgauge.evaluation.output_errors import squared_error
from narrowgauge.evaluation.task import Arrays, Scored, Task, Truth
from narrowgauge.tasks.scores import is_score_row, kl_divergence


class GuessingTask(Task):
    """A base for tasks that take any output of one row for class scores when they measure error."""

    def error(self, reference: Arrays, outputs: Arrays) -> float:
        """The sum over the outputs: KL divergence for scores, and squared error for the rest."""
        total = 0.0
        for name, expected in reference.items():
            found = outputs[name]
            if (
                is_score_row(expected)
                and found.shape == expected.shape
                and np.isfinite(found).all()
            ):
                rows = len(found)
                total += kl_divergence(expected.reshape(rows, -1), found.reshape(rows, -1))
            else:
                total += squared_error(expected, found)
        return total


@dataclass(frozen=True)
class Outputs(GuessingTask):
    def check(self, reference: Scored, truth: Truth) -> list[str]:
        return ["The model's task is not known, so only its outputs are compared with FP32's."]
