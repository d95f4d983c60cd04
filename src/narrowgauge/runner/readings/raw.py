"""Outputs whose meaning is not known, compared value for value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

import numpy as np

from .reading import Arrays, Reading


def in_order(output: np.ndarray) -> np.ndarray:
    """Each column sorted, since rows that a TopK picked change places at the least difference."""
    return np.sort(output, axis=1)[:, ::-1] if output.ndim > 1 else output


@dataclass(frozen=True)
class RawReading(Reading):
    unordered: list[str] = field(default_factory=list)  # outputs whose rows may change places

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        return {
            name: (in_order(output) if name in self.unordered else output).ravel()
            for name, output in outputs.items()
        }

    def errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        errors = {}
        for name in expected[0]:
            ours, theirs = (
                np.concatenate([each[name] for each in side]).astype(float)
                for side in (expected, found)
            )
            wrong = np.linalg.norm(ours - theirs) if ours.shape == theirs.shape else np.nan
            errors[f"error of {name}"] = float(wrong / (np.linalg.norm(ours) or 1))
        return errors
