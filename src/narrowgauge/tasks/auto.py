"""`task=auto`: the task that the dataset and the shapes of the outputs suggest."""

from dataclasses import dataclass, field

from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.tasks.classification import AGREEMENT, KL, TOP1, TOP5, Classification
from narrowgauge.tasks.detection import MAP, MAP50, BoxDetection
from narrowgauge.tasks.outputs import GuessingTask, Outputs
from narrowgauge.tasks.scores import is_score_row
from narrowgauge.tasks.yolo_outputs import DetectionSettings


def _gives_class_scores(outputs: BatchOutputs) -> bool:
    if outputs.main_name is None and len(outputs.by_name) > 1:
        # With labels, the user is then asked which output to score.
        has_labels = outputs.manifest.labels is not None
        return has_labels and any(map(is_score_row, outputs.by_name.values()))
    return is_score_row(outputs.main())


@dataclass(frozen=True)
class AutoTask(GuessingTask):
    detection: DetectionSettings = field(default_factory=DetectionSettings)

    # Those of all the tasks that it chooses from.
    metrics = (TOP1, TOP5, MAP, MAP50, AGREEMENT, KL, OUTPUT_ERROR)

    def suited_to(self, outputs: BatchOutputs) -> Task:
        if outputs.manifest.frames is not None:
            return BoxDetection(self.detection)
        return Classification() if _gives_class_scores(outputs) else Outputs()

    def that_made(self, predictions: Predictions) -> Task:
        tasks = (Classification(), BoxDetection(self.detection), Outputs())
        return next(task for task in tasks if task.name == predictions.task)
