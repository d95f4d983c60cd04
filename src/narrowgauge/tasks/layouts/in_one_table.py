"""Layouts with one output, which has a row or a column for each box."""

from typing import ClassVar

import numpy as np

from narrowgauge.runner.readings.formulas import are_scores
from narrowgauge.tasks.layouts.formula import Formula, corners_of, in_pixels, output
from narrowgauge.tasks.layouts.head import is_count
from narrowgauge.tasks.layouts.layout import MOST_FRACTION, Candidates, Layout, are_whole


class TableLayout(Layout):
    is_transposed: ClassVar[bool] = False
    least_width: ClassVar[int] = 5  # of a row, without its extras

    @property
    def rows(self) -> Formula:
        table = output(self.head.table_name)
        return Formula("Transpose", table) if self.is_transposed else table

    @property
    def width(self) -> int:
        return int(self.head.table.shape[0 if self.is_transposed else 1]) - self.head.extras

    def fits(self) -> bool:
        return bool(self.head.table_name) and self.width >= self.least_width

    def class_scores(self, start: int) -> Formula:
        stop = self.width
        if self.head.class_count and not self.head.extras:  # a pose model, read for its boxes
            stop = min(stop, start + self.head.class_count)
        return self.rows.columns(start, stop)

    def extras(self, start: int) -> Formula | None:
        return self.rows.columns(start, start + self.head.extras) if self.head.extras else None

    def is_selected(self) -> bool:
        """Whether the graph has chosen the rows, by a TopK or an NMS."""
        facts = self.head.outputs.facts
        return self.head.table_name in facts.selected or facts.metadata.get("end2end") == "True"

    def starts_with_corners(self) -> bool:
        table = self.head.table
        return table.shape[1] >= 6 and bool((table[:, 2:4] >= table[:, :2]).all())


class IndexedRows(TableLayout):
    name = "indexed_rows"
    least_width = 7

    def is_likely(self) -> bool:
        head = self.head
        is_rows = head.table_name in head.outputs.facts.rows
        return is_rows and head.table.shape[1] == 7 and not head.table[:, 0].any()

    def decode(self) -> Candidates:
        columns = self.rows.columns
        return Candidates(columns(1, 5), columns(6, 7), columns(5, 6), self.extras(7))


class Paddle(TableLayout):
    name = "paddle"
    least_width = 6
    takes_a_size = True

    @property
    def count_name(self) -> str | None:
        """PaddleDetection's bbox_num, which its exports seldom call so."""
        return next((name for name, each in self.head.first.items() if is_count(each)), None)

    def fits(self) -> bool:
        return super().fits() and self.head.table.shape[1] == 6

    def is_likely(self) -> bool:
        table = self.head.table
        has_its_columns = are_whole(table[:, 0]) and are_scores(table[:, 1])
        if "scale_factor" in self.head.outputs.inputs:
            return has_its_columns
        # Rows of zeros, or none at all, would fit `end_to_end` as well.
        return has_its_columns and bool(self.count_name) and not are_scores(table[:, 4])

    def is_unmistakable(self) -> bool:
        return True

    def decode(self) -> Candidates:
        columns = self.rows.columns
        count = output(self.count_name).as_column() if self.count_name else None
        return Candidates(columns(2, 6), columns(1, 2), columns(0, 1), count=count)


class RtDetr(TableLayout):
    name = "rtdetr"

    def is_likely(self) -> bool:
        is_in_fractions = bool(np.abs(self.head.table[:, :4]).max(initial=0) <= MOST_FRACTION)
        return self.is_selected() and is_in_fractions and not self.starts_with_corners()

    def decode(self) -> Candidates:
        """Its rows end in a score and a class, or in a score for each class."""
        corners = in_pixels(corners_of(self.rows))
        if self.width == 6 and not self.head.extras and are_whole(self.head.table[:, 5]):
            return Candidates(corners, self.rows.columns(4, 5), self.rows.columns(5, 6))
        return Candidates(corners, self.class_scores(4), extras=self.extras(self.width))


class EndToEnd(TableLayout):
    name = "end_to_end"
    least_width = 6

    def is_likely(self) -> bool:
        has_boxes = self.head.is_oriented or self.starts_with_corners()
        is_final = self.is_selected() or (has_boxes and self.width == 6)
        return is_final and are_whole(self.head.table[:, 5])

    def is_unmistakable(self) -> bool:
        return True

    def decode(self) -> Candidates:
        columns = self.rows.columns
        # A rotated box has a centre and a size in place of its corners.
        corners = corners_of(self.rows) if self.head.is_oriented else columns(0, 4)
        return Candidates(corners, columns(4, 5), columns(5, 6), self.extras(6))


class YoloV8(TableLayout):
    name = "yolov8"
    is_dense = True
    is_transposed = True

    def is_likely(self) -> bool:
        """By the metadata's classes, or else since there are more boxes than classes."""
        rows, columns = self.head.table.shape
        named_width = 4 + self.head.class_count + self.head.extras
        if self.head.class_count and named_width in (rows, columns):
            return bool(self.is_transposed == (rows == named_width))
        return self.is_transposed and bool(rows <= columns)

    def decode(self) -> Candidates:
        scores = self.class_scores(4)
        return Candidates(corners_of(self.rows), scores, extras=self.extras(self.width))


class YoloV8Transposed(YoloV8):
    name = "yolov8_transposed"
    is_transposed = False


class YoloV5(TableLayout):
    name = "yolov5"
    is_dense = True
    least_width = 6

    def is_likely(self) -> bool:
        return bool(len(self.head.table) > self.head.table.shape[1])

    def decode(self) -> Candidates:
        scores = self.class_scores(5) * self.rows.columns(4, 5)
        return Candidates(corners_of(self.rows), scores, extras=self.extras(self.width))
