from dataclasses import replace

from narrowgauge.data.decode import decode
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.selection import draw
from narrowgauge.common.files import replacing_folder
from narrowgauge.common.model_input import ModelInput
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings, instantiate


def run(resolved: Settings, split: str) -> None:
    dataset, target = (
        instantiate("dataset", resolved["dataset"]),
        ModelInput.load(paths.MODEL_INPUT),
    )
    if split not in dataset.splits():
        with replacing_folder(paths.BATCHES / split) as folder:
            Manifest([], target.layout, None, [], [], None, [], False, []).save(folder)
        return
    sample_set = dataset.read(split, paths.DATASET / split)
    if drawing := resolved["draw"]:
        drawn = draw(sample_set.samples, drawing["samples"], drawing["seed"])
        sample_set = replace(sample_set, samples=drawn)
    decode(
        sample_set,
        instantiate("preprocess", resolved["preprocess"]),
        target,
        paths.BATCHES / split,
        per_file=resolved["samples_per_file"],
        workers=resolved["workers"],
        skip_unreadable=resolved["skip_unreadable"],
    )
