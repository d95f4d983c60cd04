"""Bayesian linear regression, on figures that are each a sum of a few named terms."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Term(NamedTuple):
    """A first guess at a part of a figure, and its standard deviation.

    Terms with the same key are wrong together, by the same number of deviations.
    """

    key: Hashable
    guess: float
    deviation: float


class Observation(NamedTuple):
    terms: Sequence[Term]
    value: float
    noise: float  # its standard deviation


class Posterior:
    """Draws of what the terms may really be, given the observations."""

    def __init__(
        self, observations: Sequence[Observation], draws: int, generator: np.random.Generator
    ) -> None:
        self._draws = draws
        self._generator = generator
        keys = dict.fromkeys(term.key for each in observations for term in each.terms)
        places = {key: place for place, key in enumerate(keys)}
        precision = np.eye(len(places))
        evidence = np.zeros(len(places))
        for terms, value, noise in observations:
            own, repeats = np.unique([places[term.key] for term in terms], return_inverse=True)
            row = np.bincount(repeats, [term.deviation for term in terms]) / noise
            precision[np.ix_(own, own)] += np.outer(row, row)
            evidence[own] += row * (value - sum(term.guess for term in terms)) / noise
        spread = np.linalg.cholesky(precision) @ self._normal(len(places))
        drawn = np.linalg.solve(precision, evidence[:, None] + spread)
        self._drawn = dict(zip(places, drawn, strict=True))

    def _normal(self, rows: int) -> np.ndarray:
        values = self._generator.standard_normal((rows, self._draws))
        values[:, 0] = 0
        return values

    def total(self, terms: Iterable[Term]) -> np.ndarray:
        """The sum of the terms in each draw. The first draw is the mean."""
        total = np.zeros(self._draws)
        for key, guess, deviation in terms:
            if key not in self._drawn:
                self._drawn[key] = self._normal(1)[0]
            total += guess + deviation * self._drawn[key]
        return total
