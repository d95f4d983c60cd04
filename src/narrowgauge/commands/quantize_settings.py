"""The settings of `narrowgauge quantize`: those that it adds, refuses and hands on to `init`."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import typed_path
from narrowgauge.common.secrets import holds_secret, without_secrets
from narrowgauge.configuration.overrides import split_override

CALIBRATION = "dataset.calibration"
EVALUATION = "dataset.evaluation"
NO_EVALUATION = {EVALUATION: "null"}
_DATASETS = {".yaml": "ultralytics", ".yml": "ultralytics", ".json": "detection"}
_DATASETS |= {".npy": "arrays", ".npz": "arrays"}
# The sections that only a project uses, each with what `quantize` lacks for it.
_PROJECT_ONLY = {
    "backend": "builds no engines",
    "device": "runs on this machine's processor",
    "compare": "gives no verdict",
    "report": "writes no report",
}
_OBEYED_ALL_THE_SAME = re.compile(
    r"backend=(auto|onnxruntime)|device=local|(backend\.opt_batch|report\.recipe_samples)=.*"
)


def _same_place(first: str, second: str) -> bool:
    return len({os.path.realpath(typed_path(each.strip("'\""))) for each in (first, second)}) == 1


def has_evaluation_set(settings: Mapping[str, str]) -> bool:
    """Whether the user named samples to measure on, so that none need be held back."""
    if EVALUATION not in settings:
        return "dataset.evaluation_split" in settings
    named = settings[EVALUATION]
    return named != "null" and not _same_place(named, settings[CALIBRATION])


def _for_both_splits(settings: Mapping[str, str]) -> dict[str, str]:
    """Where one set of images serves both, so do its masks, labels and checksum."""
    added = {}
    for key, value in settings.items():
        for split, other in ((CALIBRATION, EVALUATION), (EVALUATION, CALIBRATION)):
            if key.startswith(f"{split}_"):
                twin = key.replace(split, other, 1)
                if not _same_place(settings.get(twin, value), value):
                    raise NarrowgaugeError(
                        f"{key} and {twin} differ, and both are for IMAGES. Give only one, or "
                        f"name other images with {EVALUATION}."
                    )
                added[twin] = value
    return added | dict(settings)


def project_settings(model: str, images: str, overrides: Sequence[str]) -> dict[str, str]:
    """What `init` takes for the same model and images. No setting that is kept goes unused."""
    own = {key.removeprefix("use."): value for key, value in map(split_override, overrides)}
    for key, value in own.items():
        lack = _PROJECT_ONLY.get(key.partition(".")[0])
        if lack and not _OBEYED_ALL_THE_SAME.fullmatch(f"{key}={value}"):
            raise NarrowgaugeError(
                f"{key} would do nothing, since `quantize` {lack}. Leave it out here, and add it "
                "to the `narrowgauge init` command that is printed at the end."
            )
    dataset = own.get("dataset", _DATASETS.get(Path(images).suffix.lower(), "images"))
    has_splits = dataset != "ultralytics"
    given = {"model": "onnx", "model.path": model, "dataset": dataset}
    given[CALIBRATION if has_splits else "dataset.path"] = images
    for key in given.keys() & own.keys():
        if not _same_place(given[key], own[key]):
            raise NarrowgaugeError(
                f"{key} is given twice: the arguments make it {given[key]}, and a setting "
                f"{own[key]}. Leave the setting out."
            )
    settings = given | ({EVALUATION: images} if has_splits else {}) | own
    if has_splits and not has_evaluation_set(settings):
        return settings | _for_both_splits(settings)
    return settings


def next_step(settings: Mapping[str, str], *, gives_same_graph: bool = True) -> str:
    """The `init` command, with a variable in the place of each setting that holds a secret."""
    advice = f"{EVALUATION} is these same images; give it others, with labels if you can."
    if settings.get(EVALUATION) == "null":
        advice = f"Before `dvc repro`, give {EVALUATION} images of its own."
    elif EVALUATION not in settings or has_evaluation_set(settings):
        advice = "Then run `dvc repro` in it."
    variables = {
        key: re.sub(r"\W", "_", key).upper()
        for key, value in settings.items()
        if holds_secret(value, key) or without_secrets(value) != value
    }
    if variables:
        names = ", ".join(variables.values())
        advice += f" Credentials are not shown, so first export {names} with what you typed."
    shown = {**settings, **{key: f"${{oc.env:{name}}}" for key, name in variables.items()}}
    words = ["narrowgauge", "init", "my-project", *map("=".join, shown.items())]
    graph = "gives the same graph" if gives_same_graph else "calibrates on all of the video"
    return (
        f"This command makes a project that {graph}, with engines and a report. "
        f"{advice}\n\n{shlex.join(words)}"
    )
