"""A sweep's ranking, for a terminal or as Markdown."""

import pandas as pd

from narrowgauge.evaluation.checks import sign_of_loss
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.ranking import Ranking, finest_distance
from narrowgauge.evaluation.tables import ESTIMATES_LEGEND, RELATIVE_COSTS, formatted, signed
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.report.text import escaped, markdown_table


def _change(done: pd.DataFrame, drop: str, metric: Metric) -> list[str]:
    """A column of drops as changes in the metric, with their intervals."""
    cells = []
    changes = sign_of_loss(metric) * done[[drop, f"{drop}_low", f"{drop}_high"]].to_numpy()
    for value, *ends in changes:
        low, high = (signed(end, metric.style) for end in sorted(ends))
        interval = "" if low == high else f" ({low} to {high})"
        cells.append("" if pd.isna(value) else signed(value, metric.style) + interval)
    return cells


def _shown(ranking: Ranking, done: pd.DataFrame) -> pd.DataFrame:
    shown = done[["rank", *ranking.varied]].astype(str)
    if set(done["precision"]) != {INT8.name}:
        shown["precision"] = done["precision"]
    judged = [metric for metric in ranking.metrics if metric.has_drop and metric.drop_name in done]
    metrics = [ranking.criterion, *judged, finest_distance(ranking.metrics) or ranking.criterion]
    wanted = dict.fromkeys([*(metric.name for metric in metrics), ranking.cost, *RELATIVE_COSTS])
    shown = shown.join(formatted(done, (name for name in wanted if name in done), metrics))
    # The drops are those of the metric that the runs are judged by.
    main = ranking.judged or ranking.criterion
    for column, heading in (("drop", "change from FP32"), ("behind", "from the first")):
        if column in done:
            shown[heading] = _change(done, column, main)
    return shown.assign(Pareto=done["pareto"].map({True: "yes", False: ""}))


def ranking_text(ranking: Ranking, *, markdown: bool) -> str:
    table = ranking.table
    plain = escaped if markdown else str
    done = table[table["status"] == "done"]
    parts = []
    if not done.empty:
        shown = _shown(ranking, done)
        samples = " or ".join(f"{count:,}" for count in done["samples"].unique())
        runtimes = ", ".join(done["runtime"].unique())
        parts += [
            markdown_table(shown) if markdown else shown.to_string(index=False),
            plain(f"{samples} samples, run by {runtimes}. Intervals are paired, and 95%."),
        ]
        if ranking.cost == "latency_median_ms":
            parts.append(plain(f"{ranking.timed_by}."))
        if RELATIVE_COSTS[0] in done:
            parts.append(plain(f"{ESTIMATES_LEGEND}, for each point's tuned_for."))
    for row in table[table["status"] == "failed"].to_dict("records"):
        typed = " ".join(f"{key}={row[key]}" for key in ranking.varied)
        parts.append(plain(f"failed: {typed}. See {row['log']}"))
    parts += [plain(f"warning: {warning}") for warning in ranking.warnings]
    if not done.empty:
        if "behind" in done and (tied := int((done["behind_low"].iloc[1:] <= 0).sum())):
            finest = finest_distance(ranking.metrics)
            hint = ""
            if finest and finest != ranking.criterion:
                hint = f" --rank-by {finest.name} is less noisy."
            parts.append(f"These samples cannot tell the first from {tied} of the others.{hint}")
        command = f"dvc exp apply {done['name'].iloc[0]}"
        parts.append("To apply the first: " + (f"`{command}`" if markdown else command))
    return "\n\n".join(parts)
