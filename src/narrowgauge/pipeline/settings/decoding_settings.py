"""The settings by which a stage reads a model's outputs."""

from dataclasses import dataclass

from narrowgauge.data.dataset import Labelling
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Task
from narrowgauge.pipeline.settings.settings_file import Target


@dataclass(frozen=True, kw_only=True)
class DecodingSettings:
    task: Target[Task]
    output: str | None
    # The evaluation set's, so that every stage chooses the same task. `None` if it is not known.
    labelling: Labelling | None

    def decoding(self) -> Decoding:
        return Decoding(self.task.make(), self.output, self.labelling)
