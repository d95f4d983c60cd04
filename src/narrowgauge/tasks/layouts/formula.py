"""Arithmetic on one image's outputs that is written down, to be done by NumPy or in a graph."""

from collections.abc import Iterator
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


def corners_of(boxes: Formula) -> Formula:
    """From rows that start with a centre and a size."""
    centres, halves = boxes.columns(0, 2), boxes.columns(2, 4) * 0.5
    return Formula("Concat", centres - halves, centres + halves, axis=-1)


def in_pixels(corners: Formula) -> Formula:
    """From fractions of the model's input."""
    return corners * Formula("InputSize")
