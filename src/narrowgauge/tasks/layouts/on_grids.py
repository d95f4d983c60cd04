"""Raw heads, whose boxes are still relative to the cells of their grids."""

import numpy as np

from narrowgauge.runner.readings.formulas import are_scores, grid_cells, grid_shape
from narrowgauge.tasks.layouts.formula import Formula, cells, corners_of, joined, output
from narrowgauge.tasks.layouts.in_one_table import YoloV5
from narrowgauge.tasks.layouts.layout import MOST_FRACTION, Candidates, Layout

_STRIDES = (8, 16, 32, 64, 128)
_MOST_OFFSET = 16  # of a box from its cell, in cells
_ROUNDING = 0.01


class YoloX(YoloV5):
    """YOLOv5's columns, but with an offset from the cell and the logarithm of a size."""

    name = "yolox"
    least_score = 0.001
    nms_iou = 0.65

    @property
    def strides(self) -> tuple[int, ...]:
        """Those of the three levels, or with P6 four, that have a cell for each row."""
        size, rows = self.head.outputs.input_size, len(self.head.table)
        levels = (_STRIDES[:3], _STRIDES[:4])
        return next((each for each in levels if len(grid_cells(size, each)) == rows), ())

    def fits(self) -> bool:
        return super().fits() and bool(self.strides) and not self.head.extras

    def is_decoded(self) -> bool:
        """Whether the graph has done it, as with YOLOX's --decode_in_inference."""
        table = self.head.table
        reach = min(_MOST_OFFSET, min(self.head.outputs.input_size) / 2)
        return bool(table[:, 2:4].min() >= 0 and table[:, :2].max() > reach)

    def is_in_fractions(self) -> bool:
        """Whether the centres are small, as offsets are, but follow their cells over the input."""
        size = self.head.outputs.input_size
        grid = grid_cells(size, self.strides)
        distances = np.abs(self.head.table[:, :2] - (grid[:, :2] + 0.5) * grid[:, 2:] / size)
        return bool(np.median(distances) < 0.1 and self.head.table[:, :4].max() <= MOST_FRACTION)

    def is_likely(self) -> bool:
        has_boxes = self.head.table[:, :4].any()
        return bool(has_boxes) and not self.is_decoded() and not self.is_in_fractions()

    def decode(self) -> Candidates:
        if self.is_decoded():
            return super().decode()
        places, strides = cells(self.strides)
        sizes = Formula("Exp", self.rows.columns(2, 4))
        boxes = joined(self.rows.columns(0, 2) + places, sizes) * strides
        return Candidates(corners_of(boxes), super().decode().scores)


class FastestDet(Layout):
    """Planes of objectness, of an offset, of a size in fractions, and of each class's share."""

    name = "fastestdet"
    is_dense = True
    counted = "best of the row"
    least_score = 0.001
    nms_iou = 0.7  # as COCO's mAP is usually measured; its maker's scripts have 0.45

    @property
    def planes_name(self) -> str:
        names = [self.head.outputs.main_name] if self.head.outputs.main_name else self.head.first
        return next(iter(names)) if len(names) == 1 else ""

    @property
    def planes(self) -> np.ndarray:
        return np.asarray(self.head.first.get(self.planes_name, ()))

    @property
    def stride(self) -> int:
        size = self.head.outputs.input_size
        return next((s for s in _STRIDES if grid_shape(size, s) == self.planes.shape[1:]), 0)

    def fits(self) -> bool:
        return bool(self.stride) and len(self.planes) > 5 and not self.head.extras

    def is_likely(self) -> bool:
        """Only the classes add up to 1. In a segmentation model's softmax, all planes do."""

        def add_up(planes: np.ndarray) -> bool:
            return np.allclose(planes.sum(axis=0), 1, atol=_ROUNDING)

        return are_scores(self.planes[0]) and add_up(self.planes[5:]) and not add_up(self.planes)

    def decode(self) -> Candidates:
        depth, down, across = self.planes.shape
        planes = Formula("Reshape", output(self.planes_name), rows=depth, columns=-1)
        rows = Formula("Transpose", planes)
        places, _ = cells([self.stride])
        pitch = np.divide(self.head.outputs.input_size, (across, down))
        centres = (Formula("Tanh", rows.columns(1, 3)) + places) * pitch
        sizes = Formula("Sigmoid", rows.columns(3, 5)) * Formula("InputSize").columns(0, 2)
        scores = rows.columns(0, 1) ** 0.6 * rows.columns(5, depth) ** 0.4
        return Candidates(corners_of(joined(centres, sizes)), scores)


class Scrfd(Layout):
    """For each level: scores, distances to the four sides, and perhaps five keypoints."""

    name = "scrfd"
    is_dense = True
    least_score = 0.02

    def levels(self, width: int) -> list[str]:
        """The outputs with rows of this width, the finest level first."""
        first = self.head.first
        names = [name for name, each in first.items() if each.shape[-1:] == (width,)]
        return sorted(names, key=lambda name: -first[name].size)

    def row_counts(self, width: int) -> list[int]:
        return [self.head.first[name].size // width for name in self.levels(width)]

    @property
    def strides(self) -> tuple[int, ...]:
        return _STRIDES[: len(self.levels(1))]

    @property
    def cell_counts(self) -> list[int]:
        size = self.head.outputs.input_size
        return [int(np.prod(grid_shape(size, stride))) for stride in self.strides]

    @property
    def anchors(self) -> int:
        """How many rows each cell has."""
        return self.row_counts(1)[0] // self.cell_counts[0]

    @property
    def has_keypoints(self) -> bool:
        return self.row_counts(10) == self.row_counts(1)

    def fits(self) -> bool:
        if len(self.levels(1)) not in (3, 5) or self.head.extras not in (
            0,
            10 * self.has_keypoints,
        ):
            return False
        wanted = [self.anchors * count for count in self.cell_counts]
        return self.row_counts(1) == self.row_counts(4) == wanted

    def rows(self, width: int) -> Formula:
        levels = (Formula("Reshape", output(n), rows=-1, columns=width) for n in self.levels(width))
        return Formula("Concat", *levels, axis=-2)

    def decode(self) -> Candidates:
        places, strides = cells(self.strides, self.anchors)
        corners = (joined(places, places) + self.rows(4) * np.array([-1, -1, 1, 1])) * strides
        points = (joined(*[places] * 5) + self.rows(10)) * strides if self.head.extras else None
        return Candidates(corners, self.rows(1), extras=points)
