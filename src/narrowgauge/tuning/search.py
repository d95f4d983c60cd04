"""Trying candidates one after another, each the one that is expected to gain most."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from statistics import median

import numpy as np

from narrowgauge.runner.timing import Timing
from narrowgauge.tuning.forecast import Forecast
from narrowgauge.tuning.frontier import frontier, totals
from narrowgauge.tuning.space import Candidate, Priced, Space, Trial

MOST_BUILDS = 12
_TRIALS_A_BUILD = 2
# A candidate is worth a build if it is expected to save this share of the best cost so far.
_LEAST_GAIN = 0.0005
_DRAWS_SOLVED = 8
_FINALISTS = 4
_FINAL_REPEATS = 3


def _sets_of(names: Sequence[str]) -> Iterator[frozenset[str]]:
    for count in range(len(names) + 1):
        yield from map(frozenset, combinations(names, count))


def _proposal(
    space: Space, trials: Sequence[Trial], sketches: Sequence[Priced], to_beat: float
) -> Candidate | None:
    """The candidate with the greatest expected gain, where one that fails gains nothing."""
    # Seeded, so that the same trials give the same proposal, and a search can be resumed.
    forecast = Forecast(space, trials, sketches, np.random.default_rng(len(trials)))
    largest_errors = forecast.largest_errors()
    tried = {each.candidate for each in trials}
    technique_sets = list(_sets_of(sorted(space.techniques)))
    precisions = space.precisions
    gains: dict[Candidate, float] = {}
    for techniques in technique_sets:
        tables = forecast.tables(techniques)
        draws = range(max(_DRAWS_SOLVED // len(technique_sets), 2))
        found = [frontier(tables, space.edges, each, largest_errors.max()) for each in draws]
        plans = np.unique(np.concatenate(found), axis=0)
        costs, errors = totals(tables, space.edges, plans)
        expected = (np.maximum(to_beat - costs, 0) * (errors <= largest_errors)).mean(axis=1)
        for plan, gain in zip(plans.tolist(), expected.tolist(), strict=True):
            candidate = Candidate(tuple(precisions[each] for each in plan), techniques)
            if gain > _LEAST_GAIN * to_beat and candidate not in tried and not candidate.is_fp16:
                gains[candidate] = gain
    return max(gains, key=gains.__getitem__, default=None)


def search(
    space: Space,
    plain: Sequence[Trial],
    attempt: Callable[[Candidate], Trial],
    most: int,
    *,
    sketches: Sequence[Priced] = (),
    must_quantize: bool = False,
) -> list[Trial]:
    """All the trials, of which at most `most` took a build. They begin with `plain`.

    The first of those is FP16, which must pass. If the search `must_quantize`, a candidate need
    not be cheaper than FP16.
    """
    trials = list(plain)
    while len(trials) < _TRIALS_A_BUILD * most and any(space.errors):
        if sum(each.took_a_build for each in trials) >= most:
            break
        rivals = trials[1:] if must_quantize else trials
        dearest = 2 * trials[0].cost
        to_beat = min((each.cost for each in rivals if each.passes), default=dearest)
        if (candidate := _proposal(space, trials, sketches, to_beat)) is None:
            break
        trials.append(attempt(candidate))
    return trials


def cheapest(trials: Sequence[Trial]) -> list[Trial]:
    """Those that pass, from the least cost on. Of equals, the one with less error is first."""
    return sorted((each for each in trials if each.passes), key=lambda t: (t.cost, t.error))


def final_timings(
    trials: Sequence[Trial],
    plain: Sequence[Trial],
    time_together: Callable[[Sequence[Candidate]], Mapping[Candidate, Timing]],
) -> dict[Candidate, Timing]:
    """New and longer timings of the best few, since the least of many noisy times is too low."""
    chosen = [*(each for each in plain if each.passes), *cheapest(trials)[:_FINALISTS]]
    finalists = list(dict.fromkeys(each.candidate for each in chosen))
    repeats = [time_together(finalists) for _ in range(_FINAL_REPEATS)]
    return {
        each: replace(
            repeats[0][each],
            rounds_ms=[[median(runs)] for repeat in repeats for runs in repeat[each].rounds_ms],
        )
        for each in finalists
    }


def winner(timings: Mapping[Candidate, Timing], plain: Sequence[Trial]) -> Candidate:
    """The fastest finalist, unless its gain over a plain candidate may be noise.

    So it is never measurably slower than a plain candidate that passes, and wins no tie with FP16.
    """

    def beats(one: Candidate, other: Candidate) -> bool:
        _, least, _ = timings[one].speedup_over(timings[other])
        return least > 1

    def is_unbeaten(one: Candidate, rivals: Sequence[Candidate]) -> bool:
        return not any(beats(rival, one) for rival in rivals)

    fp16 = timings[plain[0].candidate]
    by_speed = sorted(timings, key=lambda each: -timings[each].speedup_over(fp16)[0])
    passing = [each.candidate for each in plain if each.passes]
    best_plain = next((each for each in passing if is_unbeaten(each, passing)), passing[0])
    better = (each for each in by_speed if beats(each, best_plain) and is_unbeaten(each, passing))
    return next(better, best_plain)
