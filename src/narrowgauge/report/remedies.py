"""What to change after a run, each with the settings that do it."""

import glob
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.data.byte_files import LARGE_BYTES
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.checks import Check
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results

MOST_EXCLUDED = 3
FEW_SAMPLES = 128
# Lint's remedies are edits to a graph, and a project's user edits settings: from, and to.
_COSTLY_SETTINGS = {
    "calibration.extra_nodes": (True, "false"),
    "calibration.shifting_padded": (True, "false"),
    "calibration.float_type": ("fp32", "fp16"),
}
_RUNTIMES = {"tensorrt", "tensorrt_rtx"}


def excluding(layers: list[str], settings: Mapping[str, Any]) -> dict[str, str]:
    """The setting that leaves these layers in float, beside those that it names already."""
    patterns = [*(settings.get("calibration.exclude") or ()), *map(glob.escape, layers)]
    return {"calibration.exclude": json.dumps(patterns, separators=(",", ":"), ensure_ascii=False)}


@dataclass(frozen=True, kw_only=True)
class Remedies:
    judgement: Judgement
    results: Results
    ranked: pd.DataFrame  # the layers, the worst first
    settings: Mapping[str, Any]
    calibration_samples: int
    batch_bytes: int  # what the evaluation samples take as `.batch` files

    def all(self) -> list[Advice]:
        return [*self._for_the_verdict(), *self._for_speed(), *self._for_space()]

    def _for_the_verdict(self) -> Iterator[Advice]:
        if self.results.faults:
            yield Advice("Mend FP32 first, as the warning above says. No drop can show until then.")
            return
        checks = self.judgement.checks
        beyond = [each for each in checks if not each.is_within_limit]
        if lossy := [c for c in beyond if c.against == REFERENCE and c.precision in QUANTIZED]:
            yield from self._for_accuracy(lossy[0])
        elif not checks and len(self.results.summary) > 1:
            has_agreement = "agreement" in self.results.summary[REFERENCE]
            key, value = (
                ("least_agreement", "99") if has_agreement else ("largest_output_error", "0.01")
            )
            yield Advice("Set a limit, to get a verdict.", {f"compare.{key}": value})
        if any(each.precision == "fp16" for each in beyond):
            yield Advice("FP16 is beyond the limit too, so only FP32 is safe to ship.")
        if doubts := [each for each in checks if each.verdict == "inconclusive"]:
            needed = max(each.samples_needed or 0 for each in doubts)
            if needed:
                yield Advice(f"For a proven verdict, give dataset.evaluation {needed:,} samples.")

    def _for_accuracy(self, check: Check) -> Iterator[Advice]:
        if self.settings["calibration"] != "auto":
            yield Advice("The default method loses least.", {"use.calibration": "auto"})
        if self.calibration_samples == self.settings["calibration.samples"] < FEW_SAMPLES:
            yield Advice("Calibrate on more samples.", {"calibration.samples": "512"})
        errors = self.ranked.set_index("layer")["error"].dropna()
        if check.precision == "int8" and len(errors) > 1 and errors.sum() > 0:
            # The fewest that make half of the error, if so few do.
            count = min(MOST_EXCLUDED, int((errors.cumsum() < errors.sum() / 2).sum()) + 1)
            worst = errors.head(count)
            layers = "layer, which has" if count == 1 else f"{count} layers, which have"
            yield Advice(
                f"Leave in float the worst {layers} {worst.sum() / errors.sum():.0%} of the "
                "layers' error. That costs some speed.",
                excluding(list(worst.index), self.settings),
            )
        if budget := self._budget(check):
            yield Advice(
                "Let a budget choose the layers that stay in FP16. It is measured on the "
                "calibration samples"
                + (", which need labels for it." if "largest_drop" in budget else "."),
                {f"calibration.{budget}": f"{check.limit:g}"},
            )
        if not self.settings["calibration.extra_nodes"] and self.settings["tuned_for"] != "dla":
            yield Advice(
                "Allow extra nodes. They lose less, but the engine may be no faster than FP16's.",
                {"calibration.extra_nodes": "true"},
            )

    def _budget(self, check: Check) -> str | None:
        """The key of the budget that matches a check, unless it is set already."""
        metric = self.results.metric
        keys = {"agreement": "least_agreement", "output error": "largest_output_error"}
        if metric:
            keys[f"{metric.title} drop"] = "largest_drop"
        key = keys.get(check.measure.removeprefix("estimated "))
        return key if self.settings.get(f"calibration.{key}") is None else None

    def _for_speed(self) -> Iterator[Advice]:
        int8 = self.results.summary.get("int8", {})
        costly = {
            key: cheap
            for key, (dear, cheap) in _COSTLY_SETTINGS.items()
            if self.settings.get(key) == dear
        }
        if costly and int8.get("lint_findings"):
            yield Advice("These settings trade speed for accuracy, so try without them.", costly)
        elif int8.get("estimated_faster") is False:
            yield Advice(
                "INT8 is unlikely to beat FP16 on this model. Time both, or ship FP16.",
                {"precisions": "[fp32,fp16]"},
            )
        builder = str(int8.get("builder")).partition(" ")[0]
        if {builder, self.settings["tuned_for"]} == _RUNTIMES:
            yield Advice(
                f"The graph is shaped for {self.settings['tuned_for']}, and {builder} built the "
                f"engines. If you deploy on {builder}, shape it for that.",
                {"tuned_for": builder},
            )

    def _for_space(self) -> Iterator[Advice]:
        if self.batch_bytes > LARGE_BYTES:
            yield Advice(
                f"The evaluation samples take {self.batch_bytes / 1e9:.1f} GB. Stored as bytes, "
                "they take a quarter of that, and every figure stays the same.",
                {"decode.evaluation_as_bytes": "true"},
            )
