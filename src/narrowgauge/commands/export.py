"""`narrowgauge export`: a folder with all that a target needs to build and run the model."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.deployment import nvinfer_obstacles, nvinfer_settings, trtexec_command
from narrowgauge.commands.current import (
    bring_up_to_date,
    configuration,
    unmeasured,
    workspace_record,
)
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.files import replacing_folder, write_json, write_text
from narrowgauge.common.graph_facts import class_names
from narrowgauge.common.graphs import load_graph, name_of
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.precisions import PRECISIONS, REFERENCE
from narrowgauge.common.setting_types import SPLITS
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.configuration.schema import instantiate
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.first_look import outputs_on_noise
from narrowgauge.evaluation.task import Task

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_README = """\
# A model exported by narrowgauge

{measured}

Build engines on the target with TensorRT 10 or later, by `sh trtexec.sh`:

{commands}

`recipe.json` says how images become the input, and `labels.txt` names each output in turn.

## TensorRT 10 and older, with a cache

    {cache_command}

The cache holds plain scales for `fp32.onnx`. It has none of the refinements of `calibration=auto`,
so the accuracy that narrowgauge measured for `int8.onnx` does not apply to it.

## DeepStream

{deepstream}
"""
_NVINFER = """\
`nvinfer.txt` runs `int8.engine` as a classifier. DeepStream resizes with its own filter, so its
pixels differ a little from the recipe's, and its classifier-threshold assumes probabilities."""


def _labels(classes: list[str], outputs: int | None, offset: int) -> list[str]:
    """A name for each output: its class's where that is known, and else its label."""
    labels = range(-offset, (outputs or len(classes) + offset) - offset)
    return [classes[label] if 0 <= label < len(classes) else str(label) for label in labels]


def _task_and_label_count(
    current: Configuration, model: ir.Model, inputs: ModelInputs
) -> tuple[Task, int | None]:
    """The model's task, and how many labels it needs."""
    output = current.sections["model"].shared.output
    task = instantiate("task", current.task_settings())
    outputs = outputs_on_noise(model, inputs, Decoding(task, output, current.labelling()))
    task = task.suited_to(outputs)
    main = outputs.by_name[output] if output else next(iter(outputs.by_name.values()))
    return task, task.label_count(main.shape)


def _described_inputs(model: ir.Model, inputs: ModelInputs) -> dict[str, Any]:
    """The first image under `input`, and any others under `further_inputs`."""
    every: dict[str, Any] = {**inputs.images, **inputs.others}
    only_name = name_of(model.graph.inputs[0])
    listed = [{"name": name or only_name, **asdict(each)} for name, each in every.items()]
    return {"input": listed[0], **({"further_inputs": listed[1:]} if listed[1:] else {})}


def _measured() -> str:
    """Whether the project's metrics are those of the graphs that it has now."""
    graphs = {paths.graph(precision).as_posix() for precision in PRECISIONS}
    try:
        record = workspace_record()
    except NarrowgaugeError:
        record = None
    if record and graphs <= record.made_from.keys() - unmeasured(record):
        names = ", ".join(record.results.summary)
        return f"The project's metrics for {names} were measured on these very graphs."
    warning = "The accuracy of these graphs has not been measured. Run `dvc repro` in the project."
    log.warning("%s", warning)
    return warning


def export(target_folder: Path) -> None:
    if target_folder.exists() and (target_folder.is_file() or any(target_folder.iterdir())):
        raise NarrowgaugeError(f"{target_folder} exists and is not empty. Choose a new folder.")
    current = configuration()
    bring_up_to_date("quantize", "convert", *(f"decode@{split}" for split in SPLITS))
    model = load_graph(paths.graph(REFERENCE))
    inputs = ModelInputs.load(paths.MODEL_INPUT)
    recipe = current.sections["preprocess"].target
    backend = current.sections["backend"].target
    manifests = [Manifest.load(paths.BATCHES / split) for split in SPLITS]
    task, label_count = _task_and_label_count(current, model, inputs)
    offset = current.sections["model"].shared.label_offset
    known = (*(each.classes for each in manifests), class_names(model.metadata_props)[offset:])
    labels = _labels(next(filter(None, known), []), label_count, offset)

    settings = backend if isinstance(backend, BuildSettings) else BuildSettings()
    ranges = settings.shape_ranges(model)
    commands = [trtexec_command(precision, ranges) for precision in PRECISIONS]
    target = inputs.image
    obstacles = nvinfer_obstacles(recipe, target) if target else []
    ready_made = any(each.names and each.recipe is None for each in manifests)
    if ready_made:
        obstacles = ["the dataset's tensors came ready-made, so their recipe is not known"]
    if len(model.graph.inputs) > 1:
        obstacles.append("it feeds one image, and the model has further inputs")
    obstacles += task.deployment_obstacles()

    with replacing_folder(target_folder.absolute()) as folder:
        for path in (*map(paths.graph, PRECISIONS), paths.CALIBRATION_CACHE):
            shutil.copyfile(path, folder / path.name)
        write_text(folder / "labels.txt", "".join(f"{label}\n" for label in labels))
        described = {
            **_described_inputs(model, inputs),
            "recipe": None if ready_made else asdict(recipe),
        }
        write_json(folder / "recipe.json", {"format_version": FORMAT_VERSION, **described})
        write_text(
            folder / "trtexec.sh", "\n".join(['set -e\ncd "$(dirname "$0")"', *commands, ""])
        )
        deepstream = "nvinfer alone cannot run this model as it was measured:\n"
        deepstream += "".join(f"\n- {obstacle}" for obstacle in obstacles)
        if target and not obstacles:
            deepstream = _NVINFER
            batch = fixed_batch(model.graph) or settings.opt_batch
            write_text(folder / "nvinfer.txt", nvinfer_settings(recipe, target, batch))
            one_line = ";".join(label.replace(";", ",") for label in labels)
            write_text(folder / "nvinfer_labels.txt", one_line + "\n")
        readme = _README.format(
            measured=_measured(),
            commands="\n".join(f"    {command}" for command in commands),
            cache_command=trtexec_command(REFERENCE, ranges, cache=True),
            deepstream=deepstream,
        )
        write_text(folder / "README.md", readme)
