"""The cost and the error of candidates that were not tried, from those that were.

A cost is a sum over the groups, and over the edges between groups of different precisions. An error
is a sum over the groups. Fusion makes neither exact, so each comes as many draws of what it may be.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from narrowgauge.tuning.regression import Observation, Posterior, Term
from narrowgauge.tuning.space import FP16, Candidate, Edge, Priced, Space, Trial

DRAWS = 256
# The guesses below count only until the first trials have corrected them.
_QUANTIZED_SAVING = 0.35
_WHOLE_COST_NOISE = 0.012
_GROUP_COST_NOISE = 0.06
_FUSION = 0.08  # how much of a group's cost may hang on its neighbour
_ERROR_NOISE = 0.12
_LIMIT_SPREAD = 0.22
# However small a group's part seems to be, it is uncertain by this share of the mean one's.
_LEAST_PART = 0.1


class _CostTerms:
    def __init__(self, space: Space, fp16: Priced) -> None:
        self._space = space
        self._mean = 1 / len(space.errors)
        self._shares = [0.0 if fp16.shares else self._mean] * len(space.errors)
        for groups, share in fp16.shares.items():
            for group in groups:
                self._shares[group] = share / len(groups)

    def of_group(self, group: int, precision: str, techniques: Collection[str]) -> Iterator[Term]:
        share = self._shares[group]
        size = share + _LEAST_PART * self._mean
        yield Term(group, share, 0.5 * size)
        if precision == FP16:
            return
        yield Term(precision, -_QUANTIZED_SAVING * share, 0.3 * share)
        yield Term((group, precision), 0, 0.3 * size)
        for name in sorted(techniques):
            added = (self._space.techniques[name].cost_ratio - 1) * (1 - _QUANTIZED_SAVING)
            yield Term(name, added * share, (0.03 + abs(added) / 2) * share)
            yield Term((group, name), 0, (0.03 + abs(added) / 2) * size)

    def of_edge(self, edge: Edge, written: str, read: str, charged: int) -> Iterator[Term]:
        """The part of a conversion that a profile shows in the group at one end."""
        if written == read:  # so that the two may fuse
            yield Term((edge, read), 0, _FUSION * self._shares[charged])
            return
        kind = (written == FP16, read == FP16, charged == edge.reader)
        # A quantised kernel can write floats itself, so that way costs less.
        guess = edge.size * (0.2 if read == FP16 else 0.5)
        yield Term(("by size", kind), guess, 0.5 * edge.size)
        yield Term(("by launch", kind), 0, 0.1 * self._mean)
        yield Term((edge, kind), 0, 0.3 * edge.size + 0.1 * self._shares[charged])

    def observations(self, priced: Priced) -> Iterator[Observation]:
        precisions = priced.candidate.precisions
        by_group = [
            list(self.of_group(group, precision, priced.candidate.techniques))
            for group, precision in enumerate(precisions)
        ]
        for edge in self._space.edges:
            for end in (edge.writer, edge.reader):
                by_group[end] += self.of_edge(
                    edge, precisions[edge.writer], precisions[edge.reader], end
                )
        every_term = [term for terms in by_group for term in terms]
        yield Observation(every_term, priced.cost, _WHOLE_COST_NOISE * priced.cost)
        for groups, share in priced.shares.items():
            terms = [term for group in sorted(groups) for term in by_group[group]]
            cost = share * priced.cost
            # The whole run's noise is in every group's figure alike.
            shared_noise = Term(priced.candidate, 0, 2 * _WHOLE_COST_NOISE * cost)
            noise = _GROUP_COST_NOISE * (cost + _LEAST_PART * self._mean)
            yield Observation([*terms, shared_noise], cost, noise)


class _ErrorTerms:
    """Errors are raised to the space's power here, and count from FP16's."""

    def __init__(self, space: Space, fp16_error: float) -> None:
        self._space = space
        self._floor = fp16_error**space.power
        alone = [error**space.power for group in space.errors for error in group.values()]
        self.least = _LEAST_PART * float(np.median(alone)) + float(np.finfo(np.float32).tiny)

    def of_group(self, group: int, precision: str, techniques: Collection[str]) -> Iterator[Term]:
        if precision == FP16:
            return
        error = self._space.errors[group][precision] ** self._space.power
        yield Term(precision, error, 0.5 * error)
        yield Term((group, precision), 0, 0.4 * error + self.least)
        for name in sorted(techniques):
            removed = 1 - self._space.techniques[name].error_ratio
            yield Term(name, -removed * error, 0.5 * abs(removed) * error)

    def _of(self, candidate: Candidate) -> list[Term]:
        return [
            term
            for group, precision in enumerate(candidate.precisions)
            for term in self.of_group(group, precision, candidate.techniques)
        ]

    def of_trial(self, trial: Trial) -> float:
        """For one that gave no usable outputs, the guess."""
        if math.isinf(trial.error):
            return sum(term.guess for term in self._of(trial.candidate))
        return max(trial.error**self._space.power - self._floor, 0)

    def observation(self, trial: Trial) -> Observation:
        error = self.of_trial(trial)
        noise = _ERROR_NOISE * (error + self._floor + self.least)
        return Observation(self._of(trial.candidate), error, noise)


@dataclass(frozen=True)
class Tables:
    """For one set of techniques. The last axis is the draw, and the first draw is the mean."""

    costs: np.ndarray  # by group and precision; infinite where it may not have that
    errors: np.ndarray  # likewise, and zero there
    conversions: np.ndarray  # by edge, the writer's precision and the reader's


class Forecast:
    def __init__(
        self,
        space: Space,
        trials: Sequence[Trial],
        sketches: Sequence[Priced],
        generator: np.random.Generator,
    ) -> None:
        """The first trial is FP16's. `sketches` are candidates of which only the cost is known."""
        self._space = space
        self._trials = trials
        self._generator = generator
        fp16, *others = trials
        self._cost_terms = _CostTerms(space, fp16)
        self._error_terms = _ErrorTerms(space, fp16.error)
        built = (each for each in (*trials, *sketches) if math.isfinite(each.cost))
        costs = [seen for each in built for seen in self._cost_terms.observations(each)]
        errors = [self._error_terms.observation(e) for e in others if math.isfinite(e.error)]
        self._costs = Posterior(costs, DRAWS, generator)
        self._errors = Posterior(errors, DRAWS, generator)
        self._conversions = self._conversion_table()

    def _conversion_table(self) -> np.ndarray:
        precisions = self._space.precisions
        table = np.zeros((len(self._space.edges), len(precisions), len(precisions), DRAWS))
        for place, edge in enumerate(self._space.edges):
            for (row, written), (column, read) in product(enumerate(precisions), repeat=2):
                for end in (edge.writer, edge.reader):
                    terms = self._cost_terms.of_edge(edge, written, read, end)
                    table[place, row, column] += self._costs.total(terms)
        return table

    def tables(self, techniques: Collection[str]) -> Tables:
        precisions = self._space.precisions
        costs = np.full((len(self._space.errors), len(precisions), DRAWS), np.inf)
        errors = np.zeros_like(costs)
        for group, allowed in enumerate(self._space.errors):
            for precision in (FP16, *allowed):
                place = group, precisions.index(precision)
                choice = (group, precision, techniques)
                costs[place] = self._costs.total(self._cost_terms.of_group(*choice))
                errors[place] = self._errors.total(self._error_terms.of_group(*choice))
        errors[:, 1:] = np.maximum(errors[:, 1:], _LEAST_PART * self._error_terms.least)
        return Tables(costs, errors, self._conversions)

    def largest_errors(self) -> np.ndarray:
        """Draws of the largest error that passes.

        It lies between the greatest that passed and the next that failed. Most limits are used up
        in step with an error's square root, which tells roughly where.
        """
        points = sorted(
            (math.sqrt(self._error_terms.of_trial(each)), not each.passes, each.allowance_used)
            for each in self._trials
            if not each.failed_to_build
        )
        last_passed = max(place for place, (_, failed, _) in enumerate(points) if not failed)
        (low, _, used_low), *failures = points[last_passed:]
        if failures:
            high, _, used_high = failures[0]
            place = (1 - used_low) / max(used_high - used_low, 1e-9)
        else:
            high = 4 * low or math.sqrt(self._error_terms.least) * len(self._space.errors)
            place = (1 / max(used_low, 1e-9) - 1) / 3
        places = np.clip(place, 0.1, 0.9) + 0.1 * self._generator.standard_normal(DRAWS)
        # Errors cancel or reinforce each other, which comes to the same as a limit that varies.
        luck = self._generator.lognormal(0, _LIMIT_SPREAD, DRAWS)
        return np.asarray(luck * (low + places.clip(0, 1) * (high - low)) ** 2)
