"""`report/index.html`: one page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd

from narrowgauge.common.feeds import Rows
from narrowgauge.common.precisions import FALLBACK, REFERENCE, lowest_precision
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.shipping import what_to_ship
from narrowgauge.evaluation.tables import by_class, footer, shown_table, signed
from narrowgauge.evaluation.task import Scored, Task, Truth
from narrowgauge.lint.dla import DlaVerdict
from narrowgauge.lint.text import dla_outlook
from narrowgauge.lint.verdict import LintVerdict
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.report import TEMPLATES, answers, charts, text
from narrowgauge.report.devices import device_views
from narrowgauge.report.remedies import excluding
from narrowgauge.report.thumbnails import thumbnails

CLASSES_SHOWN = 12
FINDINGS_SHOWN = 6
SLOWEST_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Page:
    judgement: Judgement
    remedies: Sequence[Advice]
    results: Results
    lints: Mapping[str, LintVerdict | DlaVerdict]  # by precision
    task: Task
    truth: Truth
    runs: Mapping[str, Scored]  # by precision
    images: Rows | None  # the evaluation samples' tensors
    most_thumbnails: int
    worst_layers: Sequence[Mapping[Any, Any]]
    planned: pd.DataFrame  # each layer's precision in the INT8 graph
    built: pd.DataFrame  # and in each engine
    came_quantised: bool = False
    frontier: Mapping[str, Any] | None = None  # the plot of what `tune` tried
    provenance: Mapping[str, str]
    settings: Mapping[str, Any]  # those of its project, if it has one

    def _class_changes(self, precision: str) -> dict[str, Any]:
        before = by_class(self.runs[REFERENCE].marks)
        after = by_class(self.runs[precision].marks)
        column = self.task.class_metric.name
        if column not in before:
            return {"total": 0}
        sign = 1 if self.task.class_metric.higher_is_better else -1
        truth = self.task.truth_of_classes(self.truth)
        table = pd.DataFrame(
            {
                "name": list(map(truth.class_name, before.index)),
                "samples": before.get("samples"),
                "was": before[column],
                "now": after[column],
                "drop": (sign * (before[column] - after[column])).round(6),
            }
        ).dropna(subset="drop")
        changed = table[table["drop"] != 0]
        largest = changed.loc[changed["drop"].abs().nlargest(CLASSES_SHOWN).index]
        return {
            "rows": largest.sort_values("drop", ascending=False).to_dict("records"),
            "all": table.to_dict("records"),
            "has_names": bool(truth.manifest.classes),
            "has_counts": "samples" in before,
            "metric": self.task.class_metric,
            "changed": len(changed),
            "total": len(table),
            "widest": changed["drop"].abs().max(),
        }

    def _layer_precisions(self) -> pd.DataFrame:
        engines = {
            f"{engine} engine": rows.set_index("layer")["precision"]
            for engine, rows in self.built.groupby("engine", sort=False)
        }
        if INT8.name in self.runs and not self.planned.empty:
            engines[f"{INT8.name} graph"] = self.planned.set_index("layer")["precision"]
        return pd.DataFrame(engines, index=self._layers()).fillna("")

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
        return Advice("", excluding([layer], self.settings)).command()

    def _why_no_ranking(self) -> Advice | None:
        if self.worst_layers or INT8.name not in self.runs or not self.settings:
            return None
        if self.came_quantised:
            return Advice("The model came quantised, so there are no float layers to compare with.")
        if not self.planned["precision"].eq(INT8.name).any():
            return Advice("No layer is in INT8, so there is nothing to rank.")
        if not self.settings["report.ranking_samples"]:
            reason = "No layer was ranked, since report.ranking_samples is 0. To rank them:"
            return Advice(reason, {"report.ranking_samples": "16"})
        return Advice("No layer was ranked, since that needs calibration samples.")

    def html(self) -> str:
        precision = lowest_precision(self.runs)
        subject = precision.upper()
        changes = None
        if precision != REFERENCE:
            before = self.runs[REFERENCE]
            changes = self.task.changes(before, self.runs[precision], self.truth, subject)
        pictures = thumbnails(
            changes.samples if changes else (),
            self.truth.manifest,
            self.images,
            self.most_thumbnails,
        )
        accuracy = shown_table(self.results)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        choice = what_to_ship(self.judgement)
        has_verdict = self.judgement.verdict != "error"
        return environment.get_template("page.html").render(
            page=self,
            subject=subject,
            text=text,
            answers=answers,
            signed=signed,
            choice=choice,
            tone=("pass", "fail", "error")[self.judgement.exit_status],
            # Without a verdict, no single check may look like one.
            checks=self.judgement.checks if has_verdict else [],
            warnings=self.judgement.warnings() if has_verdict else self.judgement.notes,
            costs=answers.costs_and_gains(self.results, precision),
            accuracy=accuracy.set_index("precision").T.rename_axis("").reset_index(),
            meanings=answers.meanings(self.results, list(map(str, accuracy.columns[1:]))),
            footer=footer(self.results),
            cost_legends=list(dict.fromkeys(map(text.cost_legend, self.judgement.costs))),
            devices=device_views(self.results),
            dla_outlook=dla_outlook,
            layer_errors=self._layer_errors(),
            no_ranking=self._why_no_ranking(),
            excluding=self._excluding,
            findings_shown=FINDINGS_SHOWN,
            slowest_shown=SLOWEST_SHOWN,
            bars=charts.changes(self.judgement),
            precisions=self._layer_precisions(),
            has_float_layers=INT8.name in self.runs
            and self.planned["precision"].isin([FALLBACK, REFERENCE]).any(),
            evidence=self.built["evidence"].unique().tolist(),
            classes=self._class_changes(precision),
            changes=changes,
            thumbnails=pictures,
        )
