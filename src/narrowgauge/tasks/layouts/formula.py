"""Arithmetic on one image's outputs that is written down, to be done by NumPy or in a graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from narrowgauge.runner.readings.formulas import Term


class Formula:
    """A table of numbers. `operation` is one of those in runner/readings/formulas.py."""

    def __init__(self, operation: str, *operands: "Operand", **settings: Any) -> None:
        self.term: Term = [operation, settings, *map(_term_of, operands)]

    def __add__(self, other: "Operand") -> "Formula":
        return Formula("Add", self, other)

    def __sub__(self, other: "Operand") -> "Formula":
        return Formula("Sub", self, other)

    def __mul__(self, other: "Operand") -> "Formula":
        return Formula("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Formula":
        return Formula("Div", self, other)

    def __pow__(self, other: "Operand") -> "Formula":
        return Formula("Pow", self, other)

    def columns(self, start: int, stop: int) -> "Formula":
        return Formula("Columns", self, start=start, stop=stop)

    def as_column(self) -> "Formula":
        return Formula("Reshape", self, rows=-1, columns=1)


Operand = Formula | np.ndarray | float


def _term_of(operand: Operand) -> Term:
    if isinstance(operand, Formula):
        return operand.term
    return ["Constant", {"values": np.asarray(operand).tolist()}]


def output(name: str) -> Formula:
    return Formula("Output", name=name)


def outputs_in(term: Term) -> Iterator[str]:
    operation, settings, *operands = term
    if operation == "Output":
        yield settings["name"]
    for each in operands:
        yield from outputs_in(each)


def joined(*tables: Formula) -> Formula:
    """Side by side."""
    return Formula("Concat", *tables, axis=-1)


def cells(strides: Sequence[int], anchors: int = 1) -> tuple[Formula, Formula]:
    """The column and row of each cell of these levels, and its stride."""
    grid = Formula("Cells", strides=list(strides), anchors=anchors)
    return grid.columns(0, 2), grid.columns(2, 3)


def corners_of(boxes: Formula) -> Formula:
    """From rows that start with a centre and a size."""
    centres, halves = boxes.columns(0, 2), boxes.columns(2, 4) * 0.5
    return joined(centres - halves, centres + halves)


def in_pixels(corners: Formula) -> Formula:
    """From fractions of the model's input."""
    return corners * Formula("InputSize")
