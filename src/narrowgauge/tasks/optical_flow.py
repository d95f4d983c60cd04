"""`task=optical_flow`: each pixel's motion between two images, scored by the end-point error."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import BatchOutputs, Marks, Scored, Truth
from narrowgauge.tasks.field_pictures import flow_colours
from narrowgauge.tasks.fields import FieldTask, mean_of_known
from narrowgauge.tasks.settings import FlowSettings

EPE = Metric("epe", "EPE", "px", ".3f", higher_is_better=False, pairing="mean", is_gradual=True)
OUTLIERS = Metric("outliers", "outliers", higher_is_better=False)
# KITTI's outlier is off by more than both: so many pixels, and this share of the true motion.
_OUTLIER_PIXELS = 3
_OUTLIER_SHARE = 0.05
_BACKWARD = re.compile("back|bwd?($|_)", re.IGNORECASE)


@dataclass(frozen=True)
class OpticalFlow(FieldTask):
    flow: FlowSettings = field(default_factory=FlowSettings)

    metrics = (EPE, OUTLIERS, OUTPUT_ERROR)
    name = "optical_flow"
    channels = 2
    output_words = re.compile("(?i)(?<![a-z])flows?(?![a-z])")
    needs = "an output with two numbers for each pixel"
    key = "The hue is the direction, with red to the right. White is at rest, and grey is unknown."

    def likeliest(self, names: Sequence[str]) -> str | None:
        """A model that refines its flow gives the best last."""
        return next((name for name in reversed(names) if not _BACKWARD.search(name)), None)

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        if (kind := outputs.labelling.kind) in ("masks", "pictures", "depth"):
            raise NarrowgaugeError(
                f"The targets are {kind}, and task={self.name} needs two numbers for each pixel. "
                "Give .flo files, KITTI's 16-bit PNG files, PFM files or .npy files."
            )

    def in_pixels(self, field: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return np.asarray(field * factors.astype(np.float32)[:, None, None])

    def figures(self, found: np.ndarray, true: np.ndarray) -> Mapping[str, float]:
        errors = np.hypot(*(self.flow.scale * found - true))
        lengths = np.hypot(*true)
        is_outlier = (errors > _OUTLIER_PIXELS) & (errors > _OUTLIER_SHARE * lengths)
        return {
            EPE.name: float(errors.mean(dtype=float)),
            OUTLIERS.name: int(is_outlier.sum()),
            "pixels": errors.size,
            "motion": float(lengths.mean(dtype=float)),
        }

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if not self.has_figures(found):
            return Marks()
        decoded = found.decoded
        outliers = np.nansum(decoded[OUTLIERS.name]) / np.nansum(decoded["pixels"])
        return Marks(
            {EPE.name: mean_of_known(decoded[EPE.name]), OUTLIERS.name: percent(outliers)},
            {EPE.name: np.ma.masked_invalid(decoded[EPE.name])},
        )

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if not reference.marks.figures:
            return None
        epe = reference.marks.figures[EPE.name]
        if epe < (motion := mean_of_known(reference.predictions.decoded["motion"])):
            return None
        return (
            f"FP32 EPE is {epe:.2f} px, and no motion at all gives {motion:.2f}. Likely causes: "
            "the order of the two images, the recipe, flow.scale or model.output."
        )

    def coloured(self, field: np.ndarray, reference: np.ndarray, *, is_true: bool) -> np.ndarray:
        return flow_colours(field / self.flow.scale if is_true else field, reference)
