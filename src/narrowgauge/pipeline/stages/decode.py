"""The stage that turns one split of the dataset into `.batch` files."""

import json
from dataclasses import dataclass, replace

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import Split
from narrowgauge.configuration import paths
from narrowgauge.data.dataset import Dataset
from narrowgauge.data.decode import decode
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import draw
from narrowgauge.pipeline.settings_file import Target


@dataclass(frozen=True)
class Draw:
    samples: int
    seed: int


@dataclass(frozen=True, kw_only=True)
class DecodeSettings:
    dataset: Target[Dataset]
    recipe: Target[Recipe]
    draw: Draw | None  # None takes the whole split
    skip_unreadable: bool
    samples_per_file: int | None


def run(settings: DecodeSettings, split: Split) -> None:
    dataset = settings.dataset.make()
    inputs = ModelInputs.load(paths.MODEL_INPUT)
    if split not in dataset.splits():
        with replacing_folder(paths.BATCHES / split) as folder:
            Manifest(names=[]).save(folder)
        return
    sample_set = dataset.read(split, paths.DATASET / split)
    if settings.draw:
        # Only a budget needs targets, and then of every sample that is drawn.
        samples = [each for each in sample_set.samples if each.target] or sample_set.samples
        drawn = draw(samples, settings.draw.samples, settings.draw.seed)
        sample_set = replace(sample_set, samples=drawn)
    decode(
        sample_set,
        settings.recipe.make(),
        inputs,
        paths.BATCHES / split,
        per_file=settings.samples_per_file,
        workers=json.loads(paths.WORKERS.read_bytes())["decode"],
        skip_unreadable=settings.skip_unreadable,
        own_sizes=split == "evaluation",
    )
