"""`report/index.html`: one page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from narrowgauge.common.precisions import REFERENCE, lowest_precision
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.tables import by_class, footer, shown_table
from narrowgauge.evaluation.task import Scored, Task, Truth
from narrowgauge.lint.dla import DlaVerdict
from narrowgauge.lint.text import dla_outlook
from narrowgauge.lint.verdict import LintVerdict
from narrowgauge.report import TEMPLATES, charts, text
from narrowgauge.report.thumbnails import thumbnails

CLASSES_SHOWN = 12
FINDINGS_SHOWN = 6
# Lint's remedies are edits to a graph, and a project's user edits settings.
_COSTLY_SETTINGS = {
    "calibration.extra_nodes": True,
    "calibration.shifting_padded": True,
    "calibration.float_type": "fp32",
}


@dataclass(frozen=True, kw_only=True)
class Page:
    judgement: Judgement
    results: Results
    lints: Mapping[str, LintVerdict | DlaVerdict]  # by precision
    task: Task
    truth: Truth
    runs: Mapping[str, Scored]  # by precision
    batches: Path  # the folder of the evaluation samples
    most_thumbnails: int
    worst_layers: Sequence[Mapping[Any, Any]]
    planned: pd.DataFrame  # each layer's precision in the INT8 graph
    built: pd.DataFrame  # and in each engine
    provenance: Mapping[str, str]
    settings: Mapping[str, Any]

    def _class_changes(self, precision: str) -> dict[str, Any]:
        before = by_class(self.runs[REFERENCE].marks)
        after = by_class(self.runs[precision].marks)
        column = self.task.class_metric.name
        if column not in before:
            return {"total": 0}
        change = (after[column] - before[column]).round(2)
        change = change[change != 0]
        largest = change.abs().nlargest(CLASSES_SHOWN).index
        rows = [
            (self.truth.class_name(label), before[column][label], after[column][label], delta)
            for label, delta in zip(largest, change[largest], strict=True)
        ]
        return {
            "rows": sorted(rows, key=lambda row: row[3]),
            "measure": self.task.class_metric.title,
            "changed": len(change),
            "total": len(before),
            "widest": change.abs().max(),
        }

    def _layer_precisions(self) -> pd.DataFrame:
        engines = {
            f"{engine} engine": rows.set_index("layer")["precision"]
            for engine, rows in self.built.groupby("engine", sort=False)
        }
        planned = {"int8 graph": self.planned.set_index("layer")["precision"]}
        if "int8" not in self.runs or self.planned.empty:
            planned = {}
        return pd.DataFrame({**engines, **planned}, index=self._layers()).fillna("")

    def _layers(self) -> list[str]:
        return list(dict.fromkeys([*self.built["layer"], *self.planned["layer"]]))

    def _costly_settings(self) -> list[str]:
        return [
            f"{key}={str(value).lower()}"
            for key, value in _COSTLY_SETTINGS.items()
            if self.settings.get(key) == value
        ]

    def html(self) -> str:
        precision = lowest_precision(self.runs)
        subject = precision.upper()
        changes = None
        if precision != REFERENCE:
            before = self.runs[REFERENCE]
            changes = self.task.changes(before, self.runs[precision], self.truth, subject)
        pictures = thumbnails(
            changes.samples if changes else (), self.batches, self.most_thumbnails
        )
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(
            page=self,
            subject=subject,
            headline=text.headline(self.judgement),
            accuracy=shown_table(self.results),
            footer=footer(self.results),
            cost_legends=list(dict.fromkeys(map(text.cost_legend, self.judgement.costs))),
            dla_outlook=dla_outlook,
            costly_settings=self._costly_settings(),
            findings_shown=FINDINGS_SHOWN,
            checks=text.checks_table(self.judgement),
            drops=charts.drops(self.judgement),
            precisions=self._layer_precisions(),
            has_float_layers="int8" in self.runs
            and self.planned["precision"].isin(["fp16", "fp32"]).any(),
            evidence=self.built["evidence"].unique().tolist(),
            classes=self._class_changes(precision),
            changes=changes,
            thumbnails=pictures,
            has_boxes=any(each.boxes for each in pictures),
            has_details=any(each.details for each in pictures),
        )
