"""Tables and verdicts for a terminal, for Markdown and as JSON."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from narrowgauge.evaluation.checks import Check, sign_of_loss
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.result import EngineTime, EstimatedSpeed
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.shipping import what_to_ship
from narrowgauge.evaluation.tables import (
    ESTIMATES_LEGEND,
    RELATIVE_COSTS,
    formatted,
    signed,
    table_text,
)

FORMAT_VERSION = 1
ChangedSettings = Mapping[str, tuple[Any, Any]]


def escaped(text: object) -> str:
    """Text that Markdown shows as it is."""
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
    inert = re.sub(special, r"\\\g<0>", " ".join(str(text).split()))
    # No backslash stops a forge from reading @name and #1; a space of no width does.
    return re.sub(r"(?<!\w)[@#](?=\w)", r"\g<0>&#8203;", inert)


def markdown_table(table: pd.DataFrame) -> str:
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(escaped, row)) + " |" for row in rows)


def outcome(judgement: Judgement, check: Check) -> str:
    """What a check counts as, in the words of the verdict."""
    word = "fail" if judgement.fails(check) else "pass"
    return f"{word}, not proven" if check.verdict == "inconclusive" else word


def _row(judgement: Judgement, check: Check) -> dict[str, str]:
    style = check.telling_style
    measure, bound = check.measure, check.bound
    figures = (check.value, check.low, check.high, check.limit)
    value, low, high, limit = (f"{each:{style}}" for each in figures)
    if check.change:
        measure = f"{check.change.metric.title} change"
        sign = sign_of_loss(check.change.metric)
        value, low, high, limit = (signed(sign * each, style) for each in figures)
        if sign < 0:
            low, high, bound = high, low, "at least"
    return {
        "precision": check.precision,
        "against": check.against,
        "measure": measure,
        "value": value,
        "95% interval": "" if check.low == check.high else f"{low} to {high}",
        "lost/gained": "" if check.lost is None else f"{check.lost}/{check.gained}",
        "limit": f"{bound} {limit}",
        "verdict": outcome(judgement, check),
    }


def headline(judgement: Judgement) -> str:
    """The verdict. Its first word goes with the exit status of `compare`."""
    if judgement.verdict == "error":
        return f"No verdict: {judgement.obstacles()[0]}"
    opening = "Fail" if judgement.exit_status else "Pass"
    if judgement.verdict == "inconclusive":
        opening += ", though not proven"
    return f"{opening}: {judgement.deciding_check().sentence()}."


def _outputs(names: Sequence[str]) -> str:
    return f"the output{'s' if len(names) > 1 else ''} {', '.join(names)}"


def blind_spots(judgement: Judgement) -> Iterator[str]:
    """The outputs of which the verdict says little or nothing."""
    if run := judgement.run:
        rows = run.precisions.values()
        if unread := list({name: 0 for row in rows for name in row.unread_errors}):
            yield f"The task does not score {_outputs(unread)}, so only the raw error is judged."
        if run.unmeasured:
            yield f"No figure covers {_outputs(run.unmeasured)}."


def verdict_lines(judgement: Judgement) -> list[str]:
    """The one answer, with which the terminal, Markdown and summary.txt all end or begin."""
    lines = [headline(judgement), *blind_spots(judgement), what_to_ship(judgement).sentences()]
    return list(filter(None, lines))


def _changes_table(changes: ChangedSettings) -> pd.DataFrame:
    rows = [
        (key, *(json.dumps(value, ensure_ascii=False) for value in pair))
        for key, pair in changes.items()
    ]
    return pd.DataFrame(rows, columns=["changed setting", "before", "now"])


def cost_legend(cost: EstimatedSpeed) -> str:
    return f"{ESTIMATES_LEGEND}, for {cost.tuned_for} at a batch of {cost.batch}."


def run_text(results: Results, task: str, judgement: Judgement) -> str:
    """What a run of the pipeline ends with."""
    lines = [f"{table_text(results)} The task is {task}."]
    for cost in judgement.costs:
        if cost_legend(cost) not in lines:
            lines.append(cost_legend(cost))
        if count := cost.lint_findings:
            findings = "1 finding" if count == 1 else f"{count} findings"
            lines.append(f"lint has {findings} on {cost.precision}, which the report lists.")
    return "\n".join([*lines, *_messages(judgement), *verdict_lines(judgement)])


def _timings_table(timings: Sequence[EngineTime]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "precision": each.precision,
            "in": each.run,
            "timed by": each.source,
            "batch": each.batch,
            "ms a batch": f"{each.latency_median_ms:.3f}",
            "speed-up": each.speedup_text(),
        }
        for each in timings
    )


def _costs_table(costs: Sequence[EstimatedSpeed]) -> pd.DataFrame:
    table = pd.DataFrame(map(dict, costs))
    shown = table[["precision", "run", "tuned_for", "batch"]].join(formatted(table, RELATIVE_COSTS))
    shown["lint findings"] = table["lint_findings"]
    return shown.rename(columns={"run": "in", "tuned_for": "tuned for"})


def _tables(judgement: Judgement) -> Iterator[tuple[pd.DataFrame, str]]:
    """Each with its legend."""
    if checks := judgement.checks:
        runtimes = " and ".join(dict.fromkeys(check.runtime for check in checks))
        table = pd.DataFrame(_row(judgement, check) for check in checks)
        yield table, f"{checks[0].samples:,} samples. Figures from {runtimes}."
    if judgement.timings:
        yield _timings_table(judgement.timings), "Speed-ups are over FP16, with 95% intervals."
    if judgement.costs:
        yield _costs_table(judgement.costs), f"{ESTIMATES_LEGEND}."


def _messages(judgement: Judgement) -> list[str]:
    return [
        # The first is the verdict's own sentence.
        *(f"error: {problem}" for problem in judgement.obstacles()[1:]),
        *(f"warning: {warning}" for warning in judgement.warnings()),
        *(f"note: {remark}" for remark in judgement.remarks),
    ]


def as_terminal(judgement: Judgement, changes: ChangedSettings) -> str:
    parts = [_changes_table(changes).to_string(index=False)] if changes else []
    for table, legend in _tables(judgement):
        parts += [table.to_string(index=False), legend]
    return "\n\n".join([*parts, "\n".join([*_messages(judgement), *verdict_lines(judgement)])])


def as_markdown(judgement: Judgement, changes: ChangedSettings) -> str:
    first, *others = map(escaped, verdict_lines(judgement))
    parts = [f"### {first}", *others]
    if messages := _messages(judgement):
        parts.append("\n".join(f"- {escaped(message)}" for message in messages))
    for table, legend in _tables(judgement):
        parts += [markdown_table(table), escaped(legend)]
    if changes:
        parts.append(markdown_table(_changes_table(changes)))
    return "\n\n".join(parts)


def as_json(judgement: Judgement, changes: ChangedSettings) -> str:
    content = {
        "format_version": FORMAT_VERSION,
        "verdict": judgement.verdict,
        "exit_status": judgement.exit_status,
        "checks": list(map(asdict, judgement.checks)),
        "problems": judgement.obstacles(),
        "warnings": judgement.warnings(),
        "notes": judgement.remarks,
        "estimated_costs": list(map(dict, judgement.costs)),
        "timings": list(map(dict, judgement.timings)),
        "ship": what_to_ship(judgement).precision,
        "unmeasured_outputs": judgement.run.unmeasured if judgement.run else (),
        "changed_settings": {key: {"before": a, "now": b} for key, (a, b) in changes.items()},
    }
    return json.dumps(content, indent=2)
