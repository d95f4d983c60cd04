from dataclasses import replace

from narrowgauge.data.decode import decode
from narrowgauge.data.selection import draw
from narrowgauge.model_input import ModelInput
from narrowgauge.project import paths
from narrowgauge.project.schema import Settings, instantiate


def run(resolved: Settings, split: str) -> None:
    sample_set = instantiate("dataset", resolved["dataset"]).read(split, paths.DATASET / split)
    if drawing := resolved["draw"]:
        drawn = draw(sample_set.samples, drawing["samples"], drawing["seed"])
        sample_set = replace(sample_set, samples=drawn)
    decode(
        sample_set,
        instantiate("preprocess", resolved["preprocess"]),
        ModelInput.load(paths.MODEL_INPUT),
        paths.BATCHES / split,
        per_file=resolved["samples_per_file"],
        workers=resolved["workers"],
        skip_unreadable=resolved["skip_unreadable"],
    )
