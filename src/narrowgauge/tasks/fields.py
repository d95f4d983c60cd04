"""What depth and optical flow share: a field of numbers over the image, and a true one."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Split
from narrowgauge.data.labels.target_rules import TargetReading, TargetRules
from narrowgauge.evaluation.checks import unit_of_change
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    ChangeKind,
    Changes,
    Scored,
    Task,
    Truth,
    furthest_samples,
)
from narrowgauge.runner.readings.fields import (
    FieldReading,
    as_field,
    at_points,
    field_error,
    gaps_and_sizes,
)
from narrowgauge.runner.readings.folding import finite
from narrowgauge.tasks import field_pictures, sampling
from narrowgauge.tasks.planes import picture_name

# Only so many samples keep a picture, so that a large set takes no more memory for them.
MOST_PICTURED = 128
_PICTURE_SHAPE = (160, 160)


def _on_image(
    field: np.ndarray, outputs: BatchOutputs, row: int, shape: Sequence[int]
) -> np.ndarray:
    """A field over the whole image at this size, with NaN where the recipe cropped it."""
    centres = [(np.arange(side) + 0.5) / side for side in shape]
    places = sampling.grid(outputs, row, centres, field.shape)
    resized = np.stack([sampling.bilinear(plane, *places) for plane in field])
    left, top, width, height = outputs.frame(row)
    down, across = top + centres[0] * height, left + centres[1] * width
    resized[:, (down < 0) | (down > outputs.input_size[1])] = np.nan
    resized[:, :, (across < 0) | (across > outputs.input_size[0])] = np.nan
    return resized


def _without_padding(field: np.ndarray, outputs: BatchOutputs, row: int) -> np.ndarray:
    factors = np.divide(field.shape[:0:-1], outputs.input_size)
    start, size = np.reshape(outputs.frame(row), (2, 2)) * factors
    left, top = start.clip(0).astype(int)
    right, bottom = np.ceil(start + size).astype(int)
    return field[:, top:bottom, left:right]


def _points_of(reference: Predictions, found: Predictions) -> tuple[np.ndarray, np.ndarray]:
    expected = reference.decoded["points"]
    return expected, found.decoded["points"][: len(expected)]


def mean_of_known(figures: np.ndarray) -> float:
    """Over the samples whose targets have any known pixel."""
    return round(float(np.nanmean(figures)), 6)


class FieldTask(Task):
    channels: ClassVar[int]
    output_words: ClassVar[re.Pattern[str]]  # in the name of such an output
    needs: ClassVar[str]  # a phrase for such an output
    key: ClassVar[str]  # what the page's colours mean
    keeps_outputs = False
    scored_by = "targets"

    def in_pixels(self, field: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Its values, once its width and its height have grown by these factors."""
        return field

    def true_field(self, stored: np.ndarray) -> np.ndarray:
        """A target in the model's terms, with NaN where it is unknown."""
        return stored

    def figures(self, found: np.ndarray, true: np.ndarray) -> Mapping[str, float]:
        """Of one image. Both are (channel, pixel), and have at least one pixel."""
        raise NotImplementedError

    def coloured(self, field: np.ndarray, reference: np.ndarray, *, is_true: bool) -> np.ndarray:
        """HWC bytes, on the scale of FP32's field."""
        raise NotImplementedError

    def likeliest(self, names: Sequence[str]) -> str | None:
        """Of several outputs that could be the field, and have the same size."""
        return None

    def target_rules(self, split: Split) -> TargetRules:
        return TargetRules(TargetReading(fits_image=True))

    def output_so_called(self, outputs: BatchOutputs) -> str | None:
        """The output to be scored, if it has the name and the form of such a field."""
        name = picture_name(outputs)
        has_form = as_field(outputs.by_name[name][0], self.channels) is not None
        return name if has_form and self.output_words.search(name) else None

    def _output(self, outputs: BatchOutputs) -> str:
        """The one that model.output names, or the largest that has the form and the name."""
        fields = {name: as_field(each[0], self.channels) for name, each in outputs.by_name.items()}
        sizes = {name: field.size for name, field in fields.items() if field is not None}
        if not sizes or (outputs.main_name and outputs.main_name not in sizes):
            raise NarrowgaugeError(
                f"The model gives {outputs.shapes_text()}, and task={self.name} needs "
                f"{self.needs}. Set model.output to such an output, or choose another task."
            )
        names = list(filter(self.output_words.search, sizes)) or list(sizes)
        largest = [name for name in names if sizes[name] == max(sizes[each] for each in names)]
        chosen = largest[0] if len(largest) == 1 else self.likeliest(largest)
        return outputs.main_name or chosen or outputs.name_of_main()

    def suited_to(self, outputs: BatchOutputs) -> Task:
        self._output(outputs)
        return self

    def explain(self, outputs: BatchOutputs) -> str:
        return f"{self.name}, from the output {self._output(outputs)!r}"

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(self._output(outputs))

    def reading(self, outputs: BatchOutputs) -> FieldReading:
        unordered, unread = sorted(outputs.facts.selected), self.unread_outputs(outputs)
        return FieldReading(unordered, unread, output=self._output(outputs), channels=self.channels)

    def _figures_of(self, field: np.ndarray, outputs: BatchOutputs, row: int) -> dict[str, float]:
        true = self.true_field(outputs.manifest.numbers(row, self.channels))
        found = _on_image(field, outputs, row, true.shape[1:])
        found = self.in_pixels(found, np.divide(true.shape[:0:-1], outputs.image_size(row)))
        is_known = np.isfinite(true).all(axis=0) & np.isfinite(found).all(axis=0)
        if is_known.any():
            return dict(self.figures(found[:, is_known], true[:, is_known]))
        one = np.ones((self.channels, 1))
        return dict.fromkeys(self.figures(one, one), np.nan)

    def decode(self, outputs: BatchOutputs) -> Arrays:
        every = math.ceil(len(outputs.manifest.names) / MOST_PICTURED)
        points, pictures, figures = [], [], []
        for row, sample in zip(outputs.rows, outputs.by_name[self._output(outputs)], strict=True):
            field = as_field(finite(sample.astype(np.float32)), self.channels)
            assert field is not None
            to_input = np.divide(outputs.input_size, field.shape[:0:-1])
            to_image = np.divide(outputs.image_size(row), outputs.frame(row)[2:])
            field = self.in_pixels(field, to_input * to_image)
            points.append(at_points(_without_padding(field, outputs, row)))
            if row % every == 0:
                pictures.append(_on_image(field, outputs, row, _PICTURE_SHAPE))
            if outputs.manifest.targets:
                figures.append(self._figures_of(field, outputs, row))
        return {
            "points": np.stack(points),
            "pictures": np.array(pictures, np.float32).reshape(-1, self.channels, *_PICTURE_SHAPE),
            "is_pictured": np.array(outputs.rows) % every == 0,
            "sizes": np.array(list(map(outputs.image_size, outputs.rows))),
            **{name: np.array([f[name] for f in figures]) for name in next(iter(figures), ())},
        }

    def has_figures(self, found: Predictions) -> bool:
        figures = found.decoded.get(self.metrics[0].name)
        return figures is not None and not np.isnan(figures).all()

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        return {OUTPUT_ERROR.name: float(f"{field_error(*_points_of(reference, found)):.4g}")}

    def check(self, reference: Scored, truth: Truth) -> list[str]:
        if not truth.manifest.targets:
            return []
        empty = np.flatnonzero(np.isnan(reference.predictions.decoded[self.metrics[0].name]))
        if not empty.size:
            return []
        return [
            f"The targets of {empty.size:,} samples have no known pixel, and do not count. One is "
            f"{truth.manifest.names[empty[0]]}."
        ]

    def _side_by_side(
        self, runs: Mapping[str, Predictions], truth: Truth, row: int
    ) -> list[tuple[str, np.ndarray]]:
        decoded = runs["FP32"].decoded
        place = np.count_nonzero(decoded["is_pictured"][:row])
        fields = {who: each.decoded["pictures"][place] for who, each in runs.items()}
        before, after = fields.values()
        shown = {who: self.coloured(each, before, is_true=False) for who, each in fields.items()}
        if truth.manifest.targets:
            true = self.true_field(truth.manifest.numbers(row, self.channels))
            true = self.in_pixels(true, decoded["sizes"][row] / true.shape[:0:-1])
            shown = {"truth": self.coloured(true, before, is_true=True), **shown}
        shown[field_pictures.DIFFERENCE_TITLE] = field_pictures.difference(before, after)
        size = decoded["sizes"][row]
        return [(who, field_pictures.in_proportion(each, size)) for who, each in shown.items()]

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        metric = self.metrics[0]
        is_pictured = before.predictions.decoded["is_pictured"]
        gaps, sizes = gaps_and_sizes(*_points_of(before.predictions, after.predictions))
        errors = gaps / (sizes.mean() or 1)
        samples = furthest_samples(errors * is_pictured, lambda r: f"an error of {errors[r]:.2g}")
        runs = {"FP32": before.predictions, subject: after.predictions}
        for sample in samples:
            sample.details = partial(self._side_by_side, runs, truth, sample.row)
            if not before.marks.paired:
                continue
            was, now = (each.marks.paired[metric.name][sample.row] for each in (before, after))
            if was is np.ma.masked:
                continue
            texts = [f"{metric.heading}: {each:{metric.style}}" for each in (was, now)]
            sample.answers = dict(zip(runs, texts, strict=True))
            if texts[0] != texts[1]:
                kind: ChangeKind = "gained" if (now > was) == metric.higher_is_better else "lost"
                gap = f"{abs(now - was):{metric.style}}{unit_of_change(metric)}"
                sample.captions = [(kind, f"{gap}, with {sample.captions[0][1]}")]
        among = "" if is_pictured.all() else f", of {is_pictured.sum()} from all over the set,"
        note = f"The samples that {subject} changed most{among} come first. {self.key}"
        return Changes(note, samples)
