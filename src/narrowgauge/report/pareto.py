"""A sweep's plot of accuracy against size or latency."""

from pathlib import Path

from matplotlib.figure import Figure

from narrowgauge.evaluation.ranking import Ranking
from narrowgauge.evaluation.tables import columns_for

POINTS_NAMED = 10


def save_plot(ranking: Ranking, path: Path) -> None:
    done = ranking.table[ranking.table["status"] == "done"]
    cost = ranking.cost
    criterion = ranking.criterion.name
    # Only the metric that the runs are judged by has its drop in the table.
    has_bars = ranking.criterion.has_drop and ranking.criterion.drop_name in done
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(done.to_dict("records")):
        colour = "0.7"
        label = None
        if place < POINTS_NAMED:
            values = ", ".join(str(row[key])[-30:] for key in ranking.varied)
            colour = f"C{place}"
            label = f"{row['rank']}. {values}".replace("$", r"\$")
        x, y = row[cost], row[criterion]
        axes.plot(x, y, "o", color=colour, label=label, zorder=len(done) + 3 - place)
        if has_bars:
            sign = 1 if ranking.criterion.higher_is_better else -1
            ends = (y + sign * (row["drop"] - row[end]) for end in ("drop_high", "drop_low"))
            axes.plot([x, x], list(ends), "_-", color=colour, alpha=0.5, linewidth=1)
    front = done[done["pareto"].astype(bool)].sort_values(cost)
    (line,) = axes.step(front[cost], front[criterion], "ko--", where="post", label="Pareto front")
    line.set(linewidth=1, markersize=13, fillstyle="none")
    axes.set(xlabel=columns_for(())[cost].heading, ylabel=ranking.criterion.heading)
    axes.ticklabel_format(useOffset=False)
    axes.margins(0.1)
    axes.grid(alpha=0.2)
    note = ". Bars: 95% intervals against FP32" if has_bars else ""
    if cost == "latency_median_ms":
        note += f". {ranking.timed_by}"
    axes.set_title(f"Run by {', '.join(done['runtime'].unique())}{note}", fontsize=9, wrap=True)
    figure.legend(loc="outside right upper", title=",\n".join(ranking.varied), frameon=False)
    figure.savefig(path, dpi=120)
