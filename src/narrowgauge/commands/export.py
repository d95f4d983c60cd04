"""`narrowgauge export`: a folder with all that a target needs to build and run the model."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.deployment import nvinfer_obstacles, nvinfer_settings, trtexec_command
from narrowgauge.backends.session import Session
from narrowgauge.commands.current import bring_up_to_date, configuration
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import replacing_folder, write_json, write_text
from narrowgauge.common.graphs import dimensions, load_graph, name_of
from narrowgauge.common.model_input import ModelInput
from narrowgauge.common.precisions import PRECISIONS, REFERENCE
from narrowgauge.common.setting_types import SPLITS
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.task import BatchOutputs, Task

FORMAT_VERSION = 1
_README = """\
# A model exported by narrowgauge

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


def _labels(manifests: list[Manifest], outputs: int | None, offset: int) -> list[str]:
    """A name for each output: its class's where the dataset has one, and else its label."""
    classes = next((each.classes for each in manifests if each.classes), [])
    labels = range(-offset, (outputs or len(classes) + offset) - offset)
    return [classes[label] if 0 <= label < len(classes) else str(label) for label in labels]


def _task_and_label_count(
    current: Configuration, model: ir.Model, target: ModelInput, manifests: list[Manifest]
) -> tuple[Task, int | None]:
    """The model's task, and how many labels it needs. One pass on zeros shows its outputs."""
    session = Session(model)
    arrays = session.run_once({session.inputs[0].name: np.zeros((1, *target.shape))})
    main_name = current.sections["model"].shared.output or next(iter(arrays))
    manifest = next((each for each in reversed(manifests) if each.names), manifests[0])
    outputs = BatchOutputs(arrays, main_name, manifest, range(1))
    task = current.sections["task"].target.suited_to(outputs)
    return task, task.label_count(outputs.main().shape)


def export(target_folder: Path) -> None:
    if target_folder.exists() and (target_folder.is_file() or any(target_folder.iterdir())):
        raise NarrowgaugeError(f"{target_folder} exists and is not empty. Choose a new folder.")
    current = configuration()
    bring_up_to_date("quantize", "convert", "decode")
    model = load_graph(paths.graph(REFERENCE))
    target = ModelInput.load(paths.MODEL_INPUT)
    recipe = current.sections["preprocess"].target
    backend = current.sections["backend"].target
    manifests = [Manifest.load(paths.BATCHES / split) for split in SPLITS]
    task, label_count = _task_and_label_count(current, model, target, manifests)
    labels = _labels(manifests, label_count, current.sections["model"].shared.label_offset)

    name = name_of(model.graph.inputs[0])
    fixed_batch = dimensions(model.graph.inputs[0])[0]
    settings = backend if isinstance(backend, BuildSettings) else BuildSettings()
    profile = None if fixed_batch else settings
    commands = [trtexec_command(precision, name, target, profile) for precision in PRECISIONS]
    obstacles = nvinfer_obstacles(recipe, target)
    ready_made = any(each.names and each.recipe is None for each in manifests)
    if ready_made:
        obstacles = ["the dataset's tensors came ready-made, so their recipe is not known"]
    obstacles += task.deployment_obstacles()

    with replacing_folder(target_folder.absolute()) as folder:
        for path in (*map(paths.graph, PRECISIONS), paths.CALIBRATION_CACHE):
            shutil.copyfile(path, folder / path.name)
        write_text(folder / "labels.txt", "".join(f"{label}\n" for label in labels))
        described = {
            "input": {"name": name, **asdict(target)},
            "recipe": None if ready_made else asdict(recipe),
        }
        write_json(folder / "recipe.json", {"format_version": FORMAT_VERSION, **described})
        write_text(
            folder / "trtexec.sh", "\n".join(['set -e\ncd "$(dirname "$0")"', *commands, ""])
        )
        deepstream = "nvinfer alone cannot run this model as it was measured:\n"
        deepstream += "".join(f"\n- {obstacle}" for obstacle in obstacles)
        if not obstacles:
            deepstream = _NVINFER
            batch = fixed_batch or settings.opt_batch
            write_text(folder / "nvinfer.txt", nvinfer_settings(recipe, target, batch))
            one_line = ";".join(label.replace(";", ",") for label in labels)
            write_text(folder / "nvinfer_labels.txt", one_line + "\n")
        readme = _README.format(
            commands="\n".join(f"    {command}" for command in commands),
            cache_command=trtexec_command(REFERENCE, name, target, profile, cache=True),
            deepstream=deepstream,
        )
        write_text(folder / "README.md", readme)
