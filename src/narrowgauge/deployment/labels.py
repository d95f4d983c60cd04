"""A name for each of the class numbers that a model gives."""

from collections.abc import Sequence

from narrowgauge.common.graph_facts import class_names
from narrowgauge.evaluation.task import BatchOutputs, Task
from narrowgauge.tasks.category_ids import labels_by_number
from narrowgauge.tasks.detection import BoxDetection


def class_labels(
    task: Task, outputs: BatchOutputs, classes: Sequence[str], offset: int
) -> list[str]:
    """The class's name where that is known, and else its label. `classes` are the dataset's."""
    own = class_names(outputs.metadata)
    classes = classes or own[offset:]
    main = outputs.by_name[outputs.main_name or next(iter(outputs.by_name))]
    count = task.label_count(main.shape) or len(classes) + offset
    labels = {number: number - offset for number in range(count)}
    if isinstance(task, BoxDetection):
        layout = task.layout(outputs)
        renumbered = labels_by_number(outputs, layout, task.detection)
        # A parser looks up every number that the model can give, in the dataset or not.
        count = max(count, len(own), layout.classes, *(n + 1 for n in renumbered))
        labels = renumbered or {number: number - offset for number in range(count)}

    def name(number: int) -> str:
        label = labels.get(number)
        if label is not None and 0 <= label < len(classes):
            return classes[label]
        return own[number] if number < len(own) else str(number if label is None else label)

    return [" ".join(name(number).split()) or str(number) for number in range(count)]
