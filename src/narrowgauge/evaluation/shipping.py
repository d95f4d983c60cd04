"""What to ship: the fastest precision that passes the gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.evaluation import speed
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results


@dataclass(frozen=True)
class Choice:
    precision: str | None  # None if there is no verdict, or if every precision fails
    is_measured: bool  # whether times of the project's own runtime decided it
    failing: tuple[str, ...]
    on_speed: str  # sentences

    def sentences(self) -> str:
        opening = [f"Ship {self.precision.upper()}."] if self.precision else []
        if self.failing:
            verb = "fails" if len(self.failing) == 1 else "fail"
            opening.append(f"{' and '.join(map(str.upper, self.failing))} {verb} the gate.")
        return " ".join(filter(None, [*opening, self.on_speed]))


def _by_the_clock(passing: Sequence[str], timed: Mapping[str, speed.Timing]) -> str:
    rivals = [timed[name] for name in passing if name in timed]
    if "fp16" in passing and "fp16" in timed:
        # A gain that may be noise is not worth any loss of accuracy.
        rivals = [each for each in rivals if each.beats_fp16]
        if not any(each.precision in QUANTIZED for each in rivals):
            return "fp16"
    return min(rivals, key=lambda each: each.latency_median_ms).precision


def _by_estimate(passing: Sequence[str], run: Results) -> str:
    quantised = [name for name in passing if name in QUANTIZED]
    hopeful = [name for name in quantised if run.summary[name].get("estimated_faster", True)]
    preferred = (*hopeful, "fp16", *quantised, REFERENCE)
    return next(name for name in preferred if name in passing)


def _measured(timed: Mapping[str, speed.Timing]) -> Iterator[str]:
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
    outlooks = list(filter(None, (speed.outlook(run.summary, name) for name in QUANTIZED)))
    yield from outlooks
    if speed.timings(run):
        yield "Only ONNX Runtime was timed, which never stands for TensorRT."
    yield "The speed is only estimated." if outlooks else "The speed was not measured."
    yield speed.HOW_TO_MEASURE


def what_to_ship(judgement: Judgement) -> Choice:
    run = judgement.run
    if run is None:
        return Choice(None, False, (), "")
    failing = tuple(name for name in run.outcomes if judgement.failure(name))
    passing = [name for name in run.outcomes if name not in failing]
    timed = speed.deciding_timings(run)
    # A time decides nothing unless each precision that might be shipped has one.
    is_measured = bool(timed) and all(name in timed for name in passing if name != REFERENCE)
    on_speed = " ".join(_measured(timed) if is_measured else _estimated(run))
    if judgement.verdict == "error":
        is_said = any(speed.HOW_TO_MEASURE in each for each in judgement.problems)
        return Choice(None, is_measured, (), "" if is_said or len(run.outcomes) == 1 else on_speed)
    chosen = None
    if is_measured and timed.keys() & set(passing):
        chosen = _by_the_clock(passing, timed)
    elif passing:
        chosen = _by_estimate(passing, run)
    # Nobody needs to time what cannot be shipped.
    needs_speed = is_measured or any(name in QUANTIZED for name in passing)
    return Choice(chosen, is_measured, failing, on_speed if needs_speed else "")
