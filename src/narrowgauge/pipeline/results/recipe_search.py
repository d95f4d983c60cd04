"""The search for a recipe under which FP32 scores better. It only ever suggests one.

The calibration tensors are turned back into pixels, so no image is decoded again. That leaves the
resizing as it is, which moves a figure far less than the values or the order of the channels do.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds, Rows
from narrowgauge.common.model_input import ModelInput
from narrowgauge.configuration.conf_folder import group_options, packaged_conf
from narrowgauge.configuration.params import read_params
from narrowgauge.data.preview import stored_recipe
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.metric import Metric, judged_metric
from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.evaluation.runs import predict
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.classification import TOP1

# Under these percentages in the first round, a search is worth its time. One mistake takes top-1
# below its own, while a sound detector's mAP may well be 30.
POOR_TOP1 = 95
POOR_OTHERWISE = 15
_FIRST_ROUND = 16
_FINALISTS = 3
_VALUE_KEYS = ("scale", "mean", "std")


def _comparable(recipe: Recipe) -> Recipe:
    """Only a recipe's values and the order of its channels, each spelt in one way."""

    def plain(values: object) -> float | tuple[float, float, float]:
        first, second, third = np.broadcast_to(np.array(values, float), 3).tolist()
        return first if first == second == third else (first, second, third)

    channels: Literal["bgr", "rgb"] = "bgr" if recipe.channels == "bgr" else "rgb"
    return Recipe(
        scale=recipe.scale, mean=plain(recipe.mean), std=plain(recipe.std), channels=channels
    )


@cache
def _shipped() -> dict[Recipe, list[str]]:
    """The names of the shipped recipes, by their values. One that extends another adds none."""
    found: dict[Recipe, list[str]] = {}
    for name in group_options(packaged_conf(), "preprocess"):
        keys = read_params(packaged_conf() / "preprocess" / f"{name}.yaml")
        if "defaults" not in keys and "???" not in keys.values():
            values = Recipe(**{key: keys[key] for key in _VALUE_KEYS if key in keys})
            found.setdefault(_comparable(values), []).append(name)
    return found


def _candidates(own: Recipe, image: ModelInput) -> list[Recipe]:
    """Its own comes first, so that it wins a tie."""
    found = [own]
    for recipe in (replace(own, channels="rgb"), *_shipped()):
        try:
            recipe.check(image)
        except NarrowgaugeError:
            continue
        found += [recipe, replace(recipe, channels="bgr")] if image.channels == 3 else [recipe]
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class _Remade:
    """Stored tensors, as another recipe makes them."""

    stored: Rows
    image: ModelInput
    own: Recipe
    other: Recipe

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, row: int, /) -> np.ndarray:
        return self.other.tensor(self.own.undo(self.stored[row], self.image.layout), self.image)


@dataclass(frozen=True)
class _Trial:
    recipe: Recipe
    label_offset: int
    metric: Metric
    figure: float
    outcomes: Outcomes

    @property
    def is_poor(self) -> bool:
        least = POOR_TOP1 if self.metric.name == TOP1.name else POOR_OTHERWISE
        return self.metric.unit == "%" and self.metric.higher_is_better and self.figure < least


def _typed(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(_typed, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class RecipeSearch:
    model: ir.Model
    image: ModelInput | None
    decoding: Decoding
    calibration: Manifest
    label_offset: int

    def _trials(self, session: Session, samples: Feeds, recipe: Recipe, count: int) -> list[_Trial]:
        """The figure on the first samples, with the user's label offset and for top-1 others."""
        manifest = self.calibration.only(range(count))
        decoding = replace(self.decoding, facts=session.facts)
        trials = []
        # Values that the model was never meant for may give NaN, or outputs that cannot be scored.
        with suppress(NarrowgaugeError):
            found = predict(session, samples, range(count), manifest, decoding, quiet=True)
            for offset in dict.fromkeys([self.label_offset, 0, 1, -1]):
                scorer = Scorer(decoding.task, found, Truth(manifest, offset))
                scored = scorer.score(found)
                # Outcomes of the same predictions would count as equal, whatever the offset.
                outcomes = replace(scorer.outcomes(scored), predictions=f"{recipe} {offset}")
                metric = judged_metric(scorer.task.metrics, outcomes.arrays)
                if metric is None or not metric.needs_labels:
                    break
                trials.append(_Trial(recipe, offset, metric, scored.summary[metric.name], outcomes))
                if metric.name != TOP1.name:
                    break
        return trials

    def _feeds(self, stored: Feeds, own: Recipe) -> dict[Recipe, Feeds]:
        """The samples, as each candidate makes them."""
        feeds = {own: stored}
        if self.image and self.calibration.recipe:
            name, tensors = next(iter(stored.inputs.items()))
            for other in _candidates(own, self.image)[1:]:
                remade = _Remade(tensors, self.image, own, other)
                feeds[other] = replace(stored, inputs={**stored.inputs, name: remade})
        return feeds

    def advice(self, most_samples: int) -> Advice | None:
        """The settings that score best, if they beat the present ones by more than chance."""
        count = min(most_samples, len(self.calibration.names))
        if not count or self.calibration.labelling().kind == "nothing":
            return None
        own = _comparable(stored_recipe(self.calibration) or Recipe())
        session = Session(self.model)
        feeds = self._feeds(stored_feeds(self.calibration, session.inputs), own)

        def trials(recipes: Sequence[Recipe], count: int) -> list[_Trial]:
            return [t for each in recipes for t in self._trials(session, feeds[each], each, count)]

        first = min(count, _FIRST_ROUND)
        present = trials([own], first)
        if not (present and present[0].is_poor):
            return None
        tried = [*present, *trials(list(feeds)[1:], first)]
        better = [each for each in tried if each.figure > present[0].figure]
        better.sort(key=lambda each: -each.figure)
        if not better:
            return None
        finalists = list(dict.fromkeys(each.recipe for each in better))[:_FINALISTS]
        if not (present := trials([own], count)):
            return None
        final = [*present, *trials([each for each in finalists if each != own], count)]
        best = max(final, key=lambda each: each.figure)
        if best.outcomes.drop_to(final[0].outcomes, best.metric).interval[0] <= 0:
            return None
        return self._as_advice(final[0], best, count)

    def _as_advice(self, present: _Trial, best: _Trial, count: int) -> Advice:
        was: Mapping[str, object] = vars(present.recipe)
        settings = {
            f"preprocess.{key}": _typed(value)
            for key, value in vars(best.recipe).items()
            if value != was[key]
        }
        reason = (
            f"FP32 scores better with other settings: its {best.metric.title} on {count} "
            f"calibration samples is {best.figure:.1f}% with them and {present.figure:.1f}% now, "
            f"run by {RUNTIME}."
        )
        names = _shipped().get(replace(best.recipe, channels="rgb"))
        if names and any(f"preprocess.{key}" in settings for key in _VALUE_KEYS):
            reason += f" Recipes with these values: {', '.join(names)}."
        if best.label_offset != present.label_offset:
            settings["model.label_offset"] = str(best.label_offset)
        return Advice(reason, settings)
