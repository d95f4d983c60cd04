"""`task=outputs`: a model of no known task, whose outputs are only compared with FP32's."""

from dataclasses import dataclass

from narrowgauge.evaluation.output_errors import output_errors
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import BatchOutputs, Scored, Task, Truth


@dataclass(frozen=True)
class Outputs(Task):
    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return []

    def error(self, reference: Predictions, found: Predictions) -> float:
        """The sum of the squared relative errors, so that every output counts."""
        errors = output_errors(reference, found)["outputs"].values()
        return float(sum(each["relative_error"] ** 2 for each in errors))

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        return ["The model's task is not known, so only its outputs are compared with FP32's."]
