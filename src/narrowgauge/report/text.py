"""Tables and verdicts for a terminal, for Markdown and as JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from narrowgauge.evaluation.checks import Check
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.speed import Cost
from narrowgauge.evaluation.tables import ESTIMATES_LEGEND, RELATIVE_COSTS, formatted, table_text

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


def interval_text(low: float, high: float, style: str = ".2f") -> str:
    return "" if pd.isna(low) or low == high else f"{low:{style}} to {high:{style}}"


def _row(check: Check) -> dict[str, str]:
    style = check.style
    return {
        "precision": check.precision,
        "against": check.against,
        "measure": check.measure,
        "value": f"{check.value:{style}}",
        "95% interval": interval_text(check.low, check.high, style),
        "lost/gained": "" if check.lost is None else f"{check.lost}/{check.gained}",
        "limit": f"{check.bound} {check.limit:{style}}",
        "verdict": check.verdict,
    }


def checks_table(judgement: Judgement) -> pd.DataFrame:
    return pd.DataFrame(map(_row, judgement.checks))


def headline(judgement: Judgement) -> str:
    if judgement.verdict == "error":
        return "No verdict: the comparison could not be made in full"
    opening = judgement.verdict.capitalize()
    if judgement.verdict == "inconclusive":
        counted = "regression" if judgement.exit_status else "pass"
        opening = f"Not proven, which counts as a {counted}"
        if judgement.limits.inconclusive == "measured":
            opening = f"Not proven, but by the measured figure it counts as a {counted}"
    return f"{opening}: {judgement.deciding_check().sentence()}"


def _changes_table(changes: ChangedSettings) -> pd.DataFrame:
    rows = [
        (key, *(json.dumps(value, ensure_ascii=False) for value in pair))
        for key, pair in changes.items()
    ]
    return pd.DataFrame(rows, columns=["changed setting", "before", "now"])


def cost_legend(cost: Cost) -> str:
    return f"{ESTIMATES_LEGEND}, for {cost.tuned_for} at a batch of {cost.batch}."


def run_text(results: Results, task: str, judgement: Judgement) -> str:
    """What a run of the pipeline ends with."""
    lines = [f"{table_text(results)} The task is {task}."]
    for cost in judgement.costs:
        if cost_legend(cost) not in lines:
            lines.append(cost_legend(cost))
        if count := cost.lint_findings:
            findings = "1 finding" if count == 1 else f"{count} findings"
            lines.append(f"lint has {findings} on {cost.precision}; the report says what to do.")
    lines += [f"warning: {warning}" for warning in judgement.notes]
    lines += [f"note: {remark}" for remark in judgement.remarks]
    if judgement.verdict != "error":
        lines.append(f"{headline(judgement)}.")
    elif judgement.problems:
        lines += [f"No verdict: {problem}" for problem in judgement.problems]
    return "\n".join(lines)


def _costs_table(costs: Sequence[Cost]) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, costs))
    shown = table[["precision", "run", "tuned_for", "batch"]].join(formatted(table, RELATIVE_COSTS))
    shown["lint findings"] = table["lint_findings"]
    return shown.rename(columns={"run": "in", "tuned_for": "tuned for"})


def _footer(judgement: Judgement) -> str:
    runtimes = " and ".join(dict.fromkeys(check.runtime for check in judgement.checks))
    return f"{judgement.checks[0].samples:,} samples. Figures from {runtimes}."


def _messages(judgement: Judgement) -> list[str]:
    return [
        *(f"error: {problem}" for problem in judgement.problems),
        *(f"warning: {warning}" for warning in judgement.warnings()),
        *(f"note: {remark}" for remark in judgement.remarks),
    ]


def as_terminal(judgement: Judgement, changes: ChangedSettings) -> str:
    parts = []
    if changes:
        parts.append(_changes_table(changes).to_string(index=False))
    if judgement.checks:
        parts += [checks_table(judgement).to_string(index=False), _footer(judgement)]
    if judgement.costs:
        parts += [_costs_table(judgement.costs).to_string(index=False), f"{ESTIMATES_LEGEND}."]
    return "\n\n".join([*parts, "\n".join([*_messages(judgement), f"{headline(judgement)}."])])


def as_markdown(judgement: Judgement, changes: ChangedSettings) -> str:
    parts = [f"### {escaped(headline(judgement))}"]
    if messages := _messages(judgement):
        parts.append("\n".join(f"- {escaped(message)}" for message in messages))
    if judgement.checks:
        parts += [markdown_table(checks_table(judgement)), escaped(_footer(judgement))]
    if judgement.costs:
        parts += [markdown_table(_costs_table(judgement.costs)), f"{ESTIMATES_LEGEND}."]
    if changes:
        parts.append(markdown_table(_changes_table(changes)))
    return "\n\n".join(parts)


def as_json(judgement: Judgement, changes: ChangedSettings) -> str:
    content = {
        "format_version": FORMAT_VERSION,
        "verdict": judgement.verdict,
        "exit_status": judgement.exit_status,
        "checks": list(map(asdict, judgement.checks)),
        "problems": judgement.problems,
        "warnings": judgement.warnings(),
        "notes": judgement.remarks,
        "estimated_costs": list(map(asdict, judgement.costs)),
        "changed_settings": {key: {"before": a, "now": b} for key, (a, b) in changes.items()},
    }
    return json.dumps(content, indent=2)
