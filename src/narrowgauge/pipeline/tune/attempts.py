"""Trying one candidate: its graph, its accuracy, and its time or else its estimated cost."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.engine_build import BuildError
from narrowgauge.common.files import digest
from narrowgauge.common.graphs import save_graph
from narrowgauge.cost.measured import measured_cost
from narrowgauge.lint.verdict import lint
from narrowgauge.pipeline.tune.device_runs import DeviceRuns, Runnable
from narrowgauge.pipeline.tune.journal import Journal
from narrowgauge.pipeline.tune.judge import Judge, Ruling
from narrowgauge.quantize.mixes import Mixes
from narrowgauge.quantize.number_formats import FP8, INT8
from narrowgauge.quantize.quantizer import Quantized, Quantizer
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.tuned import TunedPlan
from narrowgauge.runner.files import json_hash
from narrowgauge.runner.timing import Timing
from narrowgauge.tuning.space import FP16, Candidate, Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pace:
    latency_ms: float
    speedups: tuple[float, float, float]  # over FP16, and the ends of its 95% interval

    @classmethod
    def of(cls, timing: Timing, fp16: Timing) -> "Pace":
        return cls(timing.median_ms, timing.speedup_over(fp16))


@dataclass(frozen=True)
class Attempted:
    name: str
    plan: TunedPlan
    graph: Path
    ruling: Ruling
    took_a_build: bool = True
    runnable: Runnable | None = None
    pace: Pace | None = None
    estimated_bytes: float | None = None  # as a multiple of FP16's
    shares: list[tuple[frozenset[int], float]] = field(default_factory=list)

    def speed(self) -> str:
        if self.pace:
            speedup, low, high = self.pace.speedups
            gain = f", a speed-up of {speedup:.2f} over FP16 (95% interval {low:.2f} to {high:.2f})"
            return f"{self.pace.latency_ms:.3f} ms{gain if self.plan.precision != FP16 else ''}"
        if self.estimated_bytes is None:
            return "not built"
        return f"an estimated {self.estimated_bytes:.2f} of FP16's bytes"

    def contents(self) -> str:
        counts = sorted(Counter(self.plan.layers.values()).items(), reverse=True)
        layers = (f"{count} {name.upper()}" for name, count in counts)
        return ", ".join([f"{' and '.join(layers)} layers", *self.plan.techniques])

    def trial(self, candidate: Candidate) -> Trial:
        cost = 1 / self.pace.speedups[0] if self.pace else self.estimated_bytes or math.inf
        ruling = self.ruling
        return Trial(
            candidate,
            cost,
            dict(self.shares),
            error=math.inf if ruling.error is None else ruling.error,
            allowance_used=max((each.allowance_used for each in ruling.checks), default=math.inf),
            passes=ruling.passes,
            took_a_build=self.took_a_build,
        )


@dataclass
class Attempts:
    quantizer: Quantizer
    mixes: Mixes
    judge: Judge
    journal: Journal
    device: DeviceRuns | None
    batch: int  # which the estimate is for
    most: int
    made: dict[Candidate, Attempted] = field(default_factory=dict)
    _plain_schemes: dict[Candidate, Scheme] = field(default_factory=dict)

    def _quantized(self, candidate: Candidate) -> Quantized:
        if candidate.is_fp16:
            return Quantized(self.quantizer.in_fp16(), Scheme())
        plan = self.mixes.plan(candidate)
        return self.quantizer.quantized(plan, FP8 if FP8 in plan.formats.values() else INT8)

    def plain_scheme(self, candidate: Candidate) -> Scheme:
        """That of a plain candidate. It is fitted again only after an interruption."""
        return self._plain_schemes.pop(candidate, None) or self._quantized(candidate).scheme

    def _estimated(self, candidate: Candidate, model: ir.Model, tried: Attempted) -> Attempted:
        """The whole is lint's figure, as in the report, since that counts the added nodes too."""
        linted_as = self.quantizer.placement.linted_as
        moved = 1 if candidate.is_fp16 else lint(model, linted_as, self.batch).relative_bytes
        shares = self.mixes.estimated(candidate).shares
        return replace(tried, estimated_bytes=moved, shares=list(shares.items()))

    def _measured(self, device: DeviceRuns, model: ir.Model, tried: Attempted) -> Attempted:
        fp16 = self.made.get(self.mixes.fp16)
        try:
            runnable = device.build(model, tried.graph, tried.plan.precision)
        except BuildError as error:
            if fp16 is None:
                raise
            return replace(tried, ruling=replace(tried.ruling, passes=False, fault=str(error)))
        ruling = tried.ruling
        if device.machine.builds_engines and ruling.passes:  # an engine may part from its graph
            ruling = self.judge.ruling(partial(device.predict, runnable), runnable.precision)
        baseline = {FP16: fp16.runnable} if fp16 and fp16.runnable else {}
        timings = device.time({**baseline, tried.name: runnable})
        return replace(
            tried,
            ruling=ruling,
            runnable=runnable,
            pace=Pace.of(timings[tried.name], timings[FP16]),
            shares=list(self.mixes.shares(measured_cost(timings[tried.name])).items()),
        )

    def _attempted(self, candidate: Candidate, key: str, plain_name: str | None) -> Attempted:
        name = plain_name or f"mix {sum(e.name.startswith('mix') for e in self.made.values()) + 1}"
        made = self._quantized(candidate)
        if plain_name:
            self._plain_schemes[candidate] = made.scheme
        graph = self.journal.folder / key / f"{name.replace(' ', '')}.onnx"
        save_graph(made.model, graph, seal=not candidate.is_fp16)
        plan = replace(self.mixes.tuned_plan(candidate), graph=f"sha256:{digest(graph)}")
        tried = Attempted(name, plan, graph, self.judge.ruling_on_graph(made.model, plan.precision))
        if self.device is None:
            return self._estimated(candidate, made.model, tried)
        if plain_name or tried.ruling.passes:
            return self._measured(self.device, made.model, tried)
        return replace(tried, took_a_build=False)

    def attempt(self, candidate: Candidate, plain_name: str | None = None) -> Trial:
        count = 1 + sum(each.took_a_build for each in self.made.values())
        log.info("trying candidate %d of at most %d", count, self.most)
        key = json_hash([candidate.precisions, sorted(candidate.techniques)])[:16]
        work = partial(self._attempted, candidate, key, plain_name)
        tried = self.made[candidate] = self.journal.once(key, Attempted, work)
        outcome = "passes" if tried.ruling.passes else "fails"
        figures = (tried.contents(), outcome, tried.speed(), tried.ruling.sentence())
        log.info("%s (%s) %s: %s. %s", tried.name, *figures)
        return tried.trial(candidate)

    def time_together(self, candidates: Sequence[Candidate]) -> dict[Candidate, Timing]:
        assert self.device is not None
        tried = [self.made[each] for each in candidates]
        timings = self.device.time({each.name: each.runnable for each in tried if each.runnable})
        return {each: timings[self.made[each].name] for each in candidates}
