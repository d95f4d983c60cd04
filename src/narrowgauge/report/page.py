"""`report/index.html`: one page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd

from narrowgauge.tasks.yolo_outputs import CONFIDENT_SCORE
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scored
from narrowgauge.evaluation.tables import footer, shown_columns
from narrowgauge.lint.verdict import Verdict
from narrowgauge.report import TEMPLATES, charts, flips, text

CLASSES_SHOWN = 12
FINDINGS_SHOWN = 6
# Lint's remedies are edits to a graph, and a project's user edits settings.
_COSTLY_SETTINGS = {
    "calibration.extra_nodes": True,
    "calibration.shifting_padded": True,
    "calibration.float_type": "fp32",
}


@dataclass(frozen=True)
class Page:
    judgement: Judgement
    table: pd.DataFrame
    warnings: Sequence[str]
    lint: Verdict | None
    runs: Mapping[str, tuple[Predictions, Scored]]  # by precision, the lowest last
    samples: flips.Samples
    thumbnails: int
    worst_layers: Sequence[Mapping[Any, Any]]
    planned: pd.DataFrame  # each layer's precision in the INT8 graph
    built: pd.DataFrame  # and in each engine
    provenance: Mapping[str, str]
    settings: Mapping[str, Any]

    def _class_changes(self, precision: str) -> dict[str, Any]:
        before, after = (self.runs[name][1].classes for name in ("fp32", precision))
        column = "map" if "map" in before else "recall"
        change = (after[column] - before[column]).round(2)
        change = change[change != 0]
        largest = change.abs().nlargest(CLASSES_SHOWN).index
        rows = [
            (self.samples.class_name(label), before[column][label], after[column][label], delta)
            for label, delta in zip(largest, change[largest], strict=True)
        ]
        return {
            "rows": sorted(rows, key=lambda row: row[3]),
            "measure": "mAP" if column == "map" else "recall",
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
        precision = list(self.runs)[-1]
        before, after = self.runs["fp32"], self.runs[precision]
        was, now, confusion = before[0].scores, after[0].scores, []
        if was is not None and now is not None:
            flipped = flips.changed_answers(self.samples, was, now)
            confusion = flips.added_confusion(self.samples, was, now)
        else:
            flipped = flips.changed_boxes(self.samples, before, after)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(
            page=self,
            subject=precision.upper(),
            has_labels=self.samples.manifest.labels is not None,
            is_detector=after[1].found_boxes is not None,
            metrics=after[1].metrics,
            headline=text.headline(self.judgement),
            accuracy=shown_columns(self.table),
            footer=footer(self.table),
            cost_legends=list(map(text.cost_legend, self.judgement.costs)),
            findings=self.lint.findings if self.lint else (),
            costly_settings=self._costly_settings(),
            findings_shown=FINDINGS_SHOWN,
            checks=text.checks_table(self.judgement),
            drops=charts.drops(self.judgement),
            precisions=self._layer_precisions(),
            has_float_layers="int8" in self.runs
            and self.planned["precision"].isin(["fp16", "fp32"]).any(),
            evidence=self.built["evidence"].unique().tolist(),
            classes=self._class_changes(precision),
            confusion=confusion,
            flipped=len(flipped),
            thumbnails=self.samples.with_pictures(flipped, self.thumbnails),
            confident_score=CONFIDENT_SCORE,
        )
