"""The stage that turns one split of the dataset into `.batch` files."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import Split
from narrowgauge.configuration import paths
from narrowgauge.data.dataset import Dataset, SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.frames import EVALUATED_FRAMES, with_frames
from narrowgauge.data.labels.target_rules import TargetRules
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
    rules: Target[TargetRules] | None = None

    def drawn(self, found: SampleSet) -> SampleSet:
        frames = self.draw.samples if self.draw else EVALUATED_FRAMES
        found = with_frames(found, frames, skip_unreadable=self.skip_unreadable)
        return replace(found, samples=self.draw.of(found.samples)) if self.draw else found


def run(settings: DecodeSettings, split: Split) -> None:
    if split not in settings.dataset.make().splits():
        with replacing_folder(paths.BATCHES / split) as folder:
            Manifest(names=[]).save(folder)
        return
    inputs = ModelInputs.load(paths.MODEL_INPUT)
    sample_set = settings.dataset.make().read_for(inputs, split, paths.DATASET / split)
    workers = json.loads(paths.WORKERS.read_bytes())["decode"]
    decode_samples(settings, settings.drawn(sample_set), inputs, paths.BATCHES / split, workers)


def decode_samples(
    settings: DecodeSettings, samples: SampleSet, inputs: ModelInputs, to: Path, workers: int | None
) -> Manifest:
    """`to` is a folder with its split's name."""
    as_bytes = settings.samples_per_file is None if settings.as_bytes is None else settings.as_bytes
    return decode(
        samples,
        settings.recipe.make(),
        inputs,
        to,
        per_file=settings.samples_per_file,
        workers=workers,
        skip_unreadable=settings.skip_unreadable,
        own_sizes=to.name == "evaluation",
        as_bytes=as_bytes,
        rules=settings.rules.make() if settings.rules else None,
    )
