"""`narrowgauge export`: a folder with all that a target needs to build and run the model."""

import math
import shutil
from dataclasses import asdict
from pathlib import Path

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.deployment import nvinfer_obstacles, nvinfer_settings, trtexec_command
from narrowgauge.data.manifest import Manifest
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import replacing_folder, write_json, write_text
from narrowgauge.common.graphs import dimensions, load_graph, name_of
from narrowgauge.common.model_input import ModelInput
from narrowgauge.configuration import paths
from narrowgauge.commands.current import bring_up_to_date, configuration
from narrowgauge.common.setting_types import PRECISIONS, SPLITS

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


def export(target_folder: Path) -> None:
    if target_folder.exists() and (target_folder.is_file() or any(target_folder.iterdir())):
        raise NarrowgaugeError(f"{target_folder} exists and is not empty. Choose a new folder.")
    sections = configuration().sections
    bring_up_to_date("quantize", "convert", "decode")
    graph, target = load_graph(paths.graph("fp32")).graph, ModelInput.load(paths.MODEL_INPUT)
    recipe, model, backend = (
        sections["preprocess"].target,
        sections["model"].shared,
        sections["backend"].target,
    )
    manifests = [Manifest.load(paths.BATCHES / split) for split in SPLITS]
    scores = next((v for v in graph.outputs if v.name == model.output), graph.outputs[0])
    is_detector = any(each.frames for each in manifests)
    outputs = 0 if is_detector else math.prod(size or 0 for size in dimensions(scores)[1:])
    labels = _labels(manifests, outputs, model.label_offset)

    name, fixed_batch = name_of(graph.inputs[0]), dimensions(graph.inputs[0])[0]
    settings = backend if isinstance(backend, BuildSettings) else BuildSettings()
    profile = None if fixed_batch else settings
    commands = [trtexec_command(precision, name, target, profile) for precision in PRECISIONS]
    obstacles = nvinfer_obstacles(recipe, target)
    ready_made = any(each.names and each.recipe is None for each in manifests)
    if ready_made:
        obstacles = ["the dataset's tensors came ready-made, so their recipe is not known"]

    if is_detector:
        obstacles.append("a detector's output needs a box parser of your own")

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
            cache_command=trtexec_command("fp32", name, target, profile, cache=True),
            deepstream=deepstream,
        )
        write_text(folder / "README.md", readme)
