"""One whole search: the plain candidates, the mixes, and the choice among them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import load_graph
from narrowgauge.pipeline.tune.attempts import Attempted, Attempts, Pace
from narrowgauge.tuning.search import cheapest, final_timings, search, winner
from narrowgauge.tuning.space import FP16, Candidate, Space, Trial

log = logging.getLogger(__name__)


def _plain_trials(attempts: Attempts, precisions: Sequence[str]) -> dict[str, Trial]:
    mixes = attempts.mixes
    trials = {FP16: attempts.attempt(mixes.fp16, FP16)}
    if not trials[FP16].passes:
        raise NarrowgaugeError(
            f"Even FP16 fails on {len(attempts.judge.rows)} calibration samples. "
            f"{attempts.made[mixes.fp16].ruling.sentence()} Loosen the limit, or deploy FP32. If "
            "only its engine fails, `dvc repro` and `narrowgauge diagnose fp16` show where."
        )
    for name in precisions[: attempts.most - 1]:
        if mixes.plain(name) not in attempts.made:
            trials[name] = attempts.attempt(mixes.plain(name), name)
    return trials


def _space(attempts: Attempts, plain: dict[str, Trial]) -> Space:
    # If INT8 does not build, a mix may. If FP8 does not, the builder is too old for it.
    usable = [
        n for n, each in plain.items() if n != FP16 and not (n == "fp8" and each.failed_to_build)
    ]
    schemes = {name: attempts.plain_scheme(plain[name].candidate) for name in usable}
    return attempts.mixes.space(schemes, attempts.judge.rows)


def _fastest(attempts: Attempts, trials: Sequence[Trial], plain: Sequence[Trial]) -> Candidate:
    if attempts.device is None:
        return cheapest(trials)[0].candidate
    log.info("timing the best candidates together")
    timings = final_timings(trials, plain, attempts.time_together)
    for candidate, timing in timings.items():
        pace = Pace.of(timing, timings[attempts.mixes.fp16])
        attempts.made[candidate] = replace(attempts.made[candidate], pace=pace)
    return winner(timings, plain)


def chosen_candidate(attempts: Attempts, precisions: Sequence[str]) -> Attempted:
    """`attempts` then has all that were tried."""
    by_name = _plain_trials(attempts, precisions)
    trials = plain = list(by_name.values())
    if len(plain) < attempts.most:
        space = attempts.journal.once(
            "-".join(by_name) + "-space", Space, lambda: _space(attempts, by_name)
        )
        sketches = [] if attempts.device else attempts.mixes.sketches()
        trials = search(space, plain, attempts.attempt, attempts.most, sketches=sketches)
    candidate = _fastest(attempts, trials, plain)
    chosen = attempts.made[candidate]
    ruling = attempts.judge.with_intervals(chosen.ruling, load_graph(chosen.graph))
    attempts.made[candidate] = replace(chosen, ruling=ruling)
    return attempts.made[candidate]
