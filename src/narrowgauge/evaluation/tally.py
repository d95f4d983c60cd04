"""The checks that were made of a run, and the verdict that they add up to."""

import math
from dataclasses import dataclass, field
from typing import Literal

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.checks import Check, Limits, Verdict
from narrowgauge.evaluation.intervals import Estimate, Flips
from narrowgauge.evaluation.result import EngineTime, EstimatedSpeed
from narrowgauge.evaluation.results import Results


@dataclass
class Tally:
    limits: Limits
    checks: list[Check] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each a reason why it cannot pass
    notes: list[str] = field(default_factory=list)  # warnings that leave the verdict as it is
    remarks: list[str] = field(default_factory=list)  # less than warnings
    costs: list[EstimatedSpeed] = field(default_factory=list)  # the baseline's first
    timings: list[EngineTime] = field(default_factory=list)  # the baseline's first
    run: Results | None = None  # once it is judged against FP32

    @property
    def verdict(self) -> Verdict:
        if self.obstacles():
            return "error"
        found = {check.verdict for check in self.checks}
        return "fail" if "fail" in found else "inconclusive" if "inconclusive" in found else "pass"

    @property
    def exit_status(self) -> int:
        return 2 if self.obstacles() else int(any(map(self.fails, self.checks)))

    def obstacles(self) -> list[str]:
        """Why there is no verdict."""
        if self.problems or self.checks:
            return self.problems
        if self.run and len(self.run.outcomes) == 1:
            return ["Only FP32 was run. Add another precision to `precisions`."]
        return ["No limit applies to this run. Set one under `compare`."]

    def fails(self, check: Check) -> bool:
        if check.verdict != "inconclusive":
            return check.verdict == "fail"
        if self.limits.inconclusive == "measured":
            return not check.is_within_limit
        return self.limits.inconclusive == "fail"

    def deciding_check(self, precision: str | None = None) -> Check:
        """The check that the verdict rests on most. In a pass, the one nearest to its limit."""

        def weight(check: Check) -> tuple[object, ...]:
            worst = (check.verdict == "fail", self.fails(check), check.verdict != "pass")
            return (*worst, check.allowance_used, check.against == REFERENCE)

        # Reversed, so that of equals the lowest precision is named.
        checks = (each for each in reversed(self.checks) if precision in (None, each.precision))
        return max(checks, key=weight)

    def failure(self, precision: str) -> str | None:
        """The sentence that says why a precision fails the gate, if it does."""
        if any(self.fails(each) for each in self.checks if each.precision == precision):
            return f"{self.deciding_check(precision).sentence()}."
        return None

    def warnings(self) -> list[str]:
        doubts = [check.doubt() for check in self.checks if check.verdict == "inconclusive"]
        return doubts + self.notes

    def add_problem(self, text: str) -> None:
        if text not in self.problems:
            self.problems.append(text)

    def _figure(self, run: Results, precision: str, name: str, remedy: str) -> float | None:
        value = run.precisions[precision].figures.get(name) if precision in run.outcomes else None
        if isinstance(value, int | float) and math.isfinite(value):
            return value
        state = "missing" if value is None else "NaN" if value != value else repr(value)
        self.add_problem(f"In {run.name}, {precision}'s {name} is {state}. {remedy}")
        return None

    def check(
        self,
        subject: tuple[str, str, str],
        found: Estimate,
        bound: Literal["at most", "at least"],
        limit: float,
        runtime: str,
        style: str = ".2f",
        unit: str = "%",
    ) -> None:
        """`subject` is the precision, what it is set against, and the measure."""
        low, high = found.interval
        ends = [end <= limit if bound == "at most" else end >= limit for end in (low, high)]
        verdict: Verdict = "pass" if all(ends) else "inconclusive" if any(ends) else "fail"
        self.checks.append(
            Check(
                *subject,
                value=found.value,
                low=low,
                high=high,
                bound=bound,
                limit=limit,
                verdict=verdict,
                lost=found.lost if isinstance(found, Flips) else None,
                gained=found.gained if isinstance(found, Flips) else None,
                samples=found.samples,
                samples_needed=found.samples_to_decide(limit) if len(set(ends)) > 1 else None,
                runtime=runtime,
                style=style,
                unit=unit,
            )
        )
