"""`task=depth`: a depth or an inverse depth for each pixel, scored by delta1."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import BatchOutputs, Marks, Scored, Truth
from narrowgauge.tasks.field_pictures import depth_colours
from narrowgauge.tasks.fields import FieldTask, mean_of_known
from narrowgauge.tasks.settings import DepthSettings

DELTA1 = Metric("delta1", "delta1", pairing="mean", is_gradual=True)
ABS_REL = Metric(
    "abs_rel",
    "AbsRel",
    "",
    ".4f",
    higher_is_better=False,
    pairing="mean",
    drop_name="abs_rel_drop",
)
_LARGEST_RATIO = 1.25
# An inverse depth near 0 is near infinity, which no mean survives. Without depth.farthest, it
# stops at this multiple of the image's farthest target.
_BEYOND_THE_TARGETS = 10
_LEAST_LIKELY_DELTA1 = 5  # without alignment
_ABOVE_FLAT = 1  # in points


def _fitted(found: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, float]:
    """With the scale and the shift of least squares, and that scale."""
    centred = found - found.mean()
    spread = centred @ centred
    scale = float(centred @ true / spread) if spread else 0.0
    return scale * centred + true.mean(), scale


@dataclass(frozen=True)
class Depth(FieldTask):
    depth: DepthSettings = field(default_factory=DepthSettings)

    metrics = (DELTA1, ABS_REL, OUTPUT_ERROR)
    channels = 1
    output_words = re.compile("(?i)(?<![a-z])(depth|disp(arity)?)s?(?![a-z]|_to_space|.*conf)")
    needs = "an output with one number for each pixel"
    key = "Near is bright, and grey is unknown."

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        labelling = outputs.labelling
        if labelling.kind == "flow" or labelling.is_coloured:
            raise NarrowgaugeError(
                f"The targets are {'in colours' if labelling.is_coloured else 'optical flow'}, "
                "and task=depth needs one number for each pixel. Give PNG files with one channel, "
                "PFM files or .npy files."
            )

    def true_field(self, stored: np.ndarray) -> np.ndarray:
        settings = self.depth
        values = np.where(stored > 0, stored.astype(float), np.nan) / settings.target_scale
        depths = values if settings.target_kind == "depth" else 1 / values
        if settings.farthest:
            depths[depths > settings.farthest] = np.nan
        return depths if settings.kind == "depth" else 1 / depths

    def _scores(self, found: np.ndarray, true: np.ndarray) -> tuple[float, float]:
        """Delta1 and AbsRel, of values in the model's kind."""
        if self.depth.kind == "inverse":
            true = 1 / true
            farthest = self.depth.farthest or _BEYOND_THE_TARGETS * true.max()
            found = 1 / np.maximum(found, 1 / farthest)
        else:
            found = found.clip(0, self.depth.farthest)
        is_near = (found < _LARGEST_RATIO * true) & (true < _LARGEST_RATIO * found)
        return 100 * float(is_near.mean()), float(np.mean(np.abs(found - true) / true))

    def figures(self, found: np.ndarray, true: np.ndarray) -> Mapping[str, float]:
        found, true = found[0].astype(float), true[0]
        figures = {}
        if self.depth.align:
            found, figures["scale"] = _fitted(found, true)
            flat = np.full_like(true, true.mean())
            figures["flat delta1"], figures["flat abs_rel"] = self._scores(flat, true)
        figures[DELTA1.name], figures[ABS_REL.name] = self._scores(found, true)
        return figures

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if not self.has_figures(found):
            return Marks()
        each = {name: found.decoded[name] for name in (DELTA1.name, ABS_REL.name)}
        if self.depth.align:
            # A negative scale would mend a model that has near and far the wrong way round.
            is_turned = (found.decoded["scale"] < 0) & (reference.decoded["scale"] > 0)
            for name, figures in each.items():
                each[name] = np.where(is_turned, found.decoded[f"flat {name}"], figures)
        return Marks(
            {name: mean_of_known(figures) for name, figures in each.items()},
            {name: np.ma.masked_invalid(figures) for name, figures in each.items()},
        )

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if not reference.marks.figures:
            return None
        decoded = reference.predictions.decoded
        delta1 = reference.marks.figures[DELTA1.name]
        if not self.depth.align:
            if delta1 >= _LEAST_LIKELY_DELTA1:
                return None
            return (
                f"FP32 delta1 is under {_LEAST_LIKELY_DELTA1}%. Likely causes: "
                "depth.target_scale, depth.kind, the recipe, or a model of relative depth, which "
                "needs depth.align=true."
            )
        if np.nanmedian(decoded["scale"]) < 0:
            other = "inverse" if self.depth.kind == "depth" else "depth"
            return (
                "In most images, FP32 has near what the targets have far. Set "
                f"depth.kind={other}, or correct depth.target_kind."
            )
        if delta1 <= (flat := mean_of_known(decoded["flat delta1"])) + _ABOVE_FLAT:
            return (
                f"FP32 delta1 is {delta1:.1f}%, and one depth for a whole image gives "
                f"{flat:.1f}%. Likely causes: the recipe, or targets of other images."
            )
        return None

    def coloured(self, field: np.ndarray, reference: np.ndarray, *, is_true: bool) -> np.ndarray:
        if is_true and self.depth.align:  # the model's scale is then its own
            reference = field
        sign = 1 if self.depth.kind == "inverse" else -1
        return depth_colours(sign * field, sign * reference)
