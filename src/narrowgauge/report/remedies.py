"""What to do after a run, each with the settings or the command that does it."""

import glob
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from narrowgauge.common.precisions import FALLBACK, QUANTIZED, REFERENCE
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.checks import Check
from narrowgauge.evaluation.engines import diagnose_command
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.metric import AGREEMENT
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.shipping import what_to_ship
from narrowgauge.quantize.budget_limits import Limit
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.options import Int8Options

MOST_EXCLUDED = 3
FEW_SAMPLES = 128
# Lint's remedies are edits to a graph, and a project's user edits settings: from, and to.
_COSTLY_SETTINGS = {
    "calibration.extra_nodes": (True, "false"),
    "calibration.shifting_padded": (True, "false"),
    "calibration.float_type": (REFERENCE, FALLBACK),
}
_KEYS_OF_EVERY_METHOD = {"samples", "seed", *(each.name for each in fields(Int8Options))}


def excluding(layers: list[str], settings: Mapping[str, Any]) -> dict[str, str]:
    """The setting that leaves these layers in float, beside those that it names already."""
    # Hydra and DVC would read these characters, and `?` matches them.
    added = (re.sub(r"[\\$\x00-\x1f]", "?", glob.escape(layer)) for layer in layers)
    patterns = [*(settings.get("calibration.exclude") or ()), *added]
    return {"calibration.exclude": json.dumps(patterns, separators=(",", ":"), ensure_ascii=False)}


@dataclass(frozen=True, kw_only=True)
class Remedies:
    judgement: Judgement
    results: Results
    ranked: pd.DataFrame  # the layers, the worst first
    settings: Mapping[str, Any]
    calibration_samples: int
    has_calibration_labels: bool = False
    came_quantised: bool = False  # so that no calibration setting touches INT8
    is_tuned: bool = False

    def all(self) -> list[Advice]:
        # No setting of the calibration would mend these.
        if parted := what_to_ship(self.judgement).parted:
            reason = "Find where the {} engine parts from its graph, and mend it."
            steps = [Advice(reason.format(p.upper()), instead=diagnose_command(p)) for p in parted]
            return [*steps, *self._to_ship()]
        if self.results.faults and self.judgement.verdict == "error":
            return [Advice("Mend FP32 first, as the verdict says. No loss can show until then.")]
        return [*self._for_the_verdict(), *self._for_speed(), *self._to_ship()]

    def _for_the_verdict(self) -> Iterator[Advice]:
        judgement = self.judgement
        if judgement.verdict == "error":
            yield from self._to_get_a_verdict()
            return
        beyond = [each for each in judgement.checks if judgement.fails(each)]
        beyond = [each for each in beyond if each.against == REFERENCE and not each.is_within_limit]
        if lossy := [each for each in beyond if each.precision in QUANTIZED]:
            yield from self._for_accuracy(lossy[0])
        precisions = list(self.results.precisions)
        if FALLBACK not in precisions and what_to_ship(judgement).precision == REFERENCE:
            with_fp16 = ",".join([REFERENCE, FALLBACK, *(p for p in precisions if p != REFERENCE)])
            yield Advice("Measure FP16, which seldom loses.", {"precisions": f"[{with_fp16}]"})
        if needed := max((each.samples_needed or 0 for each in judgement.checks), default=0):
            yield Advice(f"For a proven verdict, give dataset.evaluation {needed:,} samples.")

    def _to_get_a_verdict(self) -> Iterator[Advice]:
        limits, metric = self.judgement.limits, self.results.metric
        if len(self.results.precisions) == 1:
            yield Advice("Add precisions to compare with FP32.", {"precisions": "[fp32,fp16,int8]"})
        elif limits.least_agreement is None and limits.largest_output_error is None:
            if metric and metric.has_drop:
                limit = {} if limits.limits_drops else {"compare.least_share": "99"}
            elif AGREEMENT.name in self.results.precisions[REFERENCE].figures:
                limit = {"compare.least_agreement": "99"}
            else:
                limit = {"compare.largest_output_error": "0.01"}
            if limit:
                yield Advice("Set a limit, to get a verdict.", limit)

    def _for_accuracy(self, check: Check) -> Iterator[Advice]:
        if self.came_quantised and check.precision == INT8.name:
            yield Advice(
                "The model came quantised, so no setting changes its INT8. Quantise it anew where "
                "it was made, or give the float model as model.path."
            )
            return
        if self.is_tuned:
            reason = "Tune again, on more calibration samples or with a tighter limit."
            yield Advice(reason, instead="narrowgauge tune")
            return
        settings = self.settings
        if settings["calibration"] != "auto" and self.calibration_samples:
            own_keys = tuple(
                key
                for key in settings
                if key.startswith("calibration.")
                and key.removeprefix("calibration.") not in _KEYS_OF_EVERY_METHOD
            )
            yield Advice("The default method loses least.", {"use.calibration": "auto"}, own_keys)
        if self.calibration_samples == settings["calibration.samples"] < FEW_SAMPLES:
            yield Advice("Calibrate on more samples.", {"calibration.samples": "512"})
        if check.precision == INT8.name:
            yield from self._excluding_the_worst()
        yield from self._budgeting(check)
        if not settings["calibration.extra_nodes"] and settings["tuned_for"] != "dla":
            yield Advice(
                "Allow extra nodes. They lose less, but the engine may be no faster than FP16's.",
                {"calibration.extra_nodes": "true"},
            )

    def _excluding_the_worst(self) -> Iterator[Advice]:
        errors = self.ranked.set_index("layer")["error"].dropna()
        if len(errors) > 1 and errors.sum() > 0:
            # The fewest that make half of the error, if so few do.
            count = min(MOST_EXCLUDED, int((errors.cumsum() < errors.sum() / 2).sum()) + 1)
            worst = errors.head(count)
            layers = "layer, which has" if count == 1 else f"{count} layers, which have"
            yield Advice(
                f"Leave in float the worst {layers} {worst.sum() / errors.sum():.0%} of the "
                "layers' error. That costs some speed.",
                excluding(list(worst.index), self.settings),
            )

    def _budget(self, check: Check) -> Limit | None:
        """The budget that matches a check, and that the calibration samples can measure."""
        metrics = {each.name: each for each in self.results.metrics}
        if check.change and check.change.metric in self.results.judged:
            metric = check.change.metric
            if self.has_calibration_labels or not metric.needs_labels:
                return Limit("calibration.largest_drop", check.limit, metric.drop_name, metric)
        if check.measure.endswith(OUTPUT_ERROR.title):
            setting = "calibration.largest_output_error"
            return Limit(setting, check.limit, OUTPUT_ERROR.name, OUTPUT_ERROR)
        if AGREEMENT.name in metrics and (check.change or check.measure == AGREEMENT.title):
            least = 99 if check.change else check.limit
            setting = "calibration.least_agreement"
            return Limit(setting, least, AGREEMENT.name, metrics[AGREEMENT.name])
        return None

    def _budgeting(self, check: Check) -> Iterator[Advice]:
        budget = self._budget(check)
        # With one layer there is nothing to choose, and where FP16 fails, nothing to fall back on.
        layers = self.ranked["precision"].eq(INT8.name).sum()
        is_hopeless = layers < 2 or self.judgement.failure(FALLBACK)
        if budget is None or is_hopeless or self.settings.get(budget.setting) is not None:
            return
        # Some samples are fitted on, and some held back; the rest must be enough to choose.
        if self.calibration_samples > 3 * budget.least_samples():
            reason = "Let a budget choose the layers that stay in FP16, on calibration samples."
            yield Advice(reason, {budget.setting: f"{budget.value:g}"})

    def _for_speed(self) -> Iterator[Advice]:
        given = INT8.name if self.came_quantised else None
        ours = [each for name, each in self.results.quantised.items() if name != given]
        costly = {
            key: cheap
            for key, (dear, cheap) in _COSTLY_SETTINGS.items()
            if self.settings.get(key) == dear
        }
        times = [each.time for each in ours if each.time and not each.time.is_other_runtime]
        has_findings = any(each.figures.get("lint_findings") for each in ours)
        if costly and (has_findings or not all(each.beats_fp16 for each in times)):
            yield Advice("These settings trade speed for accuracy, so try without them.", costly)
        if builder := next((each.other_builder for each in ours if each.other_builder), None):
            yield Advice(
                f"The graph is shaped for {self.settings['tuned_for']}, and {builder} built the "
                f"engines. If you deploy on {builder}, shape it for that.",
                {"tuned_for": builder},
            )

    def _to_ship(self) -> Iterator[Advice]:
        choice = what_to_ship(self.judgement)
        if choice.precision is None:
            return
        export = f"narrowgauge export deploy --precision {choice.precision}"
        reason = f"Take {choice.precision.upper()} to the device"
        if choice.is_measured or not choice.on_speed:
            yield Advice(f"{reason}.", instead=export)
        else:
            reason += ", with all that check.py needs to time each precision there."
            yield Advice(reason, instead=f"{export} --with-evaluation")
