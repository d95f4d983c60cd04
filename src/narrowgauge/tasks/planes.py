"""Outputs that are pictures, or stacks of planes over the image."""

from collections.abc import Sequence

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Layout
from narrowgauge.evaluation.task import BatchOutputs


def _is_picture(output: np.ndarray) -> bool:
    return output.ndim in (3, 4) and sum(size > 1 for size in output.shape[1:]) >= 2


def picture_name(outputs: BatchOutputs) -> str:
    """The output that model.output names, or else the only one with rows and columns."""
    return outputs.name_of_main(_is_picture)


def picture_output(outputs: BatchOutputs, task: str) -> np.ndarray:
    output = outputs.by_name[picture_name(outputs)]
    if not _is_picture(output):
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()}, and task={task} needs an output with a "
            "height and a width. Set model.output to such an output, or choose another task."
        )
    return output


def plane_layout(shape: Sequence[int], input_size: Sequence[int]) -> Layout:
    """The layout in which an output's height and width are closest to the input's proportions."""
    if len(shape) == 3:
        return "chw"
    width, height = input_size

    def mismatch(rows: int, columns: int) -> tuple[float, float]:
        down, across = np.log(rows / height), np.log(columns / width)
        return round(abs(down - across), 6), abs(down + across)

    return "hwc" if mismatch(*shape[1:3]) < mismatch(*shape[2:]) else "chw"
