"""The trtexec commands and DeepStream settings that build and run our graphs on a target."""

import shlex

import numpy as np

from narrowgauge.backends.build_settings import ShapeRanges
from narrowgauge.common.model_input import ModelInput, shape_text
from narrowgauge.data.recipe import Recipe


def trtexec_command(precision: str, ranges: ShapeRanges, *, cache: bool = False) -> str:
    """The command that builds one precision's engine on the target."""
    words = ["trtexec", f"--onnx={precision}.onnx", "--stronglyTyped"]
    words += ["--noTF32", f"--saveEngine={precision}.engine"]
    if cache:
        words = ["trtexec", "--onnx=fp32.onnx", "--int8", "--calib=calibration.cache"]
        words += ["--saveEngine=from_cache.engine"]
    # trtexec has its own quoting for a name with a colon.
    names = {name: f"'{name}'" if ":" in name else name for name in ranges}
    for index, kind in enumerate(("min", "opt", "max") if ranges else ()):
        shapes = (f"{names[name]}:{shape_text(each[index])}" for name, each in ranges.items())
        words.append(f"--{kind}Shapes={','.join(shapes)}")
    return shlex.join(words)


def nvinfer_obstacles(recipe: Recipe, target: ModelInput) -> list[str]:
    """Why nvinfer, which computes `factor * (x - offsets)`, cannot follow the recipe."""
    obstacles = []
    if np.ptp(recipe.std):
        obstacles.append(
            "it has one scale factor for all channels, and the recipe's std differs between them"
        )
    if recipe.resize == "centre_crop":
        obstacles.append("it cannot crop the centre of an image")
    if recipe.resize == "letterbox" and recipe.pad != 0:
        obstacles.append(f"it pads a letterbox with 0, and the recipe with {recipe.pad}")
    if recipe.resize == "fit_height":
        obstacles.append("it cannot scale an image to a height and pad its width")
    if target.size_range:
        obstacles.append("it feeds one size, and the model's size may vary")
    if target.dtype != "float32":
        obstacles.append(f"it feeds floats, and the model takes {target.dtype}")
    if target.channels not in (1, 3):
        obstacles.append(f"it feeds 1 or 3 channels, and the model takes {target.channels}")
    if type(recipe) is not Recipe:
        obstacles.append("the recipe is a class of your own")
    return obstacles


def nvinfer_settings(recipe: Recipe, target: ModelInput, batch: int) -> str:
    offsets = np.broadcast_to(recipe.mean, target.channels) * recipe.scale
    is_bgr = recipe.channels == "bgr"
    is_boxed = recipe.resize == "letterbox"
    settings = {
        "gie-unique-id": 1,
        "model-engine-file": "int8.engine",
        "labelfile-path": "nvinfer_labels.txt",
        "batch-size": batch,
        "network-mode": 1,
        "network-type": 1,
        "network-input-order": int(target.layout == "hwc"),
        "model-color-format": 2 if target.channels == 1 else int(is_bgr),
        "net-scale-factor": f"{1 / (recipe.scale * np.ravel(recipe.std)[0]):.10g}",
        "offsets": ";".join(f"{each:.10g}" for each in offsets[:: -1 if is_bgr else 1]),
        "maintain-aspect-ratio": int(is_boxed),
        "symmetric-padding": int(is_boxed),
    }
    return "[property]\n" + "".join(f"{key}={value}\n" for key, value in settings.items())
