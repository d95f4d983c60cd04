"""`report/index.html`: one page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from narrowgauge.common.precisions import REFERENCE, lowest_precision
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.tables import by_class, footer, shown_table
from narrowgauge.evaluation.task import Scored, Task, Truth
from narrowgauge.lint.dla import DlaVerdict
from narrowgauge.lint.text import dla_outlook
from narrowgauge.lint.verdict import LintVerdict
from narrowgauge.report import TEMPLATES, answers, charts, text
from narrowgauge.report.remedies import excluding
from narrowgauge.report.thumbnails import thumbnails

CLASSES_SHOWN = 12
FINDINGS_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class Page:
    judgement: Judgement
    remedies: Sequence[Advice]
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
        sign = 1 if self.task.class_metric.higher_is_better else -1
        table = pd.DataFrame(
            {
                "name": [self.truth.class_name(label) for label in before.index],
                "samples": before.get("samples"),
                "was": before[column],
                "now": after[column],
                "drop": (sign * (before[column] - after[column])).round(2) + 0.0,
            }
        ).dropna(subset="drop")
        changed = table[table["drop"] != 0]
        largest = changed.loc[changed["drop"].abs().nlargest(CLASSES_SHOWN).index]
        return {
            "rows": largest.sort_values("drop", ascending=False).to_dict("records"),
            "all": table.to_dict("records"),
            "has_counts": "samples" in before,
            "measure": self.task.class_metric.title,
            "changed": len(changed),
            "total": len(table),
            "widest": changed["drop"].abs().max(),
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

    def _layer_errors(self) -> list[str]:
        """Each layer's error as text, in the order of `_layers`."""
        rows = self.planned.dropna(subset="error").to_dict("records")
        texts = {
            row["layer"]: f"{'est. ' if row['error_is_estimate'] else ''}{row['error']:.2g}"
            for row in rows
        }
        return [texts.get(layer, "") for layer in self._layers()]

    def _excluding(self, layer: str) -> str:
        return Advice("", excluding([layer], self.settings)).experiment()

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
        accuracy = shown_table(self.results)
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
            answer=answers.ship_answer(self.judgement),
            limit_origin=answers.limit_origin(self.judgement, self.results),
            costs=answers.costs_and_gains(self.results, precision),
            accuracy=accuracy.set_index("precision").T.rename_axis("").reset_index(),
            meanings=answers.meanings(self.results, list(map(str, accuracy.columns[1:]))),
            footer=footer(self.results),
            cost_legends=list(dict.fromkeys(map(text.cost_legend, self.judgement.costs))),
            dla_outlook=dla_outlook,
            layer_errors=self._layer_errors(),
            excluding=self._excluding,
            findings_shown=FINDINGS_SHOWN,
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
