"""The stage that turns one split of the dataset into `.batch` files."""

import json
from dataclasses import dataclass, replace

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import Split
from narrowgauge.configuration import paths
from narrowgauge.data.dataset import Dataset, SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import Draw
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.pipeline.settings.settings_file import Target


@dataclass(frozen=True, kw_only=True)
class DecodeSettings:
    dataset: Target[Dataset]
    recipe: Target[Recipe]
    draw: Draw | None  # None takes the whole split
    skip_unreadable: bool
    samples_per_file: int | None
    as_bytes: bool | None = False  # None: unless `.batch` files of some size are asked for


def run(settings: DecodeSettings, split: Split) -> None:
    if split not in settings.dataset.make().splits():
        with replacing_folder(paths.BATCHES / split) as folder:
            Manifest(names=[]).save(folder)
        return
    sample_set = read_split(settings, split)
    if settings.draw:
        sample_set = replace(sample_set, samples=settings.draw.of(sample_set.samples))
    decode_samples(settings, sample_set, split, json.loads(paths.WORKERS.read_bytes())["decode"])


def read_split(settings: DecodeSettings, split: Split) -> SampleSet:
    inputs = ModelInputs.load(paths.MODEL_INPUT)
    return settings.dataset.make().read_for(inputs, split, paths.DATASET / split)


def decode_samples(
    settings: DecodeSettings, sample_set: SampleSet, split: Split, workers: int | None
) -> None:
    as_bytes = settings.samples_per_file is None if settings.as_bytes is None else settings.as_bytes
    decode(
        sample_set,
        settings.recipe.make(),
        ModelInputs.load(paths.MODEL_INPUT),
        paths.BATCHES / split,
        per_file=settings.samples_per_file,
        workers=workers,
        skip_unreadable=settings.skip_unreadable,
        own_sizes=split == "evaluation",
        as_bytes=as_bytes and split == "evaluation",
    )
