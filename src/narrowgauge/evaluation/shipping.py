"""What to ship: the fastest precision that passes the gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from narrowgauge.common.precisions import FALLBACK, QUANTIZED, REFERENCE
from narrowgauge.evaluation import speed
from narrowgauge.evaluation.engines import diagnose_command
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.result import EngineTime
from narrowgauge.evaluation.results import Results


@dataclass(frozen=True)
class Choice:
    precision: str | None  # None if there is no verdict, or if every precision fails
    is_measured: bool  # whether times of the project's own runtime decided it
    failing: tuple[str, ...]
    on_speed: str  # sentences
    parted: tuple[str, ...] = ()  # the precisions whose engines part from their graphs

    def sentences(self) -> str:
        opening = [f"Ship {self.precision.upper()}."] if self.precision else []
        if self.failing:
            verb = "fails" if len(self.failing) == 1 else "fail"
            opening.append(f"{' and '.join(map(str.upper, self.failing))} {verb} the gate.")
        opening += [
            f"To find where the {name.upper()} engine parts from its graph, run "
            f"`{diagnose_command(name)}`."
            for name in self.parted
        ]
        return " ".join(filter(None, [*opening, self.on_speed]))


def _by_the_clock(passing: Sequence[str], timed: Mapping[str, EngineTime]) -> str:
    rivals = [timed[name] for name in passing if name in timed]
    if FALLBACK in passing and FALLBACK in timed:
        # A gain that may be noise is not worth any loss of accuracy.
        rivals = [each for each in rivals if each.beats_fp16]
        if not rivals:
            return FALLBACK
    return min(rivals, key=lambda each: each.latency_median_ms).precision


def _by_estimate(passing: Sequence[str], run: Results) -> str:
    quantised = {name: each.estimate for name, each in run.quantised.items()}
    hopeful = [name for name, each in quantised.items() if not each or each.estimated_faster]
    preferred = (*hopeful, FALLBACK, *quantised, REFERENCE)
    return next(name for name in preferred if name in passing)


def _measured(timed: Mapping[str, EngineTime]) -> Iterator[str]:
    for name, timing in timed.items():
        if timing.speedup is not None and (name in QUANTIZED or timing.beats_fp16):
            standing = "faster" if timing.beats_fp16 else "not measurably faster"
            figure = timing.speedup_text("95% interval ")
            yield f"{name.upper()} is {standing} than FP16: its speed-up is {figure}."
    first = next(iter(timed.values()))
    if first.speedup is None:
        yield f"A batch takes {speed.times_text(timed)}."
    yield f"The times are those of {first.source}."
    if first.timed_by == "onnxruntime":
        yield "That is this project's backend, and says nothing of TensorRT's speed."


def _estimated(run: Results) -> Iterator[str]:
    outlooks = [speed.outlook(each.estimate) for each in run.quantised.values() if each.estimate]
    yield from outlooks
    if run.times:
        yield "Only ONNX Runtime was timed, which never stands for TensorRT."
    yield "The speed is only estimated." if outlooks else "The speed was not measured."
    yield speed.HOW_TO_MEASURE


def what_to_ship(judgement: Judgement) -> Choice:
    run = judgement.run
    if run is None:
        return Choice(None, False, (), "")
    failing = tuple(name for name in run.outcomes if judgement.failure(name))
    passing = [name for name in run.outcomes if name not in failing]
    parted = tuple(name for name, each in run.precisions.items() if each.parting)
    timed = {name: each for name, each in run.times.items() if not each.is_other_runtime}
    # A time decides nothing unless each precision that might be shipped has one.
    is_measured = bool(timed) and all(name in timed for name in passing if name != REFERENCE)
    on_speed = " ".join(_measured(timed) if is_measured else _estimated(run))
    if judgement.verdict == "error":
        is_said = any(speed.HOW_TO_MEASURE in each for each in judgement.problems)
        is_idle = is_said or parted or len(run.outcomes) == 1
        return Choice(None, is_measured, (), "" if is_idle else on_speed, parted)
    chosen = None
    if is_measured and timed.keys() & set(passing):
        chosen = _by_the_clock(passing, timed)
    elif passing:
        chosen = _by_estimate(passing, run)
    # Nobody needs to time what cannot be shipped.
    needs_speed = is_measured or any(name in QUANTIZED for name in passing)
    return Choice(chosen, is_measured, failing, on_speed if needs_speed else "", parted)
