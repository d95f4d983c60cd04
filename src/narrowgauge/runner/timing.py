"""Timing models in turns, so that heat and clocks treat them alike."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Callable, Mapping, Sequence

import numpy as np

from .feeds import Feed
from .model import Model, Stopwatch, TimedLayer

WARM_UP_RUNS = 50
ROUNDS = 20
RUNS_A_ROUND = 15
# A processor may take a second for a run, so it gets fewer of them.
_PROCESSOR_WARM_UP_RUNS = 2
_PROCESSOR_ROUNDS = 10
_PROCESSOR_MS_A_ROUND = 30


@dataclass(frozen=True)
class Timing:
    """One model's times. Those of the models that were timed with it have the same rounds."""

    batch: int
    timed_with: str
    rounds_ms: list[list[float]]  # each run's time, round by round
    memory_bytes: int
    layers: list[TimedLayer] = field(default_factory=list)
    state: dict[str, str] = field(default_factory=dict)  # the power mode and the clocks

    @property
    def median_ms(self) -> float:
        return float(np.median(self.rounds_ms))

    @property
    def p99_ms(self) -> float:
        return float(np.percentile(self.rounds_ms, 99))

    @property
    def samples_per_second(self) -> float:
        return 1000 * self.batch / float(np.mean(self.rounds_ms))

    def _ms_a_sample(self) -> np.ndarray:
        return np.asarray(np.median(self.rounds_ms, axis=1) / self.batch)

    def speedup_over(self, baseline: Timing) -> tuple[float, float, float]:
        """The median of the rounds' ratios, and the two ends of its 95% interval."""
        ratios = np.sort(baseline._ms_a_sample() / self._ms_a_sample())
        beyond = _rounds_beyond_interval(len(ratios))
        return float(np.median(ratios)), float(ratios[beyond]), float(ratios[-1 - beyond])


def _rounds_beyond_interval(rounds: int) -> int:
    """How many ratios lie outside each end, by the sign test, which no disturbed round can sway."""
    chances = np.cumsum([math.comb(rounds, count) for count in range(rounds)]) / 2**rounds
    return max(int((chances <= 0.025).sum()) - 1, 0)


def _warmed_up(stopwatch: Stopwatch) -> int:
    """How many runs a round is to have."""
    if stopwatch.method != "wall_clock":
        for _ in range(WARM_UP_RUNS):
            stopwatch.run()
        return RUNS_A_ROUND
    quickest = min(stopwatch.run() for _ in range(_PROCESSOR_WARM_UP_RUNS))
    return min(math.ceil(_PROCESSOR_MS_A_ROUND / quickest), RUNS_A_ROUND)


def _rounds(stopwatches: Sequence[Stopwatch]) -> list[list[list[float]]]:
    runs = list(map(_warmed_up, stopwatches))
    times: list[list[list[float]]] = [[] for _ in stopwatches]
    for number in range(_PROCESSOR_ROUNDS if stopwatches[0].method == "wall_clock" else ROUNDS):
        # Each round starts with another model, so that none always follows the same one.
        for place in np.roll(range(len(stopwatches)), number):
            times[place].append([round(stopwatches[place].run(), 5) for _ in range(runs[place])])
    return times


def time_in_turns(
    models: Mapping[str, tuple[Model, Feed]], state: Callable[[], dict[str, str]] = dict
) -> dict[str, Timing]:
    """Each model's times on its feed.

    `state` is asked right after the last round, while the clocks are still those of a run.
    """
    with ExitStack() as cleanup:
        stopwatches = [
            cleanup.enter_context(model.stopwatch(feed)) for model, feed in models.values()
        ]
        rounds = _rounds(stopwatches)
        state_then = state()
    return {
        name: Timing(
            batch=model.batch_size,
            timed_with=stopwatch.method,
            rounds_ms=own_rounds,
            memory_bytes=model.device_memory(),
            layers=model.layer_times(feed),
            state=state_then,
        )
        for (name, (model, feed)), stopwatch, own_rounds in zip(models.items(), stopwatches, rounds)
    }
